/* What a set of `tls` options comes to once it is parsed: the authorities to trust, and the
 * client's certificate and key. Its users are counted, all on one thread, and the last one frees
 * it.
 *
 * fanout is linked against OpenSSL just as libcurl is, so the dynamic linker binds both to the same
 * copy, even in a program that has another. Loading checks that it did. */
#ifndef FO_TLS_CONTEXT_H
#define FO_TLS_CONTEXT_H

#include <openssl/ssl.h>

#include "tls/options.h"

typedef struct fo_tls fo_tls;

/* Copies the options, and reads the environment. Returns NULL when out of memory. */
fo_tls *fo_tls_new(const fo_bytes *options);

/* Reads and parses everything, which blocks: call it once, on any thread. It never prompts. */
void fo_tls_load(fo_tls *tls);

fo_tls *fo_tls_retain(fo_tls *tls);

/* Zeroes `*tls`, which may be NULL already. */
void fo_tls_release(fo_tls **tls);

/* Why it did not load, or NULL. */
const char *fo_tls_problem(const fo_tls *tls);

/* Whether one of its files has changed since it was loaded. */
bool fo_tls_outdated(const fo_tls *tls);

/* For SSL_new. Unless the options say not to, it verifies the peer's chain; the name is for the
 * caller to check. */
SSL_CTX *fo_tls_context(const fo_tls *tls);

/* Gives another context the same authorities, verification and certificate. */
bool fo_tls_apply(const fo_tls *tls, SSL_CTX *context);

/* Whether OpenSSL's earliest error says that one side refused the other or could not understand it,
 * and not merely that the connection broke. */
bool fo_tls_refused(void);

/* Call after using OpenSSL: nginx takes an error that is left over for one of its own. */
void fo_tls_clear_errors(void);

#endif

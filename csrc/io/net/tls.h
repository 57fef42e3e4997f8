/* The client's side of TLS on a non-blocking socket. What it encrypts waits in a buffer of its own,
 * so reading never has to wait for room to write, nor the reverse.
 *
 * A call that must wait returns UV_EAGAIN. UV_EPROTO means that TLS itself failed, and after any
 * failure the session is of no more use. */
#ifndef FO_NET_TLS_H
#define FO_NET_TLS_H

#include "base/buffer.h"
#include "sched/engine.h"

/* The most that one read gives. It gives a whole record, so nothing stays hidden from the poller.
 */
enum { FO_TLS_RECORD_SIZE = 16 << 10 };

enum { FO_HOST_SIZE = 256 };

typedef struct fo_tls_session fo_tls_session;

/* `options` are those of tls/options.h. The certificate must be for `name`, unless that is NULL.
 * `loaded` is called, now or from the loop, when the handshake can begin. Returns 0, or a libuv
 * error and makes nothing. */
int fo_tls_session_new(fo_engine *engine, int descriptor, const fo_bytes *options, const char *name,
                       void (*loaded)(void *owner), void *owner, fo_tls_session **made);

/* Leaves the descriptor open, and zeroes `*session`, which may be NULL already. */
void fo_tls_session_free(fo_tls_session **session);

/* Takes the handshake a step further. Returns 0 once it is done. */
int fo_tls_handshake(fo_tls_session *session);

/* Returns a count, or 0 at an end that the peer announced. Any other end is UV_ECONNRESET. */
ssize_t fo_tls_read(fo_tls_session *session, char room[FO_TLS_RECORD_SIZE]);

/* Returns how many of the bytes it took. */
ssize_t fo_tls_write(fo_tls_session *session, const char *bytes, size_t size);

/* Whether encrypted bytes have yet to be sent, which fo_tls_flush tries again. */
bool fo_tls_has_unsent(const fo_tls_session *session);
int fo_tls_flush(fo_tls_session *session);

/* Whether data has been written, and none read. */
bool fo_tls_only_written(const fo_tls_session *session);

/* Announces that nothing more will be written. */
void fo_tls_shutdown(fo_tls_session *session);

/* The reason for UV_EPROTO. */
const char *fo_tls_session_problem(const fo_tls_session *session);

/* Sets `*size` to that of the peer's certificate as PEM, which it copies if `pem` has that much
 * room. Returns the name of its signature algorithm, or NULL if there is no certificate or no
 * memory. */
const char *fo_tls_peer_certificate(const fo_tls_session *session, char *pem, size_t *size);

#endif

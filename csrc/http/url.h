/* HTTP URLs as people and servers write them, made fit for the wire. Credentials are kept apart
 * from the text, so that the text can be shown anywhere. Zeroed memory is an empty URL. */
#ifndef FO_HTTP_URL_H
#define FO_HTTP_URL_H

#include "base/buffer.h"

enum { FO_URL_LIMIT = 65536 };

typedef struct fo_url {
  fo_bytes text;        /* NUL-terminated, without credentials or fragment */
  fo_bytes credentials; /* the encoded userinfo with its "@", or empty */
  size_t host_length;
  int port;
  bool secure;
} fo_url;

/* What the functions of this folder return in place of a reason when an allocation fails. */
extern const char fo_http_no_memory[];

/* These return NULL, or why the URL cannot be used. */
const char *fo_url_parse(fo_url *url, const char *text, size_t size);
const char *fo_url_resolve(fo_url *url, const fo_url *base, const char *reference, size_t size);

static inline const char *fo_url_text(const fo_url *url) {
  return fo_bytes_first(&url->text);
}

static inline size_t fo_url_length(const fo_url *url) {
  return fo_bytes_size(&url->text) - 1;
}

static inline const char *fo_url_host(const fo_url *url) {
  return fo_url_text(url) + (url->secure ? sizeof "https://" : sizeof "http://") - 1;
}

bool fo_url_same_origin(const fo_url *one, const fo_url *other);

/* Appends the NUL-terminated URL with its credentials. */
bool fo_url_write_private(const fo_url *url, fo_bytes *out);

/* Writes a printable, shortened form of any text, without what may be credentials. */
void fo_url_redact(const char *text, size_t size, char *out, size_t room);

void fo_url_free(fo_url *url);

#endif

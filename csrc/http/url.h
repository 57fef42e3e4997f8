/* HTTP URLs as people and servers write them, made fit for the wire. Nothing else takes a URL
 * apart. Zeroed memory is an empty URL. */
#ifndef FO_HTTP_URL_H
#define FO_HTTP_URL_H

#include "http/text.h"

enum { FO_URL_LIMIT = 65536 };

typedef struct fo_url {
  fo_bytes text;        /* NUL-terminated, without credentials or fragment */
  fo_bytes credentials; /* the encoded userinfo with its "@", or empty */
  size_t host_length;
  int port;
  bool secure;
} fo_url;

/* How far what was meant for one URL may go to another. */
typedef enum fo_kinship { FO_SAME_ORIGIN, FO_SAME_HOST_UPGRADED, FO_OTHER_ORIGIN } fo_kinship;

/* These three return NULL, or why the URL cannot be used. */
const char *fo_url_parse(fo_url *url, fo_slice text);

/* The base's credentials go along unless the reference leads to another origin. */
const char *fo_url_resolve(fo_url *url, const fo_url *base, fo_slice reference);

/* Appends to `out` the base with `path` after its own path, and then the queries of the path, the
 * base and `query`. No path can lead to another host, or above the base. */
const char *fo_url_join(fo_bytes *out, fo_slice base, fo_slice path, fo_slice query);

static inline const char *fo_url_text(const fo_url *url) {
  return fo_bytes_first(&url->text);
}

static inline size_t fo_url_length(const fo_url *url) {
  return fo_bytes_size(&url->text) - 1;
}

static inline const char *fo_url_host(const fo_url *url) {
  return fo_url_text(url) + (url->secure ? sizeof "https://" : sizeof "http://") - 1;
}

fo_kinship fo_url_kinship(const fo_url *from, const fo_url *to);

/* Whether the text starts with a scheme and "//", and so needs no base. */
bool fo_url_is_whole(fo_slice text);

/* With its "#", or empty. */
fo_slice fo_url_fragment(fo_slice text);

/* Whether the text is "host:port", with an IPv6 address in brackets. */
bool fo_url_is_address(fo_slice text);

/* Appends the NUL-terminated URL with its credentials. */
bool fo_url_write_private(const fo_url *url, fo_bytes *out);

/* Write a printable form for messages, cut to fit, with the values of the query hidden. The second
 * takes any text, and also leaves out whatever may be credentials. */
void fo_url_show(const fo_url *url, char *out, size_t room);
void fo_url_redact(fo_slice text, char *out, size_t room);

void fo_url_free(fo_url *url);

#endif

/* A response's body on its way from the transport: decoded, counted, hashed and held for its
 * reader.
 */
#ifndef FO_HTTP_BODY_H
#define FO_HTTP_BODY_H

#include "base/sha256.h"
#include "http/buffer_cache.h"
#include "http/decoder.h"

typedef enum fo_body_status {
  FO_BODY_OK,
  FO_BODY_TOO_LARGE, /* what fits the limit has been kept */
  FO_BODY_CORRUPT,
  FO_BODY_TRUNCATED,
  FO_BODY_NO_MEMORY
} fo_body_status;

/* Its owner sets the first group of fields before the first byte. */
typedef struct fo_body {
  fo_buffer_cache *cache;
  int64_t limit; /* of decoded bytes */
  size_t window; /* how many may be unread before it is full; 0 if it is read only when whole */
  fo_decoder *decoder;       /* or NULL */
  struct sha256_ctx *digest; /* or NULL */

  fo_bytes bytes; /* decoded and unread */
  int64_t size;   /* decoded so far */
  size_t backlog; /* taken since the decoder last ran dry */
  bool filled;    /* it has reached its window since it was last empty */
} fo_body;

/* Makes room for a body that is said to have this size. */
void fo_body_expect(fo_body *body, int64_t size);

fo_body_status fo_body_take(fo_body *body, const char *bytes, size_t size);

/* It stays full until all has been read: making room behind unread bytes would move them. */
static inline bool fo_body_full(const fo_body *body) {
  size_t unread = fo_bytes_size(&body->bytes);
  return body->window && (unread >= body->window || (body->filled && unread));
}

/* Whether its owner has to call fo_body_decode again, without waiting for input or for a read. */
static inline bool fo_body_lags(const fo_body *body) {
  return body->backlog && body->size && !fo_body_full(body);
}

/* Decodes what has been taken, until there is no backlog, or the body is full or lags. Once the
 * input has `ended`, it must decode to a whole body. */
fo_body_status fo_body_decode(fo_body *body, bool ended);

/* Frees the decoder. What has been decoded stays. */
void fo_body_stop(fo_body *body);

/* Empties it, and keeps the cache. */
void fo_body_reset(fo_body *body);

#endif

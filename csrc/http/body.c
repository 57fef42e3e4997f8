#include "http/body.h"

enum {
  LARGEST_RESERVATION = 8 << 20, /* on the server's word */
  DECODED_PIECE = 16 << 10,
  DECODED_SLICE = 1 << 20,  /* the most at a time, since decoding holds the loop */
  LARGEST_BATCH = 256 << 10 /* of input that waits for its end, to be decoded in one go */
};

static char *reserve(fo_body *body, size_t size) {
  return fo_buffer_cache_reserve(body->cache, &body->bytes, size);
}

void fo_body_expect(fo_body *body, int64_t size) {
  if (size > 0 && !body->window && !body->decoder)
    reserve(body, (size_t)(size < LARGEST_RESERVATION ? size : LARGEST_RESERVATION));
}

/* Counts in the bytes that have been written to reserved room. */
static fo_body_status commit(fo_body *body, size_t size) {
  bool fits = (int64_t)size <= body->limit - body->size;
  size = fits ? size : (size_t)(body->limit - body->size);
  if (body->digest)
    sha256_update(body->digest, size, (const uint8_t *)body->bytes.memory + body->bytes.end);
  body->filled &= fo_bytes_size(&body->bytes) > 0;
  body->bytes.end += size;
  body->filled = fo_body_full(body);
  body->size += (int64_t)size;
  return fits ? FO_BODY_OK : FO_BODY_TOO_LARGE;
}

static fo_body_status decode_at_once(fo_body *body) {
  size_t size = fo_decoder_guess(body->decoder);
  char *room = size && size <= (size_t)2 * DECODED_SLICE ? reserve(body, size) : NULL;
  if (!room || !fo_decoder_read_all(body->decoder, room, size))
    return FO_BODY_OK;
  body->backlog = 0;
  return commit(body, size);
}

fo_body_status fo_body_decode(fo_body *body, bool ended) {
  fo_body_status status = FO_BODY_OK;
  if (body->backlog && ended && !body->window)
    status = decode_at_once(body);
  int64_t last = body->size + DECODED_SLICE;
  while (!status && body->backlog && !fo_body_full(body) && body->size < last) {
    size_t size = DECODED_PIECE;
    char *room = reserve(body, size);
    if (!room)
      return FO_BODY_NO_MEMORY;
    if (!fo_decoder_read(body->decoder, room, &size))
      return FO_BODY_CORRUPT;
    if (!size)
      body->backlog = 0;
    status = commit(body, size);
  }
  if (!status && ended && !body->backlog && !fo_decoder_whole(body->decoder))
    return FO_BODY_TRUNCATED;
  return status;
}

fo_body_status fo_body_take(fo_body *body, const char *bytes, size_t size) {
  if (!body->decoder) {
    char *room = reserve(body, size);
    if (!room)
      return FO_BODY_NO_MEMORY;
    memcpy(room, bytes, size);
    return commit(body, size);
  }
  if (!fo_decoder_write(body->decoder, bytes, size))
    return FO_BODY_NO_MEMORY;
  bool waits = fo_body_lags(body);
  body->backlog += size;
  waits |= !body->window && !body->size && body->backlog <= LARGEST_BATCH;
  return waits ? FO_BODY_OK : fo_body_decode(body, false);
}

void fo_body_stop(fo_body *body) {
  fo_decoder_free(body->decoder);
  body->decoder = NULL;
  body->backlog = 0;
}

void fo_body_reset(fo_body *body) {
  fo_body_stop(body);
  fo_buffer_cache_recycle(body->cache, &body->bytes);
  *body = (fo_body){.cache = body->cache, .bytes = body->bytes};
}

#include "http/body.h"

#include <inttypes.h>
#include <nettle/version.h>
#include <string.h>

enum {
  LARGEST_RESERVATION = 8 << 20,  /* on the word of a Content-Length */
  REDIRECT_BODY_LIMIT = 64 << 10, /* past this, a new connection is cheaper than reading on */
  ERROR_BODY_LIMIT = 1 << 20,     /* for calls that do not otherwise keep a body in memory */
  BACKLOG_LIMIT = 1 << 20,
  DECODED_PIECE = 16 << 10
};

static fo_intake refuse_size(fo_call *call) {
  return fo_call_note(call, FO_HTTP_FAILURE_TOO_LARGE,
                      "the body is larger than the max_body of %" PRId64 " bytes",
                      call->rules.max_body);
}

static fo_intake refuse_memory(fo_call *call) {
  return fo_call_note(call, FO_HTTP_FAILURE_MEMORY, "%s", fo_http_no_memory);
}

/* An error's status is worth more than the news that its body is unreadable. */
static fo_intake refuse_coding(fo_call *call, fo_fate fate, const char *reason) {
  call->cut = fate == FO_FATE_REJECT;
  return call->cut ? FO_STOP : fo_call_note(call, FO_HTTP_FAILURE_NETWORK, "%s", reason);
}

fo_intake fo_body_begin(fo_call *call, fo_fate fate) {
  if (fo_request_is(&call->request, "HEAD"))
    call->expected = 0;
  else if (call->expected < 0)
    call->expected = fo_head_body_size(&call->head);

  /* A script gives the body as the caller is to see it. */
  bool decodes = fate != FO_FATE_FOLLOW && call->expected && !call->rules.scripted;
  const char *problem = decodes ? fo_decoder_new(&call->head, &call->decoder) : NULL;
  if (problem && fate == FO_FATE_KEEP)
    return refuse_coding(call, fate, problem);
  if (call->decoder)
    call->expected = -1;
  if (fate == FO_FATE_KEEP && call->expected > call->rules.max_body)
    return refuse_size(call);

  call->fate = fate;
  if (call->rules.check_digest)
    sha256_init(&call->digest);
  if (fate == FO_FATE_KEEP && call->rules.mode == FO_CALL_BUFFER && call->expected > 0)
    fo_bytes_reserve(
        &call->body,
        (size_t)(call->expected < LARGEST_RESERVATION ? call->expected : LARGEST_RESERVATION));
  return FO_TAKEN;
}

/* The body of a redirect is dropped, and that of an error is kept for the report. */
static fo_intake store_unwanted(fo_call *call, const char *bytes, size_t size) {
  int64_t limit = call->rules.max_body;
  if (call->fate == FO_FATE_FOLLOW)
    limit = REDIRECT_BODY_LIMIT;
  else if (call->rules.mode != FO_CALL_BUFFER && limit > ERROR_BODY_LIMIT)
    limit = ERROR_BODY_LIMIT;
  call->cut = (int64_t)size > limit - call->received;
  if (call->cut)
    size = (size_t)(limit - call->received);
  call->received += (int64_t)size;
  if (call->fate == FO_FATE_REJECT && !fo_bytes_append(&call->body, bytes, size))
    return refuse_memory(call);
  return call->cut ? FO_STOP : FO_TAKEN;
}

static fo_intake store(fo_call *call, const char *bytes, size_t size) {
  if (call->fate != FO_FATE_KEEP)
    return store_unwanted(call, bytes, size);
  if ((int64_t)size > call->rules.max_body - call->received)
    return refuse_size(call);
  call->received += (int64_t)size;
  if (call->rules.check_digest)
    sha256_update(&call->digest, size, (const uint8_t *)bytes);

  if (call->draft) {
    call->code = fo_draft_write(call->draft, bytes, size);
    if (call->code)
      return fo_call_note(call, FO_HTTP_FAILURE_IO, "cannot write");
  } else if (!fo_bytes_append(&call->body, bytes, size)) {
    return refuse_memory(call);
  }
  if (call->rules.mode != FO_CALL_BUFFER)
    call->changed(call);
  return FO_TAKEN;
}

bool fo_body_full(const fo_call *call) {
  if (call->fate != FO_FATE_KEEP || call->rules.mode == FO_CALL_BUFFER)
    return false;
  return call->draft ? fo_draft_backlog(call->draft) >= BACKLOG_LIMIT
                     : fo_bytes_size(&call->body) >= FO_CHUNK_LIMIT;
}

fo_intake fo_body_unpack(fo_call *call) {
  while (call->packed && !fo_body_full(call)) {
    char piece[DECODED_PIECE];
    size_t size = sizeof piece;
    if (!fo_decoder_read(call->decoder, piece, &size))
      return refuse_coding(call, call->fate, "the compressed body is corrupt");
    call->packed = size > 0;
    if (size && store(call, piece, size) == FO_STOP)
      return FO_STOP;
  }
  return FO_TAKEN;
}

fo_intake fo_body_take(fo_call *call, const char *bytes, size_t size) {
  if (call->fate == FO_FATE_UNKNOWN)
    return fo_call_note(call, FO_HTTP_FAILURE_NETWORK, "the response has no complete head");
  if (!call->decoder)
    return store(call, bytes, size);
  if (!fo_decoder_write(call->decoder, bytes, size))
    return refuse_memory(call);
  call->packed = true;
  return fo_body_unpack(call);
}

fo_intake fo_body_end(fo_call *call) {
  if (!fo_decoder_whole(call->decoder))
    return fo_call_note(call, FO_HTTP_FAILURE_NETWORK, "the compressed body ends early");
  if (!call->rules.check_digest)
    return FO_TAKEN;
  uint8_t digest[SHA256_DIGEST_SIZE];
#if NETTLE_VERSION_MAJOR >= 4
  sha256_digest(&call->digest, digest);
#else
  sha256_digest(&call->digest, sizeof digest, digest);
#endif
  if (memcmp(digest, call->rules.digest, sizeof digest) == 0)
    return FO_TAKEN;
  char hex[2 * sizeof digest + 1];
  for (size_t i = 0; i < sizeof digest; i++)
    snprintf(hex + 2 * i, 3, "%02x", digest[i]);
  return fo_call_note(call, FO_HTTP_FAILURE_VERIFY, "the body's sha256 is %s, not the one expected",
                      hex);
}

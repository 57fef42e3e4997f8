/* SHA-256, from Nettle, whose symbols clash with nothing that a host may have loaded. */
#ifndef FO_SHA256_H
#define FO_SHA256_H

#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <nettle/version.h>

typedef struct fo_sha256_text {
  char hex[2 * SHA256_DIGEST_SIZE + 1];
} fo_sha256_text;

/* The digest of what `hash` has been given so far, in lower case. It may be given more. */
static inline fo_sha256_text fo_sha256_finish(struct sha256_ctx hash) {
  uint8_t digest[SHA256_DIGEST_SIZE];
#if NETTLE_VERSION_MAJOR >= 4
  sha256_digest(&hash, digest);
#else
  sha256_digest(&hash, sizeof digest, digest);
#endif
  fo_sha256_text text = {0};
  base16_encode_update(text.hex, sizeof digest, digest);
  return text;
}

#endif

/* Decodes arbitrary bytes under each encoding, and under stacked ones. The result must not depend
 * on how the input was cut into pieces. */
#include <assert.h>

#define FO_BROTLI
#define FO_ZSTD
#include "base/buffer.c"
#include "http/decoder.c"
#include "http/head.c"
#include "http/text.c"

enum { ENOUGH = 1 << 18 };

/* Returns whether the input was a whole body of less than ENOUGH bytes. */
static bool decode(const fo_head *head, const char *in, size_t size, size_t piece, fo_bytes *out) {
  fo_decoder *decoder = NULL;
  const char *problem = fo_decoder_new(head, &decoder);
  assert(!problem && decoder);
  bool sound = true;
  for (size_t at = 0; sound && at < size; at += piece) {
    fo_decoder_write(decoder, in + at, size - at < piece ? size - at : piece);
    for (size_t got = 1; sound && got;) {
      got = 512;
      sound = fo_decoder_read(decoder, fo_bytes_reserve(out, got), &got);
      out->end += sound ? got : 0;
      sound = sound && out->end < ENOUGH;
    }
  }
  sound = sound && fo_decoder_whole(decoder);
  fo_decoder_free(decoder);
  return sound;
}

/* The short cut must read the same bytes as the long way. */
static void check_short_cut(const fo_head *head, const char *in, size_t size) {
  fo_decoder *decoder = NULL;
  fo_decoder_new(head, &decoder);
  assert(decoder);
  fo_decoder_write(decoder, in, size);
  size_t guess = fo_decoder_guess(decoder);
  fo_bytes quick = {0};
  fo_bytes slow = {0};
  if (guess && guess < ENOUGH &&
      fo_decoder_read_all(decoder, fo_bytes_reserve(&quick, guess), guess) &&
      decode(head, in, size, size, &slow))
    assert(slow.end == guess && !memcmp(slow.memory, quick.memory, guess));
  fo_bytes_free(&quick);
  fo_bytes_free(&slow);
  fo_decoder_free(decoder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const char *const lines[] = {"Content-Encoding: gzip", "Content-Encoding: br",
                                      "Content-Encoding: zstd", "Content-Encoding: deflate, br"};
  if (size < 2)
    return 0;
  const char *line = lines[data[0] % 4];
  fo_head head = {0};
  fo_head_feed(&head, "HTTP/1.1 200", 12);
  fo_head_feed(&head, line, strlen(line));

  fo_bytes at_once = {0};
  fo_bytes in_pieces = {0};
  const char *in = (const char *)data + 1;
  if (decode(&head, in, size - 1, size, &at_once) && decode(&head, in, size - 1, 3, &in_pieces))
    assert(at_once.end == in_pieces.end && !memcmp(at_once.memory, in_pieces.memory, at_once.end));
  check_short_cut(&head, in, size - 1);
  fo_bytes_free(&at_once);
  fo_bytes_free(&in_pieces);
  fo_bytes_free(&head.fields);
  return 0;
}

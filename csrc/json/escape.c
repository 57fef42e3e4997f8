/* Most strings need no escape, so they are looked at and copied eight bytes at a time. */
#include "json/escape.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

enum { WORD = sizeof(uint64_t), HALF = sizeof(uint32_t), LONGEST_ESCAPE = 6 };

#define EACH_BYTE(byte) (0x0101010101010101U * (byte))

/* The lowest bit that is set marks the first control character, quote or backslash. A subtraction
 * sets the top bit of a byte that is too small for it. Flipping bit 1 puts the quote next to the
 * controls. */
static inline uint64_t find_escapes(uint64_t word) {
  uint64_t control_or_quote = (word ^ EACH_BYTE(0x02)) - EACH_BYTE(0x21);
  uint64_t backslash = (word ^ EACH_BYTE('\\')) - EACH_BYTE(0x01);
  return (control_or_quote | backslash) & ~word & EACH_BYTE(0x80);
}

static inline size_t first_marked(uint64_t marks) {
  return (size_t)__builtin_ctzll(marks) / 8;
}

static inline uint64_t copy_word(char *to, const char *from) {
  uint64_t word;
  memcpy(&word, from, WORD);
  memcpy(to, &word, WORD);
  return le64toh(word);
}

static inline uint64_t copy_half(char *to, const char *from) {
  uint32_t half;
  memcpy(&half, from, HALF);
  memcpy(to, &half, HALF);
  return le32toh(half);
}

/* Returns the bytes as a word, with zeros after them. */
static inline uint64_t copy_short(char *to, const char *from, size_t length) {
  size_t rest = length - HALF;
  if (length >= HALF)
    return copy_half(to, from) | copy_half(to + rest, from + rest) << 8 * rest;
  uint64_t word = 0;
  for (size_t at = 0; at < length; at++) {
    to[at] = from[at];
    word |= (uint64_t)(unsigned char)from[at] << 8 * at;
  }
  return word;
}

/* Copies at least the bytes before the first that needs an escape, and returns their count. The
 * last word overlaps the one before, so that nothing past the end is touched. */
static inline size_t copy_plain(char *to, const char *from, size_t length, uint64_t *bits_seen) {
  if (length < WORD) {
    uint64_t word = copy_short(to, from, length);
    *bits_seen |= word;
    return first_marked(find_escapes(word));
  }
  for (size_t at = 0, last = length - WORD;; at = at + WORD < last ? at + WORD : last) {
    uint64_t word = copy_word(to + at, from + at), escapes = find_escapes(word);
    *bits_seen |= word;
    if (escapes)
      return at + first_marked(escapes);
    if (at == last)
      return length;
  }
}

static char *write_escape(char *to, unsigned char byte) {
  static const char LETTERS['\\' + 1] = {['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f',
                                         ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\'};
  static const char HEX[] = "0123456789abcdef";
  assert(byte < sizeof LETTERS);
  if (LETTERS[byte])
    return mempcpy(to, (char[]){'\\', LETTERS[byte]}, 2);
  return mempcpy(to, (char[]){'\\', 'u', '0', '0', HEX[byte >> 4], HEX[byte & 0xF]},
                 LONGEST_ESCAPE);
}

static inline bool has_room(fo_bytes *out, size_t size) {
  return fo_bytes_room(out) >= size || fo_bytes_reserve(out, size);
}

/* Goes on from the first `done` bytes, which are in the output. */
__attribute__((noinline)) static fo_json_status
write_rest(fo_bytes *out, const char *text, size_t length, size_t done, uint64_t bits_seen) {
  while (done < length) {
    if (!has_room(out, LONGEST_ESCAPE + length - done))
      return FO_JSON_NO_MEMORY;
    char *to = write_escape(out->memory + out->end, (unsigned char)text[done++]);
    size_t plain = copy_plain(to, text + done, length - done, &bits_seen);
    done += plain;
    out->end = (size_t)(to + plain - out->memory);
  }
  out->memory[out->end++] = '"';
  bool is_ascii = !(bits_seen & EACH_BYTE(0x80));
  return is_ascii || fo_json_is_utf8(text, length) ? FO_JSON_OK : FO_JSON_INVALID;
}

fo_json_status fo_json_write_string(fo_bytes *out, const char *text, size_t length) {
  if (!has_room(out, length + 2))
    return FO_JSON_NO_MEMORY;
  char *to = out->memory + out->end;
  uint64_t bits_seen = 0;
  *to++ = '"';
  size_t plain = copy_plain(to, text, length, &bits_seen);
  if (plain < length || (bits_seen & EACH_BYTE(0x80))) {
    out->end += 1 + plain;
    return write_rest(out, text, length, plain, bits_seen);
  }
  to[length] = '"';
  out->end += length + 2;
  return FO_JSON_OK;
}

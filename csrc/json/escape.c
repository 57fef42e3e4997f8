/* Most strings need no escape, so they are looked at and copied eight bytes at a time. */
#include "json/escape.h"

#include <string.h>

enum { WORD = sizeof(uint64_t), HALF = sizeof(uint32_t), LONGEST_ESCAPE = 6 };

#define EACH_BYTE(byte) (0x0101010101010101U * (byte))

/* Not 0 if a byte is a control character, a quote or a backslash. A subtraction sets the top bit of
 * the first byte that is too small for it. Flipping bit 1 puts the quote next to the controls. */
static inline uint64_t needs_escape(uint64_t word) {
  uint64_t control_or_quote = (word ^ EACH_BYTE(0x02)) - EACH_BYTE(0x21);
  uint64_t backslash = (word ^ EACH_BYTE('\\')) - EACH_BYTE(0x01);
  return (control_or_quote | backslash) & ~word & EACH_BYTE(0x80);
}

static inline uint64_t copy_word(char *to, const char *from) {
  uint64_t word;
  memcpy(&word, from, WORD);
  memcpy(to, &word, WORD);
  return word;
}

static inline uint64_t copy_half(char *to, const char *from) {
  uint32_t half;
  memcpy(&half, from, HALF);
  memcpy(to, &half, HALF);
  return half;
}

static inline bool is_plain_ascii(uint64_t word) {
  return !(needs_escape(word) | (word & EACH_BYTE(0x80)));
}

/* Returns whether the copy will do. The last piece overlaps the one before, so that nothing past
 * the end is touched. */
static inline bool copy_plain_ascii(char *to, const char *text, size_t length) {
  if (length >= WORD) {
    for (size_t at = 0; at < length - WORD; at += WORD)
      if (!is_plain_ascii(copy_word(to + at, text + at)))
        return false;
    return is_plain_ascii(copy_word(to + length - WORD, text + length - WORD));
  }
  if (length >= HALF)
    return is_plain_ascii(copy_half(to, text) << 32 |
                          copy_half(to + length - HALF, text + length - HALF));
  uint64_t word = EACH_BYTE(' ');
  for (size_t at = 0; at < length; at++) {
    to[at] = text[at];
    word = word << 8 | (unsigned char)text[at];
  }
  return is_plain_ascii(word);
}

static char *write_byte(char *to, unsigned char byte) {
  static const char LETTERS['\\' + 1] = {['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f',
                                         ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\'};
  static const char HEX[] = "0123456789abcdef";
  if (byte < sizeof LETTERS && LETTERS[byte]) {
    *to++ = '\\';
    *to++ = LETTERS[byte];
  } else if (byte < ' ') {
    const char escape[LONGEST_ESCAPE] = {'\\', 'u', '0', '0', HEX[byte >> 4], HEX[byte & 0xF]};
    to = mempcpy(to, escape, sizeof escape);
  } else {
    *to++ = (char)byte;
  }
  return to;
}

static char *write_escaped(char *to, const char *text, const char *end) {
  while (text < end) {
    if (end - text >= WORD && !needs_escape(copy_word(to, text))) {
      to += WORD;
      text += WORD;
      continue;
    }
    for (const char *stop = end - text >= WORD ? text + WORD : end; text < stop; text++)
      to = write_byte(to, (unsigned char)*text);
  }
  return to;
}

/* Goes by pieces, so that the room for the worst case stays small. */
static fo_json_status write_any_string(fo_bytes *out, const char *text, size_t length) {
  enum { PIECE = 4096 };
  if (!fo_json_is_utf8(text, length))
    return FO_JSON_INVALID;
  out->memory[out->end++] = '"';
  for (size_t piece; length > 0; text += piece, length -= piece) {
    piece = length < PIECE ? length : PIECE;
    char *to = fo_bytes_reserve(out, piece * LONGEST_ESCAPE + 1);
    if (!to)
      return FO_JSON_NO_MEMORY;
    out->end += (size_t)(write_escaped(to, text, text + piece) - to);
  }
  out->memory[out->end++] = '"';
  return FO_JSON_OK;
}

fo_json_status fo_json_write_string(fo_bytes *out, const char *text, size_t length) {
  if (fo_bytes_room(out) < length + 2 && !fo_bytes_reserve(out, length + 2))
    return FO_JSON_NO_MEMORY;
  char *to = out->memory + out->end;
  if (!copy_plain_ascii(to + 1, text, length))
    return write_any_string(out, text, length);
  to[0] = to[length + 1] = '"';
  out->end += length + 2;
  return FO_JSON_OK;
}

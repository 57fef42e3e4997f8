/* HTTP's character classes, which unlike <ctype.h> do not depend on the locale; slices of text; and
 * lists of NUL-terminated strings laid end to end in a buffer. */
#ifndef FO_HTTP_TEXT_H
#define FO_HTTP_TEXT_H

#include <string.h>

#include "base/buffer.h"

/* What the functions of this folder return in place of a reason when an allocation fails. */
extern const char fo_http_no_memory[];

static inline bool fo_is_ascii(char c) {
  return (unsigned char)c < 128;
}

static inline bool fo_is_control(char c) {
  return (unsigned char)c < ' ' || c == 127;
}

static inline bool fo_is_blank(char c) {
  return c == ' ' || c == '\t';
}

static inline bool fo_is_digit(char c) {
  return c >= '0' && c <= '9';
}

enum { FO_LOWER_CASE_BIT = 'a' ^ 'A' };

static inline char fo_lower(char c) {
  return (char)(c >= 'A' && c <= 'Z' ? c | FO_LOWER_CASE_BIT : c);
}

static inline bool fo_is_letter(char c) {
  return (c | FO_LOWER_CASE_BIT) >= 'a' && (c | FO_LOWER_CASE_BIT) <= 'z';
}

static inline bool fo_is_alphanumeric(char c) {
  return fo_is_digit(c) || fo_is_letter(c);
}

/* The value of a hexadecimal digit, or -1. */
static inline int fo_hex(char c) {
  if (fo_is_digit(c))
    return c - '0';
  return fo_lower(c) >= 'a' && fo_lower(c) <= 'f' ? fo_lower(c) - 'a' + 10 : -1;
}

/* Whether the text can be a method or a header's name. */
static inline bool fo_is_token(const char *text, size_t size) {
  for (size_t i = 0; i < size; i++) {
    if (!fo_is_alphanumeric(text[i]) && (!text[i] || !strchr("-_.!#$%&'*+^`|~", text[i])))
      return false;
  }
  return size > 0;
}

/* These two ignore the case of `text`; `word` is in lower case. */
static inline bool fo_starts_with(const char *text, size_t size, const char *word) {
  size_t i = 0;
  while (word[i] && i < size && fo_lower(text[i]) == word[i])
    i++;
  return !word[i];
}

static inline bool fo_is_word(const char *text, size_t size, const char *word) {
  return size == strlen(word) && fo_starts_with(text, size, word);
}

static inline void fo_bytes_clear(fo_bytes *bytes) {
  bytes->start = bytes->end = bytes->searched = 0;
}

enum { FO_SMALL_BUFFER = 8 << 10 };

/* Empties the buffer for another request, and keeps its memory only if that is small. */
static inline void fo_bytes_recycle(fo_bytes *bytes) {
  if (bytes->capacity > FO_SMALL_BUFFER)
    fo_bytes_free(bytes);
  fo_bytes_clear(bytes);
}

/* Text that belongs to someone else, and need not end in a NUL. */
typedef struct fo_slice {
  const char *at;
  size_t size;
} fo_slice;

static inline fo_slice fo_slice_of(const char *string) {
  return (fo_slice){string, strlen(string)};
}

static inline fo_slice fo_slice_in(const fo_bytes *bytes) {
  return (fo_slice){fo_bytes_first(bytes), fo_bytes_size(bytes)};
}

static inline bool fo_slice_append(fo_bytes *bytes, fo_slice text) {
  return fo_bytes_append(bytes, text.at, text.size);
}

static inline void fo_slice_skip(fo_slice *text, size_t count) {
  text->at += count;
  text->size -= count;
}

static inline bool fo_is_space(char c) {
  return fo_is_blank(c) || c == '\r' || c == '\n';
}

static inline fo_slice fo_slice_trim(fo_slice text) {
  while (text.size && fo_is_space(*text.at))
    fo_slice_skip(&text, 1);
  while (text.size && fo_is_space(text.at[text.size - 1]))
    text.size--;
  return text;
}

static inline bool fo_has_control(fo_slice text) {
  bool found = false;
  for (size_t i = 0; i < text.size; i++)
    found |= fo_is_control(text.at[i]);
  return found;
}

#define FO_EACH_STRING(string, list)                                                               \
  for (const char *(string) = fo_bytes_first(list),                                                \
                  *string##_end = (string) + fo_bytes_size(list);                                  \
       (string) < string##_end; (string) += strlen(string) + 1)

#endif

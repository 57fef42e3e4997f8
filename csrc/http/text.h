/* HTTP's character classes, which unlike <ctype.h> do not depend on the locale, and lists of
 * NUL-terminated strings laid end to end in a buffer. */
#ifndef FO_HTTP_TEXT_H
#define FO_HTTP_TEXT_H

#include <string.h>

#include "base/buffer.h"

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

static inline char fo_lower(char c) {
  return (char)(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
}

static inline bool fo_is_alphanumeric(char c) {
  return fo_is_digit(c) || (fo_lower(c) >= 'a' && fo_lower(c) <= 'z');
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

#define FO_EACH_STRING(string, list)                                                               \
  for (const char *(string) = fo_bytes_first(list),                                                \
                  *string##_end = (string) + fo_bytes_size(list);                                  \
       (string) < string##_end; (string) += strlen(string) + 1)

#endif

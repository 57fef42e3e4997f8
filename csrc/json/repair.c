#include "json/repair.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ESCAPE_LENGTH = 6, INT64_DIGITS = 19 };
enum { HIGH_HALF = 0xD800, LOW_HALF = 0xDC00, HALF_MASK = 0xFC00 };

/* HIGH_HALF or LOW_HALF if such an escape starts here, and otherwise some other number. */
static long surrogate_half(const char *at, const char *end) {
  if (end - at < ESCAPE_LENGTH || at[0] != '\\' || at[1] != 'u')
    return 0;
  const char digits[] = {at[2], at[3], at[4], at[5], '\0'};
  return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) & HALF_MASK : 0;
}

/* Starts after the opening quote, and returns the place after the closing one. */
static char *repair_string(char *at, char *end) {
  static const char REPLACEMENT[ESCAPE_LENGTH] = {'\\', 'u', 'F', 'F', 'F', 'D'};
  while (at < end && *at != '"') {
    long half = surrogate_half(at, end);
    if (half == HIGH_HALF && surrogate_half(at + ESCAPE_LENGTH, end) == LOW_HALF)
      at += ESCAPE_LENGTH;
    else if (half == HIGH_HALF || half == LOW_HALF)
      memcpy(at, REPLACEMENT, sizeof REPLACEMENT);
    at += *at == '\\' && at + 1 < end ? 2 : 1;
  }
  return at < end ? at + 1 : end;
}

static bool is_digit(char byte) {
  return byte >= '0' && byte <= '9';
}

static bool is_long_integer(const char *first, const char *end) {
  bool negative = *first == '-';
  first += negative;
  if (end - first < INT64_DIGITS || *first == '0')
    return false;
  for (const char *at = first; at < end; at++)
    if (!is_digit(*at))
      return false;
  const char *largest = negative ? "9223372036854775808" : "9223372036854775807";
  return end - first > INT64_DIGITS || memcmp(first, largest, INT64_DIGITS) > 0;
}

/* Returns the place after the number. */
static char *repair_number(char *first, char *end, size_t offset) {
  char *at = first;
  while (at < end && (is_digit(*at) || (*at && strchr("+-.eE", *at))))
    at++;
  if (is_long_integer(first, at)) {
    char placeholder[INT64_DIGITS + 2];
    snprintf(placeholder, sizeof placeholder, "%" PRIu64, FO_JSON_FIRST_PLACEHOLDER + offset);
    memset(first, ' ', (size_t)(at - first));
    memcpy(first, placeholder, INT64_DIGITS);
  }
  return at;
}

bool fo_json_repair(char *text, size_t length) {
  int64_t depth = 0;
  for (char *at = text, *end = text + length; at < end && depth <= FO_JSON_MAX_DEPTH;) {
    if (*at == '"') {
      at = repair_string(at + 1, end);
    } else if (*at == '-' || is_digit(*at)) {
      at = repair_number(at, end, (size_t)(at - text));
    } else {
      depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
      at++;
    }
  }
  return depth <= FO_JSON_MAX_DEPTH;
}

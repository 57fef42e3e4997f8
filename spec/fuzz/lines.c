/* Feeds input to the line reader in pieces, and compares its lines with those of a plain scan. The
 * first two bytes choose the size of a piece and the limit on a line. */
#include <stdint.h>

#include "base/buffer.c" // NOLINT(bugprone-suspicious-include)

typedef struct scan {
  const char *next, *end;
} scan;

static void require(bool condition) {
  if (!condition)
    abort();
}

/* Returns the next line's length and moves past it. */
static size_t scan_line(scan *text) {
  const char *first = text->next, *at = first;
  while (at < text->end && *at != '\n')
    at++;
  bool fed = at < text->end;
  text->next = at + fed;
  return (size_t)(at - first) - (fed && at > first && at[-1] == '\r');
}

/* Checks every line at hand. Returns false after one that is too long. */
static bool check_lines(fo_bytes *bytes, size_t limit, bool ended, scan *expected) {
  fo_line line;
  fo_line_status status;
  while ((status = fo_bytes_find_line(bytes, limit, ended, &line)) != FO_LINE_INCOMPLETE) {
    require(expected->next < expected->end);
    const char *text = expected->next;
    size_t length = scan_line(expected);
    require((status == FO_LINE_TOO_LONG) == (length > limit));
    if (status == FO_LINE_TOO_LONG)
      return false;
    require(line.length == length && memcmp(fo_bytes_first(bytes), text, length) == 0);
    fo_bytes_consume(bytes, line.span);
  }
  require(!ended || expected->next == expected->end);
  return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 2)
    return 0;
  size_t piece = (size_t)data[0] + 1, limit = (size_t)data[1] + 3;
  const char *next = (const char *)data + 2, *end = (const char *)data + size;
  bool marked = end - next >= 3 && memcmp(next, "\xEF\xBB\xBF", 3) == 0;
  scan expected = {marked ? next + 3 : next, end};
  fo_bytes bytes = {0};
  bool past_mark = false, going = true;
  while (going) {
    size_t step = (size_t)(end - next) < piece ? (size_t)(end - next) : piece;
    require(fo_bytes_append(&bytes, next, step));
    next += step;
    past_mark = past_mark || fo_bytes_skip_mark(&bytes);
    going = check_lines(&bytes, limit, step == 0, &expected) && step > 0;
  }
  fo_bytes_free(&bytes);
  return 0;
}

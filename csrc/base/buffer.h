/* A queue of bytes, and the lines in it. Zeroed memory is an empty buffer. */
#ifndef FO_IO_BUFFER_H
#define FO_IO_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

/* The most bytes in a line from a file or a socket, not counting its CRLF or LF. */
#define FO_LINE_LIMIT ((size_t)16 << 20)
#define FO_LINE_LIMIT_TEXT "16 MiB"

/* The most bytes in one string from input of unknown length, which may never end. */
#define FO_ENDLESS_LIMIT ((size_t)1 << 30)
#define FO_ENDLESS_LIMIT_TEXT "1 GiB"

typedef struct fo_bytes {
  char *memory;
  size_t start, end, capacity;
  size_t searched; /* how many bytes from `start` are known to hold no LF */
} fo_bytes;

static inline size_t fo_bytes_size(const fo_bytes *bytes) {
  return bytes->end - bytes->start;
}

static inline const char *fo_bytes_first(const fo_bytes *bytes) {
  return bytes->memory ? bytes->memory + bytes->start : "";
}

static inline size_t fo_bytes_room(const fo_bytes *bytes) {
  return bytes->capacity - bytes->end;
}

/* Makes room for at least `size` bytes and returns it, or NULL. Add what was filled to `end`. */
char *fo_bytes_reserve(fo_bytes *bytes, size_t size);

bool fo_bytes_append(fo_bytes *bytes, const char *more, size_t size);

/* Drops the first `size` bytes, or all if there are fewer. */
void fo_bytes_consume(fo_bytes *bytes, size_t size);

void fo_bytes_free(fo_bytes *bytes);

/* Replaces `to` with `from`, and leaves `from` empty. */
void fo_bytes_move(fo_bytes *to, fo_bytes *from);

typedef enum fo_line_status { FO_LINE_FOUND, FO_LINE_INCOMPLETE, FO_LINE_TOO_LONG } fo_line_status;

typedef struct fo_line {
  size_t length; /* of the text, which starts at fo_bytes_first */
  size_t span;   /* with its ending: what to consume */
} fo_line;

/* Finds the first line, without the CR before its LF. If the input has `ended`, the bytes after the
 * last LF are a line too. No byte is searched twice, however slowly a line arrives. */
fo_line_status fo_bytes_find_line(fo_bytes *bytes, size_t limit, bool ended, fo_line *line);

/* Drops a UTF-8 byte-order mark. Returns false if there are too few bytes to tell. */
bool fo_bytes_skip_mark(fo_bytes *bytes);

#endif

#include "base/buffer.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

char *fo_bytes_reserve(fo_bytes *bytes, size_t size) {
  if (bytes->memory && fo_bytes_room(bytes) >= size)
    return bytes->memory + bytes->end;
  size_t held = fo_bytes_size(bytes);
  if (size > SIZE_MAX / 4 - held)
    return NULL;
  if (bytes->memory && bytes->start > 0) {
    memmove(bytes->memory, bytes->memory + bytes->start, held);
    bytes->start = 0;
    bytes->end = held;
  }
  if (!bytes->memory || fo_bytes_room(bytes) < size) {
    size_t capacity = held + (size > held ? size : held) + 1;
    char *memory = realloc(bytes->memory, capacity);
    if (!memory)
      return NULL;
    bytes->memory = memory;
    bytes->capacity = capacity;
  }
  return bytes->memory + bytes->end;
}

bool fo_bytes_append(fo_bytes *bytes, const char *more, size_t size) {
  if (size == 0)
    return true;
  char *room = fo_bytes_reserve(bytes, size);
  if (!room)
    return false;
  memcpy(room, more, size);
  bytes->end += size;
  return true;
}

void fo_bytes_consume(fo_bytes *bytes, size_t size) {
  bytes->start += size;
  bytes->searched = bytes->searched > size ? bytes->searched - size : 0;
  if (bytes->start >= bytes->end)
    bytes->start = bytes->end = 0;
}

void fo_bytes_free(fo_bytes *bytes) {
  free(bytes->memory);
  *bytes = (fo_bytes){0};
}

void fo_bytes_move(fo_bytes *to, fo_bytes *from) {
  free(to->memory);
  *to = *from;
  *from = (fo_bytes){0};
}

fo_line_status fo_bytes_find_line(fo_bytes *bytes, size_t limit, bool ended, fo_line *line) {
  const char *first = fo_bytes_first(bytes);
  size_t size = fo_bytes_size(bytes);
  const char *feed = memchr(first + bytes->searched, '\n', size - bytes->searched);
  size_t length = feed ? (size_t)(feed - first) : size;
  bytes->searched = length;
  line->span = feed ? length + 1 : length;
  if ((feed || !ended) && length > 0 && first[length - 1] == '\r')
    length--;
  line->length = length;
  if (length > limit)
    return FO_LINE_TOO_LONG;
  return feed || (ended && size > 0) ? FO_LINE_FOUND : FO_LINE_INCOMPLETE;
}

bool fo_bytes_skip_mark(fo_bytes *bytes) {
  static const char mark[] = {'\xEF', '\xBB', '\xBF'};
  size_t size = fo_bytes_size(bytes);
  if (size < sizeof mark)
    return memcmp(fo_bytes_first(bytes), mark, size) != 0;
  if (memcmp(fo_bytes_first(bytes), mark, sizeof mark) == 0)
    fo_bytes_consume(bytes, sizeof mark);
  return true;
}

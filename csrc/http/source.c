#include "http/source.h"

#include <string.h>

static size_t read_memory(fo_source *source, char *out, size_t room) {
  size_t left = (size_t)(source->size - source->offset);
  size_t size = left < room ? left : room;
  memcpy(out, source->memory + source->offset, size);
  source->offset += (int64_t)size;
  return size;
}

static bool rewind_memory(fo_source *source) {
  source->offset = 0;
  return true;
}

fo_source fo_source_of(const char *memory, size_t size) {
  static const fo_source_kind kind = {read_memory, rewind_memory};
  return (fo_source){.kind = &kind, .size = (int64_t)size, .memory = memory};
}

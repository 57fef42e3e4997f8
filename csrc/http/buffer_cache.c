#include "http/buffer_cache.h"

enum { CACHE_LIMIT = 32 << 20 };

/* The latest to be kept comes first, being the likeliest to be in the processor's cache. */
static fo_bytes take(fo_buffer_cache *cache, size_t size) {
  int found = cache->count - 1;
  while (found > 0 && cache->buffers[found].capacity < size)
    found--;
  fo_bytes taken = cache->buffers[found];
  cache->buffers[found] = cache->buffers[--cache->count];
  cache->capacity -= taken.capacity;
  return taken;
}

char *fo_buffer_cache_reserve(fo_buffer_cache *cache, fo_bytes *bytes, size_t size) {
  size_t needed = fo_bytes_size(bytes) + size;
  if (cache->count && bytes->capacity <= FO_SMALL_BUFFER && needed > FO_SMALL_BUFFER) {
    fo_bytes kept = take(cache, needed);
    fo_slice_append(&kept, fo_slice_in(bytes)); /* it has room for any small buffer */
    fo_bytes_move(bytes, &kept);
  }
  return fo_bytes_reserve(bytes, size);
}

void fo_buffer_cache_recycle(fo_buffer_cache *cache, fo_bytes *bytes) {
  if (bytes->capacity > FO_SMALL_BUFFER && cache->count < FO_CACHED_BUFFERS &&
      bytes->capacity <= CACHE_LIMIT - cache->capacity) {
    fo_bytes_clear(bytes);
    cache->capacity += bytes->capacity;
    cache->buffers[cache->count++] = *bytes;
    *bytes = (fo_bytes){0};
  }
  fo_bytes_recycle(bytes);
}

void fo_buffer_cache_empty(fo_buffer_cache *cache) {
  while (cache->count)
    fo_bytes_free(&cache->buffers[--cache->count]);
  cache->capacity = 0;
}

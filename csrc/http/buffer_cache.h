/* Large buffers, kept from one response for the next. Fresh ones come from the system, at the price
 * of a fault for each page. Zeroed memory is an empty cache. */
#ifndef FO_HTTP_BUFFER_CACHE_H
#define FO_HTTP_BUFFER_CACHE_H

#include "http/text.h"

enum { FO_CACHED_BUFFERS = 256 };

typedef struct fo_buffer_cache {
  fo_bytes buffers[FO_CACHED_BUFFERS];
  int count;
  size_t capacity; /* of them all */
} fo_buffer_cache;

/* fo_bytes_reserve, which moves to a kept buffer rather than allocate a large one. */
char *fo_buffer_cache_reserve(fo_buffer_cache *cache, fo_bytes *bytes, size_t size);

/* fo_bytes_recycle, which keeps a large buffer if the limit allows. */
void fo_buffer_cache_recycle(fo_buffer_cache *cache, fo_bytes *bytes);

void fo_buffer_cache_empty(fo_buffer_cache *cache);

#endif

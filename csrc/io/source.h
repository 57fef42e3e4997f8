/* A file being read on libuv's thread pool. It knows neither Lua nor the engine. A pipe or terminal
 * with nothing to give is waited for on the loop, so that it holds no thread. The descriptor closes
 * by itself at the end of the file and on an error. The owner frees it with fo_source_free. */
#ifndef FO_SOURCE_H
#define FO_SOURCE_H

#include <uv.h>

#include "io/buffer.h"

typedef struct fo_source fo_source;

/* Called from the loop when a read has ended. */
typedef void fo_source_callback(void *owner);

/* Opens nothing yet. Each read appends to `bytes`: a block, or with `whole` all that is left.
 * Returns NULL when out of memory. */
fo_source *fo_source_new(uv_loop_t *loop, const char *path, bool whole, fo_bytes *bytes,
                         fo_source_callback *done, void *owner);

/* Starts a read of a sound source, unless one is going on. `bytes` is empty until it ends. */
void fo_source_read(fo_source *source);

bool fo_source_reading(const fo_source *source);

/* 0, UV_EOF or the first error. UV_EFBIG is a whole read that ran FO_ENDLESS_LIMIT past the size
 * that the file gave. */
int fo_source_status(const fo_source *source);

/* Fails the source with UV_ECANCELED. If it is still reading afterwards, the callback follows. */
void fo_source_cancel(fo_source *source);

/* Allowed at any time. Neither the callback nor `bytes` is used again. */
void fo_source_free(fo_source *source);

#endif

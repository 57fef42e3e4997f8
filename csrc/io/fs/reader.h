/* An inflow: a file being read on libuv's thread pool. It knows neither Lua nor the engine. A pipe
 * or terminal with nothing to give is waited for on the loop, so that it holds no thread. The
 * descriptor closes by itself at the end of the file and on an error. The owner frees it with
 * fo_inflow_free. */
#ifndef FO_INFLOW_H
#define FO_INFLOW_H

#include <uv.h>

#include "base/buffer.h"

typedef struct fo_inflow fo_inflow;

/* Called from the loop when a read has ended. */
typedef void fo_inflow_callback(void *owner);

/* Opens nothing yet. Each read appends to `bytes`: a block, or with `whole` all that is left.
 * Returns NULL when out of memory. */
fo_inflow *fo_inflow_new(uv_loop_t *loop, const char *path, bool whole, fo_bytes *bytes,
                         fo_inflow_callback *done, void *owner);

/* Starts a read of a sound inflow, unless one is going on. `bytes` is empty until it ends. */
void fo_inflow_read(fo_inflow *inflow);

bool fo_inflow_reading(const fo_inflow *inflow);

/* 0, UV_EOF or the first error. UV_EFBIG is a whole read that ran FO_ENDLESS_LIMIT past the size
 * that the file gave. */
int fo_inflow_status(const fo_inflow *inflow);

/* Fails the inflow with UV_ECANCELED. If it is still reading afterwards, the callback follows. */
void fo_inflow_cancel(fo_inflow *inflow);

/* Allowed at any time. Neither the callback nor `bytes` is used again. */
void fo_inflow_free(fo_inflow *inflow);

#endif

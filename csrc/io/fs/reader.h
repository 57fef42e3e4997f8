/* A reader: a file being read on libuv's thread pool. It knows neither Lua nor the engine. A pipe
 * or terminal with nothing to give is waited for on the loop, so that it holds no thread. The
 * descriptor closes by itself at the end of the file and on an error. The owner frees it with
 * fo_reader_free. */
#ifndef FO_READER_H
#define FO_READER_H

#include <uv.h>

#include "base/buffer.h"

typedef struct fo_reader fo_reader;

enum { FO_READER_BLOCK = 256 << 10 };

/* What each read gives: about a block, all that is left, or the SHA-256 of that in hex. */
typedef enum fo_reading { FO_READ_BLOCKS, FO_READ_WHOLE, FO_READ_DIGEST } fo_reading;

/* Called from the loop when a read has ended. */
typedef void fo_reader_callback(void *owner);

/* Opens nothing yet. Each read appends to `bytes`. Returns NULL when out of memory. */
fo_reader *fo_reader_new(uv_loop_t *loop, const char *path, fo_reading reading, fo_bytes *bytes,
                         fo_reader_callback *done, void *owner);

/* Starts a read of a sound reader, unless one is going on. `bytes` is empty until it ends. */
void fo_reader_read(fo_reader *reader);

bool fo_reader_reading(const fo_reader *reader);

/* After a read: the size that the file had when it was opened, or -1 if it gave none. */
int64_t fo_reader_size(const fo_reader *reader);

/* 0, UV_EOF or the first error. UV_EFBIG is a whole read that ran FO_ENDLESS_LIMIT past the size
 * that the file gave. */
int fo_reader_status(const fo_reader *reader);

/* Fails the reader with UV_ECANCELED. If it is still reading afterwards, the callback follows. */
void fo_reader_cancel(fo_reader *reader);

/* Allowed at any time. Neither the callback nor `bytes` is used again. */
void fo_reader_free(fo_reader *reader);

#endif

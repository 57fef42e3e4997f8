/* A draft: a temporary file beside a path, written on libuv's thread pool, and then renamed over
 * the path or removed. It knows neither Lua nor the engine. Its owner frees it with fo_draft_free.
 *
 * A symbolic link is followed, and an existing file passes on its permissions and, where allowed,
 * its owner. A path that is not a regular file, or not writable, is refused. */
#ifndef FO_DRAFT_H
#define FO_DRAFT_H

#include <stdbool.h>
#include <stddef.h>
#include <uv.h>

typedef struct fo_draft fo_draft;

/* Called from the loop, as a libuv callback, whenever the pool has done a step: the backlog has
 * shrunk, or the draft has become idle. It may call any function below. */
typedef void fo_draft_callback(void *owner);

/* Starts creating the file. Returns NULL when out of memory. */
fo_draft *fo_draft_new(uv_loop_t *loop, const char *path, fo_draft_callback *stepped, void *owner);

/* Copies the bytes and queues them; allowed at once. Returns fo_draft_status. */
int fo_draft_write(fo_draft *draft, const char *bytes, size_t size);

/* Queues the rename, after all writes. With `durable`, the bytes reach the disk first. */
void fo_draft_commit(fo_draft *draft, bool durable);

/* Fails the draft with UV_ECANCELED. It becomes idle once its descriptor is closed. */
void fo_draft_cancel(fo_draft *draft);

/* Bytes that wait for the next step. Bounding them is up to the owner. Those being written, at most
 * as many again, do not count: the owner would stand still for just as long as the pool works. */
size_t fo_draft_backlog(const fo_draft *draft);

/* Whether everything asked for so far has been done, or has failed. */
bool fo_draft_idle(const fo_draft *draft);

/* 0, or the first libuv error. After an error nothing more is written, and the path is untouched.
 */
int fo_draft_status(const fo_draft *draft);

/* The temporary file's absolute path. Valid while the draft is idle, sound and not committed. */
const char *fo_draft_path(const fo_draft *draft);

/* Allowed at any time. On return the temporary file has no name, the path will not change any more,
 * and the callback will not be called again. */
void fo_draft_free(fo_draft *draft);

/* What fo_draft_free does in a forked child: leaves the parent's file alone. */
void fo_draft_forget(fo_draft *draft);

#endif

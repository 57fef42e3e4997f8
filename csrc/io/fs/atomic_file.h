/* An atomic file: a temporary file (temporary.h) and a queue of operations on it, which libuv's
 * thread pool carries out in order. It knows neither Lua nor the engine. Its owner frees it with
 * fo_atomic_file_close. The first error fails every later operation, and leaves the target alone.
 */
#ifndef FO_ATOMIC_FILE_H
#define FO_ATOMIC_FILE_H

#include <stdatomic.h>
#include <stdint.h>
#include <uv.h>

#include "base/buffer.h"
#include "base/list.h"

typedef struct fo_atomic_file fo_atomic_file;

typedef enum fo_file_action {
  FO_FILE_FLUSH, /* nothing: it is done when those before it are */
  FO_FILE_WRITE,
  FO_FILE_READ,     /* `result` is the range, which ends early where the file does */
  FO_FILE_DIGEST,   /* `result` is the SHA-256 of the same, in hex */
  FO_FILE_TRUNCATE, /* at `offset` */
  FO_FILE_NAME,     /* `result` is a path by which others can open the file */
  FO_FILE_COMMIT,
  FO_FILE_REMOVE
} fo_file_action;

typedef struct fo_file_operation {
  fo_link link;
  fo_file_action action;
  int64_t offset, size;
  atomic_bool unwanted; /* nobody waits for it, so the file frees it */
  bool done;            /* only then may `status` and `result` be read */
  int status;
  fo_bytes result;
} fo_file_operation;

typedef struct fo_atomic_file_options {
  const char *suffix; /* for a file that is kept; may be NULL */
  bool hashes;        /* digests the bytes that are written in order, to save reading them back */
  bool blocks;        /* works on the caller's thread, and so takes no virtual time */
  void (*progressed)(void *owner); /* operations are done, or the backlog has shrunk */
  void *owner;
} fo_atomic_file_options;

/* The first operation opens the file. Returns NULL when out of memory. */
fo_atomic_file *fo_atomic_file_new(uv_loop_t *loop, const char *path,
                                   const fo_atomic_file_options *options);

/* Queues a copy of the bytes. Returns 0, or the file's error so far. */
int fo_atomic_file_write(fo_atomic_file *file, int64_t offset, const char *bytes, size_t size);

/* Queues any other action. Returns NULL when out of memory. */
fo_file_operation *fo_atomic_file_submit(fo_atomic_file *file, fo_file_action action,
                                         int64_t offset, int64_t size);

/* Has the queue worked on. A file that blocks calls `progressed` before this returns. */
void fo_atomic_file_start(fo_atomic_file *file);

/* Lets go of an operation, at any time. A read or a digest that is not done stops early. */
void fo_file_operation_release(fo_file_operation *operation);

/* Bytes that wait for the pool; bounding them is up to the owner. Those being written, at most as
 * many again, do not count: the owner would stand still for just as long as the pool works. */
size_t fo_atomic_file_backlog(const fo_atomic_file *file);

/* Allowed at any time. It drops what is queued, except the writes to a kept file, which whoever in
 * this process opens it next waits for. On return the target will not change any more, and
 * `progressed` will not be called again. In a forked child it leaves the parent's file alone.
 * Returns whether the file was committed. */
bool fo_atomic_file_close(fo_atomic_file *file);

#endif

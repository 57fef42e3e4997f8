/* The pool works on one batch of operations at a time. Until its callback has run, the loop's
 * thread touches `disk` and `running` only if the state says FINISHED. */
#include "io/fs/atomic_file.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sha256.h"
#include "base/sys_file.h"
#include "io/fs/temporary.h"
#include "io/offload.h"

enum {
  SLICE = 256 << 10,       /* read or written between two looks at a cancellation */
  WRITEBACK = 2 << 20,     /* written between two hints to the system */
  QUICK_TO_DROP = 8 << 20, /* closing a larger removed file takes too long for the loop */
};

typedef enum file_state {
  IDLE,
  RUNNING,
  FINISHED, /* the pool is done with the batch, and its callback is due */
  ORPHANED /* closed while RUNNING: the pool closes the descriptor, as the loop may not run again */
} file_state;

typedef struct batch {
  fo_link operations;
  fo_bytes bytes; /* of its writes, one after another */
} batch;

struct fo_atomic_file {
  uv_work_t work;
  uv_loop_t *loop;
  fo_atomic_file_options options; /* `progressed` is NULL once the file is closed */
  pid_t process;
  _Atomic file_state state;
  int status;
  batch queued, running;

  struct {
    fo_temporary temporary;
    int status;
    int64_t written, hinted; /* totals of bytes */
    int64_t hashed;          /* `hash` covers the file up to here */
    struct sha256_ctx hash;
  } disk;
};

/* On the pool */

static void forget_hash_past(fo_atomic_file *file, int64_t offset) {
  if (offset < file->disk.hashed) {
    file->disk.hashed = 0;
    sha256_init(&file->disk.hash);
  }
}

static int write_range(fo_atomic_file *file, int64_t offset, int64_t size) {
  fo_bytes *bytes = &file->running.bytes;
  assert((size_t)size <= fo_bytes_size(bytes));
  forget_hash_past(file, offset);
  for (int64_t end = offset + size; offset < end;) {
    if (file->disk.temporary.abandoned)
      return UV_ECANCELED;
    size_t slice = (size_t)(end - offset < SLICE ? end - offset : SLICE);
    ssize_t count = pwrite(file->disk.temporary.descriptor, fo_bytes_first(bytes), slice, offset);
    if (count < 0 && errno == EINTR)
      continue;
    if (count < 0)
      return -errno;
    if (file->options.hashes && offset == file->disk.hashed) {
      sha256_update(&file->disk.hash, (size_t)count, (const uint8_t *)fo_bytes_first(bytes));
      file->disk.hashed += count;
    }
    fo_bytes_consume(bytes, (size_t)count);
    offset += count;
    file->disk.written += count;
  }
  if (file->disk.written - file->disk.hinted >= WRITEBACK) {
    file->disk.hinted = file->disk.written;
    fo_sys_start_writeback(file->disk.temporary.descriptor);
  }
  return 0;
}

/* Reads from `*offset` to the end of the operation's range: into `hash`, or else its result. */
static int read_range(fo_atomic_file *file, fo_file_operation *operation, int64_t *offset,
                      struct sha256_ctx *hash) {
  fo_bytes *bytes = &operation->result;
  while (!operation->unwanted && !file->disk.temporary.abandoned) {
    int64_t left = operation->size - (*offset - operation->offset);
    size_t slice = (size_t)(left < SLICE ? left : SLICE);
    char *room = fo_bytes_reserve(bytes, slice);
    if (!room)
      return UV_ENOMEM;
    ssize_t count = pread(file->disk.temporary.descriptor, room, slice, *offset);
    if (count < 0 && errno == EINTR)
      continue;
    if (count <= 0)
      return count < 0 ? -errno : 0;
    if (hash)
      sha256_update(hash, (size_t)count, (const uint8_t *)room);
    else
      bytes->end += (size_t)count;
    *offset += count;
  }
  return operation->unwanted ? 0 : UV_ECANCELED;
}

static int give_text(fo_file_operation *operation, const char *text) {
  return fo_bytes_append(&operation->result, text, strlen(text)) ? 0 : UV_ENOMEM;
}

static int digest_range(fo_atomic_file *file, fo_file_operation *operation) {
  struct sha256_ctx fresh;
  sha256_init(&fresh);
  int64_t offset = operation->offset;
  bool continues = offset == 0 && operation->size >= file->disk.hashed;
  struct sha256_ctx *hash = continues ? &file->disk.hash : &fresh;
  int status = read_range(file, operation, continues ? &file->disk.hashed : &offset, hash);
  fo_sha256_text digest = fo_sha256_finish(*hash);
  return status < 0 ? status : give_text(operation, digest.hex);
}

static int perform(fo_atomic_file *file, fo_file_operation *operation) {
  fo_temporary *temporary = &file->disk.temporary;
  int64_t offset = operation->offset;
  int status = 0;
  switch (operation->action) {
  case FO_FILE_FLUSH:
    break;
  case FO_FILE_WRITE:
    return write_range(file, offset, operation->size);
  case FO_FILE_READ:
    return read_range(file, operation, &offset, NULL);
  case FO_FILE_DIGEST:
    return digest_range(file, operation);
  case FO_FILE_TRUNCATE:
    forget_hash_past(file, offset);
    return ftruncate(temporary->descriptor, offset) == 0 ? 0 : -errno;
  case FO_FILE_NAME:
    status = fo_temporary_name(temporary);
    return status < 0 ? status : give_text(operation, temporary->name);
  case FO_FILE_COMMIT:
    return fo_temporary_commit(temporary);
  case FO_FILE_REMOVE:
    return fo_temporary_remove(temporary);
  }
  return status;
}

static void close_descriptor(fo_atomic_file *file) {
  int descriptor = fo_temporary_release(&file->disk.temporary);
  if (descriptor >= 0)
    close(descriptor);
}

static void run_batch(uv_work_t *work) {
  fo_atomic_file *file = FO_CONTAINER(work, fo_atomic_file, work);
  fo_temporary *temporary = &file->disk.temporary;
  int *status = &file->disk.status;
  FO_EACH(link, &file->running.operations) {
    fo_file_operation *operation = FO_CONTAINER(link, fo_file_operation, link);
    if (*status == 0 && temporary->abandoned)
      *status = UV_ECANCELED;
    if (*status == 0 && temporary->descriptor < 0)
      *status = fo_temporary_open(temporary);
    if (*status == 0)
      *status = perform(file, operation);
    operation->status = *status;
    if (*status < 0 || operation->action == FO_FILE_COMMIT || operation->action == FO_FILE_REMOVE) {
      fo_temporary_abandon(temporary);
      close_descriptor(file);
    }
  }
  file_state running = RUNNING;
  if (!atomic_compare_exchange_strong(&file->state, &running, FINISHED))
    close_descriptor(file);
}

/* On the loop's thread */

void fo_file_operation_release(fo_file_operation *operation) {
  operation->unwanted = true;
  if (operation->done) {
    fo_bytes_free(&operation->result);
    free(operation);
  }
}

static void finish_batch(batch *finished) {
  for (fo_link *link; (link = fo_list_shift(&finished->operations));) {
    fo_file_operation *operation = FO_CONTAINER(link, fo_file_operation, link);
    operation->done = true;
    if (operation->unwanted)
      fo_file_operation_release(operation);
  }
  fo_bytes_consume(&finished->bytes, fo_bytes_size(&finished->bytes));
}

static void destroy(fo_atomic_file *file) {
  finish_batch(&file->queued);
  fo_temporary_destroy(&file->disk.temporary);
  fo_bytes_free(&file->queued.bytes);
  fo_bytes_free(&file->running.bytes);
  free(file);
}

/* Says whether there is a batch to run. One that had ended before a fork reports to both processes,
 * and the next is the parent's. */
static bool begin_batch(fo_atomic_file *file) {
  if (file->state != IDLE || fo_list_empty(&file->queued.operations) || file->process != getpid())
    return false;
  fo_bytes spent = file->running.bytes;
  file->running.bytes = file->queued.bytes;
  file->queued.bytes = spent;
  fo_list_splice(&file->running.operations, &file->queued.operations);
  if (file->disk.status == 0)
    file->disk.status = file->status;
  file->state = RUNNING;
  return true;
}

static void end_batch(fo_atomic_file *file) {
  assert(file->state == FINISHED || file->state == ORPHANED);
  file->state = IDLE;
  finish_batch(&file->running);
  if (file->status == 0)
    file->status = file->disk.status;
}

static void batch_done(uv_work_t *work, int status) {
  (void)status;
  fo_atomic_file *file = FO_CONTAINER(work, fo_atomic_file, work);
  end_batch(file);
  if (!file->options.progressed) {
    destroy(file);
    return;
  }
  if (begin_batch(file))
    fo_offload(file->loop, work, run_batch, batch_done);
  file->options.progressed(file->options.owner);
}

void fo_atomic_file_start(fo_atomic_file *file) {
  if (!begin_batch(file))
    return;
  if (!file->options.blocks) {
    fo_offload(file->loop, &file->work, run_batch, batch_done);
    return;
  }
  run_batch(&file->work);
  end_batch(file);
  file->options.progressed(file->options.owner);
}

fo_atomic_file *fo_atomic_file_new(uv_loop_t *loop, const char *path,
                                   const fo_atomic_file_options *options) {
  fo_atomic_file *file = calloc(1, sizeof *file);
  if (!file)
    return NULL;
  file->loop = loop;
  file->options = *options;
  file->process = getpid();
  fo_list_init(&file->queued.operations);
  fo_list_init(&file->running.operations);
  sha256_init(&file->disk.hash);
  if (fo_temporary_init(&file->disk.temporary, path, options->suffix))
    return file;
  destroy(file);
  return NULL;
}

fo_file_operation *fo_atomic_file_submit(fo_atomic_file *file, fo_file_action action,
                                         int64_t offset, int64_t size) {
  fo_file_operation *operation = malloc(sizeof *operation);
  if (!operation)
    return NULL;
  *operation =
      (fo_file_operation){.action = action, .offset = offset, .size = size, .status = UV_ECANCELED};
  fo_list_append(&file->queued.operations, &operation->link);
  return operation;
}

int fo_atomic_file_write(fo_atomic_file *file, int64_t offset, const char *bytes, size_t size) {
  if (file->status < 0 || size == 0)
    return file->status;
  fo_link *queue = &file->queued.operations;
  fo_file_operation *last = FO_CONTAINER(queue->previous, fo_file_operation, link);
  if (fo_list_empty(queue) || last->action != FO_FILE_WRITE || last->offset + last->size != offset)
    last = fo_atomic_file_submit(file, FO_FILE_WRITE, offset, 0);
  if (last)
    last->unwanted = true;
  if (last && fo_bytes_append(&file->queued.bytes, bytes, size))
    last->size += (int64_t)size;
  else
    file->status = UV_ENOMEM;
  return file->status;
}

size_t fo_atomic_file_backlog(const fo_atomic_file *file) {
  return fo_bytes_size(&file->queued.bytes);
}

void fo_atomic_file_close(fo_atomic_file *file) {
  file->options.progressed = NULL;
  bool idle = file->state == IDLE;
  if (file->process == getpid()) {
    fo_temporary_abandon(&file->disk.temporary);
    file_state running = RUNNING;
    if (atomic_compare_exchange_strong(&file->state, &running, ORPHANED))
      return;
    const fo_temporary *temporary = &file->disk.temporary;
    bool dropped = temporary->descriptor >= 0 && !temporary->suffix;
    if (idle && dropped && file->disk.written > QUICK_TO_DROP) {
      file->state = ORPHANED;
      fo_offload(file->loop, &file->work, run_batch, batch_done);
      return;
    }
    close_descriptor(file);
  }
  /* Otherwise the batch's callback frees it. One that was running at a fork never comes. */
  if (idle)
    destroy(file);
}

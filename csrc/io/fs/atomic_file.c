/* The pool works on one batch of operations at a time. While the state is RUNNING, `disk` and
 * `running` are the pool's. Once it is ORPHANED, so is `queued`. */
#include "io/fs/atomic_file.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sha256.h"
#include "base/sys.h"
#include "io/fs/exit.h"
#include "io/fs/temporary.h"
#include "io/offload.h"

enum {
  SLICE = 256 << 10,        /* read or written between two looks at a cancellation */
  WRITEBACK = 2 << 20,      /* written between two hints to the system */
  LONGEST_LOCK_WAIT = 2000, /* milliseconds, for a file that this process has closed */
  QUICK_TO_DROP = 8 << 20,  /* closing a larger removed file takes too long for the loop */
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

/* Kept files that have been closed, but whose locks the pool still holds. */
static atomic_int closing_files;

/* On the pool */

static bool is_stopped(const fo_atomic_file *file, fo_file_action action) {
  const fo_temporary *temporary = &file->disk.temporary;
  if (action == FO_FILE_WRITE && temporary->suffix)
    return false;
  return temporary->abandoned || fo_process_exiting();
}

static void forget_hash_past(fo_atomic_file *file, int64_t offset) {
  if (offset < file->disk.hashed) {
    file->disk.hashed = 0;
    sha256_init(&file->disk.hash);
  }
}

static int write_range(fo_atomic_file *file, fo_bytes *bytes, int64_t offset, int64_t size) {
  assert((size_t)size <= fo_bytes_size(bytes));
  forget_hash_past(file, offset);
  for (int64_t end = offset + size; offset < end;) {
    if (is_stopped(file, FO_FILE_WRITE))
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
  while (!operation->unwanted && !is_stopped(file, operation->action)) {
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

static int perform(fo_atomic_file *file, fo_bytes *bytes, fo_file_operation *operation) {
  fo_temporary *temporary = &file->disk.temporary;
  int64_t offset = operation->offset;
  int status = 0;
  switch (operation->action) {
  case FO_FILE_FLUSH:
    break;
  case FO_FILE_WRITE:
    return write_range(file, bytes, offset, operation->size);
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

static int open_file(fo_atomic_file *file) {
  for (int waited = 0;; waited++) {
    bool may_be_ours = closing_files > 0;
    int status = fo_temporary_open(&file->disk.temporary);
    if (status != UV_EBUSY || !may_be_ours || waited == LONGEST_LOCK_WAIT)
      return status;
    close_descriptor(file);
    uv_sleep(1);
  }
}

/* An operation that a closing cancels does not fail those after it, which may be kept writes. */
static void perform_all(fo_atomic_file *file, batch *due) {
  fo_temporary *temporary = &file->disk.temporary;
  FO_EACH(link, &due->operations) {
    fo_file_operation *operation = FO_CONTAINER(link, fo_file_operation, link);
    fo_file_action action = operation->action;
    int status = file->disk.status;
    if (status == 0 && is_stopped(file, action))
      status = UV_ECANCELED;
    if (status == 0 && temporary->descriptor < 0)
      status = open_file(file);
    if (status == 0 &&
        (action == FO_FILE_WRITE || action == FO_FILE_TRUNCATE || action == FO_FILE_COMMIT))
      status = fo_temporary_inherit(temporary);
    if (status == 0)
      status = perform(file, &due->bytes, operation);
    operation->status = status;
    if (status == UV_ECANCELED && temporary->suffix && temporary->descriptor >= 0)
      continue;
    file->disk.status = status;
    if (status < 0 || action == FO_FILE_COMMIT || action == FO_FILE_REMOVE) {
      fo_temporary_abandon(temporary);
      close_descriptor(file);
    }
  }
}

static void finish_closing(fo_atomic_file *file) {
  if (file->disk.temporary.descriptor >= 0)
    perform_all(file, &file->queued);
  close_descriptor(file);
  if (file->disk.temporary.suffix)
    closing_files--;
}

static void run_batch(uv_work_t *work) {
  fo_atomic_file *file = FO_CONTAINER(work, fo_atomic_file, work);
  perform_all(file, &file->running);
  file_state running = RUNNING;
  if (!atomic_compare_exchange_strong(&file->state, &running, FINISHED))
    finish_closing(file);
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

/* Returns false if the pool will do it. */
static bool close_now(fo_atomic_file *file) {
  const fo_temporary *temporary = &file->disk.temporary;
  if (temporary->suffix)
    closing_files++;
  file_state state = RUNNING;
  if (atomic_compare_exchange_strong(&file->state, &state, ORPHANED))
    return false;
  bool is_dropped = temporary->descriptor >= 0 && !temporary->suffix;
  if (state == IDLE && is_dropped && file->disk.written > QUICK_TO_DROP) {
    file->state = ORPHANED;
    fo_offload(file->loop, &file->work, run_batch, batch_done);
    return false;
  }
  finish_closing(file);
  return true;
}

bool fo_atomic_file_close(fo_atomic_file *file) {
  file->options.progressed = NULL;
  bool is_ours = file->process == getpid();
  bool committed = is_ours && fo_temporary_abandon(&file->disk.temporary);
  /* Otherwise the batch's callback frees it. One that was running at a fork never comes. */
  if ((!is_ours || close_now(file)) && file->state == IDLE)
    destroy(file);
  return committed;
}

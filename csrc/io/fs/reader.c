#include "io/fs/reader.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sha256.h"
#include "io/fs/exit.h"
#include "io/offload.h"
#include "io/poller.h"

enum { BLOCK = FO_READER_BLOCK };

typedef enum reader_state { IDLE, ON_POOL, ON_LOOP } reader_state;

struct fo_reader {
  uv_work_t work;
  uv_loop_t *loop;
  fo_reader_callback *done; /* NULL once the owner has let go */
  void *owner;
  fo_bytes *destination;
  reader_state state;
  int status;
  fo_reading reading;
  atomic_bool cancelled;

  /* The pool's, while the state is ON_POOL. */
  fo_bytes bytes;
  int descriptor;
  size_t stated_size;
  struct sha256_ctx hash;
  int outcome;       /* a status, or UV_EAGAIN */
  fo_poller *poller; /* owns the descriptor, once there is one */
  char path[];
};

static int open_file(fo_reader *reader) {
  struct stat facts;
  reader->descriptor = open(reader->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (reader->descriptor < 0 || fstat(reader->descriptor, &facts) != 0)
    return -errno;
  reader->stated_size = (size_t)facts.st_size;
  /* Until its first writer comes, a FIFO reads as ended but does not poll as ready. */
  return S_ISFIFO(facts.st_mode) ? UV_EAGAIN : 0;
}

/* One byte more than the file has lets the read that finds its end use the same memory. */
static size_t room_wanted(const fo_reader *reader) {
  size_t size = reader->stated_size;
  bool fits = size > 0 && (reader->reading == FO_READ_WHOLE || size < BLOCK);
  return fits && !reader->bytes.memory ? size + 1 : BLOCK;
}

static int end_of_file(fo_reader *reader) {
  if (reader->reading != FO_READ_DIGEST)
    return UV_EOF;
  fo_sha256_text digest = fo_sha256_finish(reader->hash);
  return fo_bytes_append(&reader->bytes, digest.hex, strlen(digest.hex)) ? UV_EOF : UV_ENOMEM;
}

static int read_file(fo_reader *reader) {
  fo_bytes *bytes = &reader->bytes;
  size_t before = fo_bytes_size(bytes);
  while (!reader->cancelled && !fo_process_exiting()) {
    size_t gained = fo_bytes_size(bytes) - before;
    if (reader->reading == FO_READ_BLOCKS && gained >= BLOCK)
      return 0;
    if (fo_bytes_size(bytes) > reader->stated_size + FO_ENDLESS_LIMIT)
      return UV_EFBIG;
    if (fo_bytes_room(bytes) == 0 && !fo_bytes_reserve(bytes, room_wanted(reader)))
      return UV_ENOMEM;
    size_t room = fo_bytes_room(bytes);
    ssize_t got = read(reader->descriptor, bytes->memory + bytes->end, room < BLOCK ? room : BLOCK);
    if (got > 0 && reader->reading == FO_READ_DIGEST)
      sha256_update(&reader->hash, (size_t)got, (const uint8_t *)bytes->memory + bytes->end);
    else if (got > 0)
      bytes->end += (size_t)got;
    else if (got == 0)
      return end_of_file(reader);
    else if (errno == EAGAIN)
      return reader->reading == FO_READ_BLOCKS && gained > 0 ? 0 : UV_EAGAIN;
    else if (errno != EINTR)
      return -errno;
  }
  return UV_ECANCELED;
}

static void close_file(fo_reader *reader) {
  if (reader->poller)
    fo_poller_close(&reader->poller);
  else if (reader->descriptor >= 0)
    close(reader->descriptor);
  reader->descriptor = -1;
}

static void run_step(uv_work_t *work) {
  fo_reader *reader = work->data;
  int outcome = reader->cancelled ? UV_ECANCELED : 0;
  if (outcome == 0 && reader->descriptor < 0)
    outcome = open_file(reader);
  if (outcome == 0)
    outcome = read_file(reader);
  /* The loop may not run again for a long time after a cancellation. */
  if ((reader->cancelled || (outcome < 0 && outcome != UV_EAGAIN)) && !reader->poller)
    close_file(reader);
  reader->outcome = outcome;
}

static void destroy(fo_reader *reader) {
  close_file(reader);
  fo_bytes_free(&reader->bytes);
  free(reader);
}

static void step_done(uv_work_t *work, int status);

static void start_step(fo_reader *reader) {
  assert(reader->state != ON_POOL && reader->status == 0);
  reader->state = ON_POOL;
  fo_offload(reader->loop, &reader->work, run_step, step_done);
}

static void readable(void *owner, int events) {
  (void)events;
  fo_reader *reader = owner;
  fo_poller_watch(reader->poller, 0);
  start_step(reader);
}

static int await_input(fo_reader *reader) {
  if (!reader->poller) {
    if (reader->descriptor < 0)
      return UV_EAGAIN; /* from open itself */
    int status = fo_poller_new(reader->loop, reader->descriptor, readable, reader, &reader->poller);
    if (status < 0)
      return status;
  }
  fo_poller_watch(reader->poller, UV_READABLE);
  reader->state = ON_LOOP;
  return 0;
}

static void step_done(uv_work_t *work, int status) {
  fo_reader *reader = work->data;
  assert(reader->state == ON_POOL);
  reader->state = IDLE;
  if (!reader->done) {
    destroy(reader);
    return;
  }
  status = reader->cancelled ? UV_ECANCELED : reader->outcome;
  if (status == UV_EAGAIN && (status = await_input(reader)) == 0)
    return;
  reader->status = status;
  if (status < 0)
    close_file(reader);
  fo_bytes_move(reader->destination, &reader->bytes);
  reader->done(reader->owner);
}

fo_reader *fo_reader_new(uv_loop_t *loop, const char *path, fo_reading reading, fo_bytes *bytes,
                         fo_reader_callback *done, void *owner) {
  size_t size = strlen(path) + 1;
  fo_reader *reader = calloc(1, sizeof *reader + size);
  if (!reader)
    return NULL;
  reader->work.data = reader;
  reader->loop = loop;
  reader->done = done;
  reader->owner = owner;
  reader->destination = bytes;
  reader->reading = reading;
  reader->descriptor = -1;
  sha256_init(&reader->hash);
  memcpy(reader->path, path, size);
  return reader;
}

void fo_reader_read(fo_reader *reader) {
  if (reader->state == IDLE && reader->status == 0) {
    fo_bytes_move(&reader->bytes, reader->destination);
    start_step(reader);
  }
}

bool fo_reader_reading(const fo_reader *reader) {
  return reader->state != IDLE;
}

/* A pipe, or a file in /proc, says 0 whatever it holds. */
int64_t fo_reader_size(const fo_reader *reader) {
  bool empty = reader->status == UV_EOF && fo_bytes_size(reader->destination) == 0;
  return reader->stated_size > 0 || empty ? (int64_t)reader->stated_size : -1;
}

int fo_reader_status(const fo_reader *reader) {
  return reader->status;
}

void fo_reader_cancel(fo_reader *reader) {
  reader->cancelled = true;
  reader->status = UV_ECANCELED;
  if (reader->state != ON_POOL) {
    reader->state = IDLE;
    close_file(reader);
  }
}

void fo_reader_free(fo_reader *reader) {
  reader->cancelled = true;
  reader->done = NULL;
  if (reader->state != ON_POOL)
    destroy(reader);
}

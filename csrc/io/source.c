#include "io/source.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/poller.h"

enum { BLOCK = 256 << 10 };

typedef enum source_state { IDLE, ON_POOL, ON_LOOP } source_state;

struct fo_source {
  uv_work_t work;
  uv_loop_t *loop;
  fo_source_callback *done; /* NULL once the owner has let go */
  void *owner;
  fo_bytes *destination;
  source_state state;
  int status;
  bool whole;
  atomic_bool cancelled;

  /* The pool's, while the state is ON_POOL. */
  fo_bytes bytes;
  int descriptor;
  size_t stated_size;
  int outcome;       /* a status, or UV_EAGAIN */
  fo_poller *poller; /* owns the descriptor, once there is one */
  char path[];
};

static int open_file(fo_source *source) {
  struct stat facts;
  source->descriptor = open(source->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (source->descriptor < 0 || fstat(source->descriptor, &facts) != 0)
    return -errno;
  source->stated_size = (size_t)facts.st_size;
  /* Until its first writer comes, a FIFO reads as ended but does not poll as ready. */
  return S_ISFIFO(facts.st_mode) ? UV_EAGAIN : 0;
}

/* One byte more than the file has lets the read that finds its end use the same memory. */
static size_t room_wanted(const fo_source *source) {
  size_t size = source->stated_size;
  bool fits = size > 0 && (source->whole || size < BLOCK);
  return fits && !source->bytes.memory ? size + 1 : BLOCK;
}

static int read_file(fo_source *source) {
  fo_bytes *bytes = &source->bytes;
  size_t before = fo_bytes_size(bytes);
  while (!source->cancelled) {
    size_t gained = fo_bytes_size(bytes) - before;
    if (!source->whole && gained >= BLOCK)
      return 0;
    if (fo_bytes_size(bytes) > source->stated_size + FO_ENDLESS_LIMIT)
      return UV_EFBIG;
    if (fo_bytes_room(bytes) == 0 && !fo_bytes_reserve(bytes, room_wanted(source)))
      return UV_ENOMEM;
    size_t room = fo_bytes_room(bytes);
    ssize_t got = read(source->descriptor, bytes->memory + bytes->end, room < BLOCK ? room : BLOCK);
    if (got > 0)
      bytes->end += (size_t)got;
    else if (got == 0)
      return UV_EOF;
    else if (errno == EAGAIN)
      return !source->whole && gained > 0 ? 0 : UV_EAGAIN;
    else if (errno != EINTR)
      return -errno;
  }
  return UV_ECANCELED;
}

static void close_file(fo_source *source) {
  if (source->poller)
    fo_poller_close(&source->poller);
  else if (source->descriptor >= 0)
    close(source->descriptor);
  source->descriptor = -1;
}

static void run_step(uv_work_t *work) {
  fo_source *source = work->data;
  int outcome = source->cancelled ? UV_ECANCELED : 0;
  if (outcome == 0 && source->descriptor < 0)
    outcome = open_file(source);
  if (outcome == 0)
    outcome = read_file(source);
  /* The loop may not run again for a long time after a cancellation. */
  if ((source->cancelled || (outcome < 0 && outcome != UV_EAGAIN)) && !source->poller)
    close_file(source);
  source->outcome = outcome;
}

static void destroy(fo_source *source) {
  close_file(source);
  fo_bytes_free(&source->bytes);
  free(source);
}

static void step_done(uv_work_t *work, int status);

static void start_step(fo_source *source) {
  source->state = ON_POOL;
  uv_queue_work(source->loop, &source->work, run_step, step_done);
}

static void readable(void *owner, int events) {
  (void)events;
  fo_source *source = owner;
  fo_poller_watch(source->poller, 0);
  start_step(source);
}

static int await_input(fo_source *source) {
  if (!source->poller) {
    if (source->descriptor < 0)
      return UV_EAGAIN; /* from open itself */
    int status = fo_poller_new(source->loop, source->descriptor, readable, source, &source->poller);
    if (status < 0)
      return status;
  }
  fo_poller_watch(source->poller, UV_READABLE);
  source->state = ON_LOOP;
  return 0;
}

static void step_done(uv_work_t *work, int status) {
  fo_source *source = work->data;
  source->state = IDLE;
  if (!source->done) {
    destroy(source);
    return;
  }
  status = source->cancelled ? UV_ECANCELED : source->outcome;
  if (status == UV_EAGAIN && (status = await_input(source)) == 0)
    return;
  source->status = status;
  if (status < 0)
    close_file(source);
  fo_bytes_move(source->destination, &source->bytes);
  source->done(source->owner);
}

fo_source *fo_source_new(uv_loop_t *loop, const char *path, bool whole, fo_bytes *bytes,
                         fo_source_callback *done, void *owner) {
  size_t size = strlen(path) + 1;
  fo_source *source = calloc(1, sizeof *source + size);
  if (!source)
    return NULL;
  source->work.data = source;
  source->loop = loop;
  source->done = done;
  source->owner = owner;
  source->destination = bytes;
  source->whole = whole;
  source->descriptor = -1;
  memcpy(source->path, path, size);
  return source;
}

void fo_source_read(fo_source *source) {
  if (source->state == IDLE && source->status == 0) {
    fo_bytes_move(&source->bytes, source->destination);
    start_step(source);
  }
}

bool fo_source_reading(const fo_source *source) {
  return source->state != IDLE;
}

int fo_source_status(const fo_source *source) {
  return source->status;
}

void fo_source_cancel(fo_source *source) {
  source->cancelled = true;
  source->status = UV_ECANCELED;
  if (source->state != ON_POOL) {
    source->state = IDLE;
    close_file(source);
  }
}

void fo_source_free(fo_source *source) {
  if (source->state != ON_POOL) {
    destroy(source);
    return;
  }
  source->cancelled = true;
  source->done = NULL;
}

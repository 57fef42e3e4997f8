#include "io/fs/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/offload.h"
#include "io/poller.h"

enum { BLOCK = 256 << 10 };

typedef enum inflow_state { IDLE, ON_POOL, ON_LOOP } inflow_state;

struct fo_inflow {
  uv_work_t work;
  uv_loop_t *loop;
  fo_inflow_callback *done; /* NULL once the owner has let go */
  void *owner;
  fo_bytes *destination;
  inflow_state state;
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

static int open_file(fo_inflow *inflow) {
  struct stat facts;
  inflow->descriptor = open(inflow->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (inflow->descriptor < 0 || fstat(inflow->descriptor, &facts) != 0)
    return -errno;
  inflow->stated_size = (size_t)facts.st_size;
  /* Until its first writer comes, a FIFO reads as ended but does not poll as ready. */
  return S_ISFIFO(facts.st_mode) ? UV_EAGAIN : 0;
}

/* One byte more than the file has lets the read that finds its end use the same memory. */
static size_t room_wanted(const fo_inflow *inflow) {
  size_t size = inflow->stated_size;
  bool fits = size > 0 && (inflow->whole || size < BLOCK);
  return fits && !inflow->bytes.memory ? size + 1 : BLOCK;
}

static int read_file(fo_inflow *inflow) {
  fo_bytes *bytes = &inflow->bytes;
  size_t before = fo_bytes_size(bytes);
  while (!inflow->cancelled) {
    size_t gained = fo_bytes_size(bytes) - before;
    if (!inflow->whole && gained >= BLOCK)
      return 0;
    if (fo_bytes_size(bytes) > inflow->stated_size + FO_ENDLESS_LIMIT)
      return UV_EFBIG;
    if (fo_bytes_room(bytes) == 0 && !fo_bytes_reserve(bytes, room_wanted(inflow)))
      return UV_ENOMEM;
    size_t room = fo_bytes_room(bytes);
    ssize_t got = read(inflow->descriptor, bytes->memory + bytes->end, room < BLOCK ? room : BLOCK);
    if (got > 0)
      bytes->end += (size_t)got;
    else if (got == 0)
      return UV_EOF;
    else if (errno == EAGAIN)
      return !inflow->whole && gained > 0 ? 0 : UV_EAGAIN;
    else if (errno != EINTR)
      return -errno;
  }
  return UV_ECANCELED;
}

static void close_file(fo_inflow *inflow) {
  if (inflow->poller)
    fo_poller_close(&inflow->poller);
  else if (inflow->descriptor >= 0)
    close(inflow->descriptor);
  inflow->descriptor = -1;
}

static void run_step(uv_work_t *work) {
  fo_inflow *inflow = work->data;
  int outcome = inflow->cancelled ? UV_ECANCELED : 0;
  if (outcome == 0 && inflow->descriptor < 0)
    outcome = open_file(inflow);
  if (outcome == 0)
    outcome = read_file(inflow);
  /* The loop may not run again for a long time after a cancellation. */
  if ((inflow->cancelled || (outcome < 0 && outcome != UV_EAGAIN)) && !inflow->poller)
    close_file(inflow);
  inflow->outcome = outcome;
}

static void destroy(fo_inflow *inflow) {
  close_file(inflow);
  fo_bytes_free(&inflow->bytes);
  free(inflow);
}

static void step_done(uv_work_t *work, int status);

static void start_step(fo_inflow *inflow) {
  inflow->state = ON_POOL;
  fo_offload(inflow->loop, &inflow->work, run_step, step_done);
}

static void readable(void *owner, int events) {
  (void)events;
  fo_inflow *inflow = owner;
  fo_poller_watch(inflow->poller, 0);
  start_step(inflow);
}

static int await_input(fo_inflow *inflow) {
  if (!inflow->poller) {
    if (inflow->descriptor < 0)
      return UV_EAGAIN; /* from open itself */
    int status = fo_poller_new(inflow->loop, inflow->descriptor, readable, inflow, &inflow->poller);
    if (status < 0)
      return status;
  }
  fo_poller_watch(inflow->poller, UV_READABLE);
  inflow->state = ON_LOOP;
  return 0;
}

static void step_done(uv_work_t *work, int status) {
  fo_inflow *inflow = work->data;
  inflow->state = IDLE;
  if (!inflow->done) {
    destroy(inflow);
    return;
  }
  status = inflow->cancelled ? UV_ECANCELED : inflow->outcome;
  if (status == UV_EAGAIN && (status = await_input(inflow)) == 0)
    return;
  inflow->status = status;
  if (status < 0)
    close_file(inflow);
  fo_bytes_move(inflow->destination, &inflow->bytes);
  inflow->done(inflow->owner);
}

fo_inflow *fo_inflow_new(uv_loop_t *loop, const char *path, bool whole, fo_bytes *bytes,
                         fo_inflow_callback *done, void *owner) {
  size_t size = strlen(path) + 1;
  fo_inflow *inflow = calloc(1, sizeof *inflow + size);
  if (!inflow)
    return NULL;
  inflow->work.data = inflow;
  inflow->loop = loop;
  inflow->done = done;
  inflow->owner = owner;
  inflow->destination = bytes;
  inflow->whole = whole;
  inflow->descriptor = -1;
  memcpy(inflow->path, path, size);
  return inflow;
}

void fo_inflow_read(fo_inflow *inflow) {
  if (inflow->state == IDLE && inflow->status == 0) {
    fo_bytes_move(&inflow->bytes, inflow->destination);
    start_step(inflow);
  }
}

bool fo_inflow_reading(const fo_inflow *inflow) {
  return inflow->state != IDLE;
}

int fo_inflow_status(const fo_inflow *inflow) {
  return inflow->status;
}

void fo_inflow_cancel(fo_inflow *inflow) {
  inflow->cancelled = true;
  inflow->status = UV_ECANCELED;
  if (inflow->state != ON_POOL) {
    inflow->state = IDLE;
    close_file(inflow);
  }
}

void fo_inflow_free(fo_inflow *inflow) {
  if (inflow->state != ON_POOL) {
    destroy(inflow);
    return;
  }
  inflow->cancelled = true;
  inflow->done = NULL;
}

#include "io/process/child.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "sched/sched.h"

/* A filter that the program wrote through, as in `exec > >(tee log)`, ends just after it. */
#define LINGER (100 * FO_MILLISECOND)

/* KILL cannot reach another user's process, or one that a dead disk holds. */
#define KILL_PATIENCE (5 * FO_SECOND)

/* No event tells that a group is empty, so it is looked at, less and less often. */
#define FIRST_INTERVAL (FO_MILLISECOND / 2)
#define SEARCH_INTERVAL (4 * FO_MILLISECOND)
#define LAST_INTERVAL (32 * FO_MILLISECOND)

/* How much is read ahead of a slow taker of lines, once the program has ended. */
enum { MOST_READ_AHEAD = 16 << 20 };

static void advance(fo_child *child);

static void close_input(void *owner) {
  fo_child *child = owner;
  child->input.sending.done = NULL;
  fo_stream_close(&child->input);
  if (child->input_reader >= 0)
    close(child->input_reader);
  child->input_reader = -1;
}

/* The states */

static void enter(fo_child *child, fo_child_state state, fo_time duration) {
  child->state = state;
  child->deadline = fo_after(fo_now(child->engine), duration);
  child->interval = FIRST_INTERVAL;
}

static void signal_group(const fo_child *child, int number) {
  if (child->parent == getpid())
    fo_sys_process_signal(&child->process, number);
}

static void terminate(fo_child *child) {
  if (child->state != FO_CHILD_RUNNING && child->state != FO_CHILD_LINGERING)
    return;
  enter(child, FO_CHILD_TERMINATING, child->options.grace);
  signal_group(child, SIGTERM);
  signal_group(child, SIGCONT); /* a stopped process would not act on it */
}

/* What has been read stays. */
static void end(fo_child *child) {
  child->state = FO_CHILD_ENDED;
  fo_timer_stop(child->engine, &child->timer);
  fo_sys_process_release(&child->process);
  close_input(child);
  for (int i = 0; i < 2; i++) {
    child->output[i].receiving.done = NULL;
    fo_stream_disconnect(&child->output[i]);
  }
  if (!child->exit)
    fo_resource_disown(&child->resource);
}

/* Output */

static void fail(fo_child *child, int status) {
  if (!child->failure)
    child->failure = status;
  child->options.use = FO_OUTPUT_DROPPED;
}

bool fo_child_find_line(fo_child *child, int index, fo_line *line) {
  if (child->options.use != FO_OUTPUT_LINES)
    return false;
  fo_line_status found = fo_bytes_find_line(&child->output[index].input, child->options.limit,
                                            child->state == FO_CHILD_ENDED, line);
  if (found == FO_LINE_TOO_LONG)
    fail(child, UV_EFBIG);
  return found == FO_LINE_FOUND;
}

static bool has_line(fo_child *child, int index) {
  fo_line line;
  return fo_child_find_line(child, index, &line);
}

static void check_output(fo_child *child) {
  size_t size = fo_bytes_size(&child->output[0].input) + fo_bytes_size(&child->output[1].input);
  if (child->options.use == FO_OUTPUT_KEPT && size > child->options.limit)
    fail(child, UV_EFBIG);
  for (int i = 0; i < 2; i++) {
    int status = child->output[i].receiving.status;
    if (status < 0 && status != UV_EOF)
      fail(child, status);
    if (child->options.use == FO_OUTPUT_DROPPED)
      fo_bytes_free(&child->output[i].input);
  }
}

/* Reading goes on while the group is ended, or a process that prints as it tidies up would hang. */
static void read_on(fo_child *child) {
  for (int i = 0; i < 2; i++) {
    fo_stream *output = &child->output[i];
    size_t ahead = child->state == FO_CHILD_RUNNING ? 0 : MOST_READ_AHEAD;
    bool full = has_line(child, i) && fo_bytes_size(&output->input) > ahead;
    if (output->receiving.status == 0 && !full)
      fo_stream_receive(output, FO_PATTERN_MORE, 0);
  }
}

/* A process that has left the group may hold the pipes for ever, so their end is not awaited. */
static void finish(fo_child *child) {
  for (int i = 0; i < 2; i++)
    fo_stream_drain(&child->output[i]);
  check_output(child);
  end(child);
}

/* Waiting */

static void timer_fired(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  advance(FO_CONTAINER(timer, fo_child, timer));
}

static void watch_group(fo_child *child) {
  assert(child->state != FO_CHILD_RUNNING && child->state != FO_CHILD_ENDED);
  if (!child->exit &&
      !fo_sys_process_group_lives(&child->process, child->interval >= SEARCH_INTERVAL)) {
    finish(child);
    return;
  }
  fo_time now = fo_now(child->engine);
  if (now >= child->deadline && child->state == FO_CHILD_KILLING) {
    finish(child);
    return;
  }
  if (now >= child->deadline && child->state == FO_CHILD_TERMINATING) {
    enter(child, FO_CHILD_KILLING, KILL_PATIENCE);
    signal_group(child, SIGKILL);
  } else if (now >= child->deadline) {
    terminate(child);
  }
  fo_time next = child->exit ? FO_NEVER : now + child->interval;
  if (!child->exit && child->interval < LAST_INTERVAL)
    child->interval *= 2;
  fo_timer_start(child->engine, &child->timer, next < child->deadline ? next : child->deadline,
                 timer_fired);
}

static void advance(fo_child *child) {
  void (*wake)(void *owner) = child->wake;
  if (!wake)
    return;
  if (child->state != FO_CHILD_ENDED) {
    check_output(child);
    read_on(child);
  }
  if (child->failure)
    terminate(child);
  if (child->state == FO_CHILD_RUNNING && !child->exit)
    enter(child, FO_CHILD_LINGERING, LINGER);
  bool running = child->state == FO_CHILD_RUNNING;
  if (!running && child->state != FO_CHILD_ENDED && !fo_timer_armed(&child->timer))
    watch_group(child);
  if (child->state == FO_CHILD_ENDED || (running && (has_line(child, 0) || has_line(child, 1)))) {
    child->wake = NULL;
    wake(child->owner);
  }
}

static void output_came(void *owner) {
  advance(owner);
}

void fo_child_await(fo_child *child, void (*wake)(void *owner)) {
  child->wake = wake;
  fo_timer_stop(child->engine, &child->timer);
  advance(child);
}

void fo_child_stop(fo_child *child) {
  if (child->options.use == FO_OUTPUT_LINES)
    child->options.use = FO_OUTPUT_DROPPED;
  terminate(child);
}

/* Starting and freeing */

static void forget_program(fo_child *child) {
  assert(child->state == FO_CHILD_ENDED);
  fo_poller_close(&child->exit);
  fo_resource_disown(&child->resource);
  if (!child->owner && !child->process.child)
    free(child);
}

static void exited(void *owner, int events) {
  (void)events;
  fo_child *child = owner;
  if (!fo_sys_process_reap(&child->process))
    return;
  if (child->state == FO_CHILD_ENDED) {
    forget_program(child);
  } else {
    fo_poller_close(&child->exit);
    fo_child_await(child, child->wake);
  }
}

void fo_child_kill(fo_child *child) {
  if (child->state != FO_CHILD_ENDED) {
    signal_group(child, SIGKILL);
    fail(child, UV_ECANCELED);
    end(child);
  }
  for (int i = 0; i < 2; i++)
    fo_bytes_free(&child->output[i].input);
}

/* A program that outlasts this wait keeps its memory, to which its keeper may yet write. */
static void reap_now(fo_child *child, int descriptor) {
  enum { PATIENCE_MILLISECONDS = 1000 };
  if (!fo_sys_process_reap(&child->process))
    poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, PATIENCE_MILLISECONDS);
  fo_sys_process_reap(&child->process);
}

static void loop_closed(fo_resource *resource) {
  fo_child *child = FO_CONTAINER(resource, fo_child, resource);
  fo_child_kill(child);
  if (child->exit)
    reap_now(child, child->exit->descriptor);
  forget_program(child);
}

void fo_child_free(fo_child *child) {
  fo_child_kill(child);
  child->wake = NULL;
  child->owner = NULL;
  if (!child->exit)
    forget_program(child);
}

/* Gives the stream its end of a new pipe, and sets `*theirs` to the other. */
static int open_pipe(fo_stream *stream, int our_end, int *theirs) {
  int ends[2];
  int status = uv_pipe(ends, 0, 0);
  if (status < 0)
    return status;
  *theirs = ends[!our_end];
  return fo_stream_open_pipe(stream, ends[our_end]);
}

static int open_stdio(fo_child *child, int stdio[3]) {
  int status = 0;
  if (child->options.input)
    status = open_pipe(&child->input, 1, &child->input_reader);
  else if ((child->input_reader = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0)
    status = -errno;
  stdio[0] = child->input_reader;
  for (int i = 0; i < 2 && status == 0; i++)
    status = open_pipe(&child->output[i], 0, &stdio[i + 1]);
  return status;
}

static int start_program(fo_child *child, fo_sys_command *command) {
  command->stdio[1] = command->stdio[2] = -1;
  int status = open_stdio(child, command->stdio);
  int descriptor = status < 0 ? status : fo_sys_process_start(&child->process, command);
  for (int i = 1; i < 3; i++)
    if (command->stdio[i] >= 0)
      close(command->stdio[i]);
  if (descriptor < 0)
    return descriptor;
  status = fo_poller_new(child->engine->loop, descriptor, exited, child, &child->exit);
  if (status < 0) {
    fo_child_kill(child);
    reap_now(child, descriptor);
    close(descriptor);
  }
  return status;
}

int fo_child_start(fo_engine *engine, fo_sys_command *command, const fo_child_options *options,
                   void *owner, fo_child **made) {
  fo_child *child = malloc(sizeof *child);
  if (!child)
    return UV_ENOMEM;
  *child = (fo_child){.engine = engine,
                      .options = *options,
                      .process.lifeline = {-1, -1},
                      .parent = getpid(),
                      .input_reader = -1,
                      .owner = owner};
  fo_resource_init(&child->resource, loop_closed);
  fo_stream_init(&child->input, engine);
  for (int i = 0; i < 2; i++) {
    fo_stream_init(&child->output[i], engine);
    child->output[i].receiving = (fo_operation){.done = output_came, .owner = child};
  }
  int status = fo_engine_own(engine, &child->resource);
  if (status == 0)
    status = start_program(child, command);
  if (status < 0) {
    end(child);
    fo_child_free(child);
    return status;
  }
  fo_poller_watch(child->exit, UV_READABLE);
  if (options->input &&
      fo_stream_send(&child->input, options->input, options->input_size) == FO_PENDING)
    child->input.sending = (fo_operation){FO_PENDING, close_input, child};
  else
    close_input(child);
  *made = child;
  return 0;
}

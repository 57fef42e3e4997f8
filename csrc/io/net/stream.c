#include "io/net/stream.h"

#include <errno.h>
#include <sys/socket.h>

#include "sched/wait.h"

enum { LEAST_ROOM = 8 << 10, KEPT_CAPACITY = 256 << 10 };

static void settle(fo_operation *operation, int status) {
  operation->status = status;
  if (status != FO_PENDING && operation->task)
    fo_wait_complete(operation->task);
}

static void watch(fo_channel *channel, int event) {
  fo_poller_watch(channel->connection, channel->connection->events | event);
}

/* Receiving */

static int examine_input(fo_channel *channel) {
  size_t size = fo_bytes_size(&channel->input);
  switch (channel->pattern) {
  case FO_PATTERN_LINE: {
    fo_line_status found =
        fo_bytes_find_line(&channel->input, FO_LINE_LIMIT, false, &channel->answer);
    return found == FO_LINE_FOUND ? 0 : found == FO_LINE_INCOMPLETE ? FO_PENDING : UV_E2BIG;
  }
  case FO_PATTERN_COUNT:
    channel->answer = (fo_line){channel->count, channel->count};
    return size >= channel->count ? 0 : FO_PENDING;
  default:
    channel->answer = (fo_line){size, size};
    return size > FO_ENDLESS_LIMIT ? UV_EFBIG : FO_PENDING;
  }
}

/* Reads once, so that a fast peer cannot hold the loop. */
static int read_input(fo_channel *channel) {
  fo_bytes *input = &channel->input;
  char *room = fo_bytes_reserve(input, LEAST_ROOM);
  if (!room)
    return UV_ENOMEM;
  size_t size = fo_bytes_room(input);
  ssize_t got = recv(channel->connection->descriptor, room, size, 0);
  channel->drained = got < (ssize_t)size;
  if (got < 0)
    return errno == EAGAIN ? FO_PENDING : -errno;
  if (got == 0)
    return channel->pattern == FO_PATTERN_ALL && fo_bytes_size(input) > 0 ? 0 : UV_EOF;
  input->end += (size_t)got;
  return examine_input(channel);
}

static void pull(fo_channel *channel) {
  settle(&channel->receiving, read_input(channel));
  if (channel->receiving.status == FO_PENDING)
    watch(channel, UV_READABLE);
}

int fo_channel_receive(fo_channel *channel, fo_pattern pattern, size_t count) {
  if (!channel->connection)
    return channel->receiving.status = UV_EOF;
  if (fo_bytes_size(&channel->input) == 0 && channel->input.capacity > KEPT_CAPACITY)
    fo_bytes_free(&channel->input);
  channel->pattern = pattern;
  channel->count = count;
  channel->receiving.status = examine_input(channel);
  if (channel->receiving.status == FO_PENDING) {
    /* A reply is rarely there right after its request, and the loop will tell if it is. */
    if (channel->drained)
      watch(channel, UV_READABLE);
    else
      pull(channel);
  }
  return channel->receiving.status;
}

/* Sending */

static void push(fo_channel *channel) {
  ssize_t sent =
      send(channel->connection->descriptor, channel->output, channel->unsent, MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN) {
    settle(&channel->sending, -errno);
    return;
  }
  if (sent > 0) {
    channel->output += sent;
    channel->unsent -= (size_t)sent;
  }
  settle(&channel->sending, channel->unsent > 0 ? FO_PENDING : 0);
  if (channel->unsent > 0)
    watch(channel, UV_WRITABLE);
}

int fo_channel_send(fo_channel *channel, const char *bytes, size_t size) {
  channel->output = bytes;
  channel->unsent = size;
  if (!channel->connection)
    return channel->sending.status = UV_EOF;
  push(channel);
  return channel->sending.status;
}

/* Connecting and closing */

static bool awaited(const fo_operation *operation) {
  return operation->task && operation->status == FO_PENDING;
}

static void ready(void *owner, int events) {
  fo_channel *channel = owner;
  int unasked = events;
  if ((events & UV_READABLE) && awaited(&channel->receiving)) {
    unasked &= ~UV_READABLE;
    pull(channel);
  }
  if ((events & UV_WRITABLE) && awaited(&channel->sending)) {
    unasked &= ~UV_WRITABLE;
    push(channel);
  }
  if (unasked & UV_READABLE)
    channel->drained = false;
  fo_poller_watch(channel->connection, channel->connection->events & ~unasked);
}

static void abandon_dial(fo_channel *channel, int status) {
  settle(&channel->sending, status);
  fo_channel_close(channel);
}

static void dialled(void *owner, int status, fo_poller *connection) {
  fo_channel *channel = owner;
  if (status < 0) {
    abandon_dial(channel, status);
    return;
  }
  fo_dial_free(&channel->dial);
  fo_bytes_free(&channel->input);
  channel->connection = connection;
  connection->ready = ready;
  connection->owner = channel;
  fo_poller_watch(connection, UV_READABLE);
  settle(&channel->sending, 0);
}

static void evicted(fo_tenant *tenant) {
  fo_channel_close(FO_CONTAINER(tenant, fo_channel, tenant));
}

int fo_channel_connect(fo_channel *channel, const char *host, int port) {
  if (channel->connection)
    return channel->sending.status = UV_EISCONN;
  uv_loop_t *loop;
  int status = fo_tenant_join(channel->engine, &channel->tenant, evicted, &loop);
  if (status == 0)
    status = fo_dial_start(channel->engine, host, port, dialled, channel, &channel->dial);
  if (status < 0)
    fo_channel_close(channel);
  return channel->sending.status = status < 0 ? status : FO_PENDING;
}

void fo_channel_init(fo_channel *channel, fo_engine *engine) {
  *channel =
      (fo_channel){.engine = engine, .receiving.channel = channel, .sending.channel = channel};
  fo_list_init(&channel->tenant.link);
}

void fo_channel_close(fo_channel *channel) {
  fo_list_remove(&channel->tenant.link);
  fo_dial_free(&channel->dial);
  fo_poller_close(&channel->connection);
  fo_bytes_free(&channel->input);
  /* A receive that has its answer but has not collected it loses it with the buffer. */
  if (channel->receiving.status >= 0)
    settle(&channel->receiving, UV_EOF);
  if (channel->sending.status == FO_PENDING)
    settle(&channel->sending, UV_EOF);
}

/* Waiting */

void fo_operation_expire(fo_operation *operation) {
  fo_channel *channel = operation->channel;
  if (operation->status != FO_PENDING)
    return;
  if (channel->dial) {
    abandon_dial(channel, UV_ETIMEDOUT);
    return;
  }
  if (operation == &channel->receiving)
    pull(channel);
  if (operation->status == FO_PENDING)
    settle(operation, UV_ETIMEDOUT);
}

static void deadline_passed(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_operation_expire(FO_CONTAINER(timer, fo_operation, deadline));
}

void fo_operation_await(fo_operation *operation, fo_task *task, fo_time timeout) {
  fo_engine *engine = operation->channel->engine;
  operation->task = task;
  if (operation->status != FO_PENDING)
    fo_wait_complete(task);
  else if (timeout != FO_NEVER)
    fo_timer_start(engine, &operation->deadline, fo_after(fo_now(engine), timeout),
                   deadline_passed);
}

void fo_operation_end(fo_operation *operation) {
  operation->task = NULL;
  fo_timer_stop(operation->channel->engine, &operation->deadline);
}

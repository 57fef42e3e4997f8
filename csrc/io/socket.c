#include "io/socket.h"

#include <errno.h>
#include <sys/socket.h>

#include "core/wait.h"

enum { LEAST_ROOM = 8 << 10, KEPT_CAPACITY = 256 << 10 };

static void settle(fo_operation *operation, int status) {
  operation->status = status;
  if (status != FO_PENDING && operation->task)
    fo_wait_complete(operation->task);
}

static void watch(fo_socket *socket, int event) {
  fo_poller_watch(socket->connection, socket->connection->events | event);
}

/* Receiving */

static int examine_input(fo_socket *socket) {
  size_t size = fo_bytes_size(&socket->input);
  switch (socket->pattern) {
  case FO_PATTERN_LINE: {
    fo_line_status found =
        fo_bytes_find_line(&socket->input, FO_LINE_LIMIT, false, &socket->answer);
    return found == FO_LINE_FOUND ? 0 : found == FO_LINE_INCOMPLETE ? FO_PENDING : UV_E2BIG;
  }
  case FO_PATTERN_COUNT:
    socket->answer = (fo_line){socket->count, socket->count};
    return size >= socket->count ? 0 : FO_PENDING;
  default:
    socket->answer = (fo_line){size, size};
    return size > FO_ENDLESS_LIMIT ? UV_EFBIG : FO_PENDING;
  }
}

/* Reads once, so that a fast peer cannot hold the loop. */
static int read_input(fo_socket *socket) {
  fo_bytes *input = &socket->input;
  char *room = fo_bytes_reserve(input, LEAST_ROOM);
  if (!room)
    return UV_ENOMEM;
  size_t size = fo_bytes_room(input);
  ssize_t got = recv(socket->connection->descriptor, room, size, 0);
  socket->drained = got < (ssize_t)size;
  if (got < 0)
    return errno == EAGAIN ? FO_PENDING : -errno;
  if (got == 0)
    return socket->pattern == FO_PATTERN_ALL && fo_bytes_size(input) > 0 ? 0 : UV_EOF;
  input->end += (size_t)got;
  return examine_input(socket);
}

static void pull(fo_socket *socket) {
  settle(&socket->receiving, read_input(socket));
  if (socket->receiving.status == FO_PENDING)
    watch(socket, UV_READABLE);
}

int fo_socket_receive(fo_socket *socket, fo_pattern pattern, size_t count) {
  if (!socket->connection)
    return socket->receiving.status = UV_EOF;
  if (fo_bytes_size(&socket->input) == 0 && socket->input.capacity > KEPT_CAPACITY)
    fo_bytes_free(&socket->input);
  socket->pattern = pattern;
  socket->count = count;
  socket->receiving.status = examine_input(socket);
  if (socket->receiving.status == FO_PENDING) {
    /* A reply is rarely there right after its request, and the loop will tell if it is. */
    if (socket->drained)
      watch(socket, UV_READABLE);
    else
      pull(socket);
  }
  return socket->receiving.status;
}

/* Sending */

static void push(fo_socket *socket) {
  ssize_t sent = send(socket->connection->descriptor, socket->output, socket->unsent, MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN) {
    settle(&socket->sending, -errno);
    return;
  }
  if (sent > 0) {
    socket->output += sent;
    socket->unsent -= (size_t)sent;
  }
  settle(&socket->sending, socket->unsent > 0 ? FO_PENDING : 0);
  if (socket->unsent > 0)
    watch(socket, UV_WRITABLE);
}

int fo_socket_send(fo_socket *socket, const char *bytes, size_t size) {
  socket->output = bytes;
  socket->unsent = size;
  if (!socket->connection)
    return socket->sending.status = UV_EOF;
  push(socket);
  return socket->sending.status;
}

/* Connecting and closing */

static bool awaited(const fo_operation *operation) {
  return operation->task && operation->status == FO_PENDING;
}

static void ready(void *owner, int events) {
  fo_socket *socket = owner;
  int unasked = events;
  if ((events & UV_READABLE) && awaited(&socket->receiving)) {
    unasked &= ~UV_READABLE;
    pull(socket);
  }
  if ((events & UV_WRITABLE) && awaited(&socket->sending)) {
    unasked &= ~UV_WRITABLE;
    push(socket);
  }
  if (unasked & UV_READABLE)
    socket->drained = false;
  fo_poller_watch(socket->connection, socket->connection->events & ~unasked);
}

static void abandon_dial(fo_socket *socket, int status) {
  settle(&socket->sending, status);
  fo_socket_close(socket);
}

static void dialled(void *owner, int status, fo_poller *connection) {
  fo_socket *socket = owner;
  if (status < 0) {
    abandon_dial(socket, status);
    return;
  }
  fo_dial_free(&socket->dial);
  fo_bytes_free(&socket->input);
  socket->connection = connection;
  connection->ready = ready;
  connection->owner = socket;
  fo_poller_watch(connection, UV_READABLE);
  settle(&socket->sending, 0);
}

static void evicted(fo_tenant *tenant) {
  fo_socket_close(FO_CONTAINER(tenant, fo_socket, tenant));
}

int fo_socket_connect(fo_socket *socket, const char *host, int port) {
  if (socket->connection)
    return socket->sending.status = UV_EISCONN;
  uv_loop_t *loop;
  int status = fo_tenant_join(socket->engine, &socket->tenant, evicted, &loop);
  if (status == 0)
    status = fo_dial_start(socket->engine, host, port, dialled, socket, &socket->dial);
  if (status < 0)
    fo_socket_close(socket);
  return socket->sending.status = status < 0 ? status : FO_PENDING;
}

void fo_socket_init(fo_socket *socket, fo_engine *engine) {
  *socket = (fo_socket){.engine = engine, .receiving.socket = socket, .sending.socket = socket};
  fo_list_init(&socket->tenant.link);
}

void fo_socket_close(fo_socket *socket) {
  fo_list_remove(&socket->tenant.link);
  fo_dial_free(&socket->dial);
  fo_poller_close(&socket->connection);
  fo_bytes_free(&socket->input);
  /* A receive that has its answer but has not collected it loses it with the buffer. */
  if (socket->receiving.status >= 0)
    settle(&socket->receiving, UV_EOF);
  if (socket->sending.status == FO_PENDING)
    settle(&socket->sending, UV_EOF);
}

/* Waiting */

void fo_operation_expire(fo_operation *operation) {
  fo_socket *socket = operation->socket;
  if (operation->status != FO_PENDING)
    return;
  if (socket->dial) {
    abandon_dial(socket, UV_ETIMEDOUT);
    return;
  }
  if (operation == &socket->receiving)
    pull(socket);
  if (operation->status == FO_PENDING)
    settle(operation, UV_ETIMEDOUT);
}

static void deadline_passed(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_operation_expire(FO_CONTAINER(timer, fo_operation, deadline));
}

void fo_operation_await(fo_operation *operation, fo_task *task, fo_time timeout) {
  fo_engine *engine = operation->socket->engine;
  operation->task = task;
  if (operation->status != FO_PENDING)
    fo_wait_complete(task);
  else if (timeout != FO_NEVER)
    fo_timer_start(engine, &operation->deadline, fo_after(fo_now(engine), timeout),
                   deadline_passed);
}

void fo_operation_end(fo_operation *operation) {
  operation->task = NULL;
  fo_timer_stop(operation->socket->engine, &operation->deadline);
}

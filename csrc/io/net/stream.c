#include "io/net/stream.h"

#include <assert.h>
#include <errno.h>
#include <sys/socket.h>

#include "io/loop_resource.h"

enum { LEAST_ROOM = 8 << 10, KEPT_CAPACITY = 256 << 10 };

static void set_status(fo_operation *operation, int status) {
  operation->status = status;
  if (status != FO_PENDING && operation->done)
    operation->done(operation->owner);
}

static void watch(fo_stream *stream, int event) {
  fo_poller_watch(stream->poller, stream->poller->events | event);
}

/* Receiving */

static int examine_input(fo_stream *stream) {
  size_t size = fo_bytes_size(&stream->input);
  switch (stream->pattern) {
  case FO_PATTERN_LINE: {
    fo_line_status found =
        fo_bytes_find_line(&stream->input, FO_LINE_LIMIT, false, &stream->answer);
    return found == FO_LINE_FOUND ? 0 : found == FO_LINE_INCOMPLETE ? FO_PENDING : UV_E2BIG;
  }
  case FO_PATTERN_COUNT:
    stream->answer = (fo_line){stream->count, stream->count};
    return size >= stream->count ? 0 : FO_PENDING;
  default:
    stream->answer = (fo_line){size, size};
    return size > FO_ENDLESS_LIMIT ? UV_EFBIG : FO_PENDING;
  }
}

/* Reads once, so that a fast peer cannot hold the loop. */
static int read_input(fo_stream *stream) {
  fo_bytes *input = &stream->input;
  char *room = fo_bytes_reserve(input, LEAST_ROOM);
  if (!room)
    return UV_ENOMEM;
  size_t size = fo_bytes_room(input);
  ssize_t got = recv(stream->poller->descriptor, room, size, 0);
  stream->drained = got < (ssize_t)size;
  if (got < 0)
    return errno == EAGAIN ? FO_PENDING : -errno;
  if (got == 0)
    return stream->pattern == FO_PATTERN_ALL && fo_bytes_size(input) > 0 ? 0 : UV_EOF;
  input->end += (size_t)got;
  return examine_input(stream);
}

static void pull(fo_stream *stream) {
  set_status(&stream->receiving, read_input(stream));
  if (stream->receiving.status == FO_PENDING)
    watch(stream, UV_READABLE);
}

int fo_stream_receive(fo_stream *stream, fo_pattern pattern, size_t count) {
  if (stream->state == FO_STREAM_CLOSED)
    return stream->receiving.status = UV_EOF;
  if (fo_bytes_size(&stream->input) == 0 && stream->input.capacity > KEPT_CAPACITY)
    fo_bytes_free(&stream->input);
  stream->pattern = pattern;
  stream->count = count;
  stream->receiving.status = examine_input(stream);
  if (stream->receiving.status == FO_PENDING) {
    /* A reply is rarely there right after its request, and the loop will tell if it is. */
    if (stream->drained)
      watch(stream, UV_READABLE);
    else
      pull(stream);
  }
  return stream->receiving.status;
}

/* Sending */

static void push(fo_stream *stream) {
  ssize_t sent = send(stream->poller->descriptor, stream->output, stream->unsent, MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN) {
    set_status(&stream->sending, -errno);
    return;
  }
  if (sent > 0) {
    stream->output += sent;
    stream->unsent -= (size_t)sent;
  }
  set_status(&stream->sending, stream->unsent > 0 ? FO_PENDING : 0);
  if (stream->unsent > 0)
    watch(stream, UV_WRITABLE);
}

int fo_stream_send(fo_stream *stream, const char *bytes, size_t size) {
  stream->output = bytes;
  stream->unsent = size;
  if (stream->state == FO_STREAM_CLOSED)
    return stream->sending.status = UV_EOF;
  push(stream);
  return stream->sending.status;
}

/* Connecting and closing */

static bool awaited(const fo_operation *operation) {
  return operation->done && operation->status == FO_PENDING;
}

static void ready(void *owner, int events) {
  fo_stream *stream = owner;
  int unasked = events;
  assert(stream->poller);
  if ((events & UV_READABLE) && awaited(&stream->receiving)) {
    unasked &= ~UV_READABLE;
    pull(stream);
  }
  if ((events & UV_WRITABLE) && awaited(&stream->sending)) {
    unasked &= ~UV_WRITABLE;
    push(stream);
  }
  if (unasked & UV_READABLE)
    stream->drained = false;
  fo_poller_watch(stream->poller, stream->poller->events & ~unasked);
}

static void fail_opening(fo_stream *stream, int status) {
  set_status(&stream->sending, status);
  fo_stream_close(stream);
}

static void connected(void *owner, int status, fo_poller *connection) {
  fo_stream *stream = owner;
  assert(stream->state == FO_STREAM_CONNECTING);
  if (status < 0) {
    fail_opening(stream, status);
    return;
  }
  fo_connector_free(&stream->connector);
  fo_bytes_free(&stream->input);
  stream->state = FO_STREAM_SOCKET;
  stream->poller = connection;
  connection->ready = ready;
  connection->owner = stream;
  fo_poller_watch(connection, UV_READABLE);
  set_status(&stream->sending, 0);
}

int fo_stream_connect(fo_stream *stream, const char *host, int port) {
  assert(stream->state != FO_STREAM_CONNECTING);
  if (stream->state != FO_STREAM_CLOSED)
    return stream->sending.status = UV_EISCONN;
  int status = fo_loop_own(stream->engine, &stream->resource);
  stream->state = FO_STREAM_CONNECTING;
  if (status == 0)
    status = fo_connector_start(stream->engine, host, port, connected, stream, &stream->connector);
  if (status < 0)
    fo_stream_close(stream);
  return stream->sending.status = status < 0 ? status : FO_PENDING;
}

static void loop_closed(fo_resource *resource) {
  fo_stream_close(FO_CONTAINER(resource, fo_stream, resource));
}

void fo_stream_init(fo_stream *stream, fo_engine *engine) {
  *stream = (fo_stream){.engine = engine};
  fo_resource_init(&stream->resource, loop_closed);
}

void fo_stream_close(fo_stream *stream) {
  stream->state = FO_STREAM_CLOSED;
  fo_resource_disown(&stream->resource);
  fo_connector_free(&stream->connector);
  fo_poller_close(&stream->poller);
  fo_bytes_free(&stream->input);
  /* A receive that has its answer but has not collected it loses it with the buffer. */
  if (stream->receiving.status >= 0)
    set_status(&stream->receiving, UV_EOF);
  if (stream->sending.status == FO_PENDING)
    set_status(&stream->sending, UV_EOF);
}

void fo_stream_expire(fo_stream *stream, fo_operation *operation) {
  if (operation->status != FO_PENDING)
    return;
  if (stream->state == FO_STREAM_CONNECTING) {
    fail_opening(stream, UV_ETIMEDOUT);
    return;
  }
  if (operation == &stream->receiving)
    pull(stream);
  if (operation->status == FO_PENDING)
    set_status(operation, UV_ETIMEDOUT);
}

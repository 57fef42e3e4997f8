#include "io/net/stream.h"

#include <assert.h>
#include <errno.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "sched/sched.h"

enum { LEAST_ROOM = 8 << 10, KEPT_CAPACITY = 256 << 10 };

static void set_status(fo_operation *operation, int status) {
  operation->status = status;
  if (status != FO_PENDING && operation->done)
    operation->done(operation->owner);
}

static void watch(fo_stream *stream, int event) {
  fo_poller_watch(stream->poller, stream->poller->events | event);
}

static bool has_unsent_tls(const fo_stream *stream) {
  return stream->tls && fo_tls_has_unsent(stream->tls);
}

/* Both return a count of bytes, or a libuv error. */

static ssize_t read_some(fo_stream *stream, char *room, size_t size) {
  if (stream->tls) {
    assert(size >= FO_TLS_RECORD_SIZE);
    ssize_t got = fo_tls_read(stream->tls, room);
    stream->drained = got < FO_TLS_RECORD_SIZE;
    if (has_unsent_tls(stream))
      watch(stream, UV_WRITABLE);
    return got;
  }
  int descriptor = stream->poller->descriptor;
  ssize_t got = stream->state == FO_STREAM_PIPE ? read(descriptor, room, size)
                                                : recv(descriptor, room, size, 0);
  stream->drained = got < (ssize_t)size;
  return got < 0 ? -errno : got;
}

static ssize_t write_some(fo_stream *stream, const char *bytes, size_t size) {
  if (stream->tls)
    return fo_tls_write(stream->tls, bytes, size);
  int descriptor = stream->poller->descriptor;
  ssize_t sent = stream->state == FO_STREAM_PIPE ? write(descriptor, bytes, size)
                                                 : send(descriptor, bytes, size, MSG_NOSIGNAL);
  return sent < 0 ? -errno : sent;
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
  case FO_PATTERN_MORE:
    return size > stream->count ? 0 : FO_PENDING;
  default:
    stream->answer = (fo_line){size, size};
    return size > FO_ENDLESS_LIMIT ? UV_EFBIG : FO_PENDING;
  }
}

/* Reads once, so that a fast peer cannot hold the loop. */
static int read_input(fo_stream *stream) {
  fo_bytes *input = &stream->input;
  char *room = fo_bytes_reserve(input, stream->tls ? FO_TLS_RECORD_SIZE : LEAST_ROOM);
  if (!room)
    return UV_ENOMEM;
  ssize_t got = read_some(stream, room, fo_bytes_room(input));
  if (got < 0)
    return got == UV_EAGAIN ? FO_PENDING : (int)got;
  if (got == 0 && stream->reset)
    return UV_ECONNRESET;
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
  stream->count = pattern == FO_PATTERN_MORE ? fo_bytes_size(&stream->input) : count;
  stream->receiving.status = examine_input(stream);
  if (stream->receiving.status == FO_PENDING) {
    /* A reply is rarely there right after its request, and the loop will tell if it is. */
    if (stream->drained || pattern == FO_PATTERN_MORE)
      watch(stream, UV_READABLE);
    else
      pull(stream);
  }
  return stream->receiving.status;
}

static size_t held_by_kernel(const fo_stream *stream) {
  int held = 0;
  return stream->poller && ioctl(stream->poller->descriptor, FIONREAD, &held) == 0 ? (size_t)held
                                                                                   : 0;
}

bool fo_stream_has_unread(const fo_stream *stream) {
  return fo_bytes_size(&stream->input) > 0 || held_by_kernel(stream) > 0;
}

/* Reads what has come so far, and then once more for an end that may follow it. Some records of TLS
 * give no bytes. */
static void catch_up(fo_stream *stream) {
  enum { MOST_EMPTY_READS = 8 };
  size_t most = fo_bytes_size(&stream->input) + held_by_kernel(stream);
  for (int empty = 0; stream->receiving.status == FO_PENDING && empty < MOST_EMPTY_READS;) {
    size_t before = fo_bytes_size(&stream->input);
    pull(stream);
    size_t size = fo_bytes_size(&stream->input);
    if (size > most || (size == before && held_by_kernel(stream) == 0))
      return;
    empty += size == before;
  }
}

void fo_stream_drain(fo_stream *stream) {
  size_t held = stream->receiving.status < 0 ? 0 : held_by_kernel(stream);
  if (held == 0)
    return;
  char *room = fo_bytes_reserve(&stream->input, held);
  ssize_t got = room ? read_some(stream, room, held) : UV_ENOMEM;
  if (got < 0)
    stream->receiving.status = (int)got;
  else
    stream->input.end += (size_t)got;
}

/* Sending */

static void push(fo_stream *stream) {
  ssize_t sent = write_some(stream, stream->output, stream->unsent);
  if (sent < 0 && sent != UV_EAGAIN) {
    stream->reset |= sent == UV_ECONNRESET;
    set_status(&stream->sending, (int)sent);
    return;
  }
  if (sent > 0) {
    stream->output += sent;
    stream->unsent -= (size_t)sent;
  }
  set_status(&stream->sending, stream->unsent > 0 || has_unsent_tls(stream) ? FO_PENDING : 0);
  if (stream->sending.status == FO_PENDING)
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

int fo_stream_shutdown(fo_stream *stream, int direction) {
  if (stream->state != FO_STREAM_SOCKET && stream->state != FO_STREAM_TLS)
    return UV_ENOTCONN;
  if (stream->tls && direction != SHUT_RD)
    fo_tls_shutdown(stream->tls);
  /* TLS tells the peer of the end by itself, once the rest has gone. */
  if (has_unsent_tls(stream) && direction != SHUT_RD) {
    watch(stream, UV_WRITABLE);
    if (direction == SHUT_WR)
      return 0;
    direction = SHUT_RD;
  }
  return shutdown(stream->poller->descriptor, direction) == 0 ? 0 : UV_ENOTCONN;
}

/* The TLS handshake */

/* A step takes about a millisecond. The socket is not watched while one is queued. */
static void step_handshake(fo_action *step) {
  fo_stream *stream = FO_CONTAINER(step, fo_stream, handshake);
  assert(stream->state == FO_STREAM_HANDSHAKING);
  int status = fo_tls_handshake(stream->tls);
  if (status == 0 || status == UV_EAGAIN)
    watch(stream, UV_READABLE | (has_unsent_tls(stream) ? UV_WRITABLE : 0));
  if (status == 0)
    stream->state = FO_STREAM_TLS;
  if (status != UV_EAGAIN)
    set_status(&stream->sending, status);
}

static void queue_handshake(void *owner) {
  fo_stream *stream = owner;
  fo_poller_watch(stream->poller, 0);
  fo_pacer *pacer = fo_pacer_of(stream->engine);
  if (pacer)
    fo_pacer_add(pacer, FO_QUEUE_TRAFFIC, &stream->handshake);
  else
    set_status(&stream->sending, UV_ENOMEM);
}

int fo_stream_start_tls(fo_stream *stream, const fo_bytes *options, const char *name) {
  if (stream->state == FO_STREAM_CLOSED)
    return stream->sending.status = UV_EOF;
  assert(stream->state == FO_STREAM_SOCKET);
  /* Anyone on the path could have put them there, and they would pass for the server's. */
  if (fo_bytes_size(&stream->input) > 0)
    return stream->sending.status = UV_EALREADY;
  fo_poller_watch(stream->poller, 0);
  stream->sending.status = FO_PENDING;
  int status = fo_tls_session_new(stream->engine, stream->poller->descriptor, options, name,
                                  queue_handshake, stream, &stream->tls);
  if (status == 0)
    stream->state = FO_STREAM_HANDSHAKING;
  else
    stream->sending.status = status;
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
  if (stream->state == FO_STREAM_HANDSHAKING) {
    queue_handshake(stream);
    return;
  }
  if ((events & UV_READABLE) && awaited(&stream->receiving)) {
    unasked &= ~UV_READABLE;
    pull(stream);
  }
  if ((events & UV_WRITABLE) && awaited(&stream->sending)) {
    unasked &= ~UV_WRITABLE;
    push(stream);
  } else if ((events & UV_WRITABLE) && stream->tls && fo_tls_flush(stream->tls) == UV_EAGAIN) {
    unasked &= ~UV_WRITABLE;
  }
  if (unasked & UV_READABLE)
    stream->drained = false;
  if (stream->poller) /* unless an owner has just closed it */
    fo_poller_watch(stream->poller, stream->poller->events & ~unasked);
}

static void fail_opening(fo_stream *stream, int status) {
  set_status(&stream->sending, status);
  fo_stream_close(stream);
}

static void connected(void *owner, int status, fo_poller *connection) {
  fo_stream *stream = owner;
  assert(stream->state == FO_STREAM_CONNECTING);
  if (!connection) {
    fail_opening(stream, status);
    return;
  }
  fo_connector_free(&stream->connector);
  fo_bytes_free(&stream->input);
  stream->state = FO_STREAM_SOCKET;
  stream->poller = connection;
  stream->reset = status == UV_ECONNRESET;
  connection->ready = ready;
  connection->owner = stream;
  fo_poller_watch(connection, UV_READABLE);
  set_status(&stream->sending, 0);
}

int fo_stream_connect(fo_stream *stream, const fo_destination *to) {
  assert(!fo_stream_opening(stream));
  if (stream->state != FO_STREAM_CLOSED)
    return stream->sending.status = UV_EISCONN;
  int status = fo_engine_own(stream->engine, &stream->resource);
  stream->state = FO_STREAM_CONNECTING;
  if (status == 0)
    status = fo_connector_start(stream->engine, to, connected, stream, &stream->connector);
  if (status < 0)
    fo_stream_close(stream);
  return stream->sending.status = status < 0 ? status : FO_PENDING;
}

int fo_stream_open_pipe(fo_stream *stream, int descriptor) {
  assert(stream->state == FO_STREAM_CLOSED);
  int status = fo_engine_own(stream->engine, &stream->resource);
  if (status == 0)
    status = fo_poller_new(stream->engine->loop, descriptor, ready, stream, &stream->poller);
  if (status == 0) {
    stream->state = FO_STREAM_PIPE;
    return 0;
  }
  close(descriptor);
  fo_stream_disconnect(stream);
  return status;
}

static void loop_closed(fo_resource *resource) {
  fo_stream_close(FO_CONTAINER(resource, fo_stream, resource));
}

void fo_stream_init(fo_stream *stream, fo_engine *engine) {
  *stream = (fo_stream){.engine = engine};
  fo_action_init(&stream->handshake, step_handshake);
  fo_resource_init(&stream->resource, loop_closed);
}

void fo_stream_disconnect(fo_stream *stream) {
  stream->state = FO_STREAM_CLOSED;
  fo_resource_disown(&stream->resource);
  fo_connector_free(&stream->connector);
  fo_action_cancel(&stream->handshake);
  fo_tls_session_free(&stream->tls);
  fo_poller_close(&stream->poller);
}

void fo_stream_close(fo_stream *stream) {
  fo_stream_disconnect(stream);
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
  if (stream->state == FO_STREAM_CONNECTING)
    fo_connector_check(stream->connector);
  else if (operation == &stream->receiving)
    catch_up(stream);
  else if (stream->state != FO_STREAM_HANDSHAKING)
    push(stream);
  if (operation->status != FO_PENDING)
    return;
  if (fo_stream_opening(stream))
    fail_opening(stream, UV_ETIMEDOUT);
  else
    set_status(operation, UV_ETIMEDOUT);
}

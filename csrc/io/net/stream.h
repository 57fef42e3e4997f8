/* A stream of bytes below Lua: a client socket with or without TLS, or one end of a pipe. One
 * operation can go on in each direction, and a connect or a handshake takes both. The stream lives
 * in its owner's memory, which fo_stream_close makes safe to free. */
#ifndef FO_STREAM_H
#define FO_STREAM_H

#include "base/buffer.h"
#include "io/net/connect.h"
#include "io/net/tls.h"
#include "io/pacer.h"
#include "sched/sched.h"

/* The status of an operation that must wait. Others are 0 or a libuv error: UV_EOF for a closed
 * stream or peer, UV_E2BIG past FO_LINE_LIMIT and UV_EFBIG past FO_ENDLESS_LIMIT. */
enum { FO_PENDING = 1 };

typedef enum fo_stream_state {
  FO_STREAM_CLOSED,
  FO_STREAM_CONNECTING, /* has `connector` */
  FO_STREAM_SOCKET,     /* has `poller`, like those below */
  FO_STREAM_PIPE,
  FO_STREAM_HANDSHAKING, /* has `tls` too, like the next */
  FO_STREAM_TLS
} fo_stream_state;

typedef enum fo_pattern {
  FO_PATTERN_LINE,
  FO_PATTERN_COUNT,
  FO_PATTERN_ALL,
  FO_PATTERN_MORE /* any bytes beyond those in `input`; it always waits for the loop */
} fo_pattern;

typedef struct fo_operation {
  int status;
  /* Set by the owner while it waits; a pending operation goes on only then. */
  void (*done)(void *owner);
  void *owner;
} fo_operation;

typedef struct fo_stream {
  fo_engine *engine;
  fo_resource resource;
  fo_stream_state state;
  fo_connector *connector;
  fo_poller *poller;
  fo_tls_session *tls;
  fo_action handshake;
  fo_operation receiving, sending; /* a connect or a handshake uses `sending` */

  fo_bytes input;
  bool drained; /* the last read emptied the kernel's buffer */
  bool reset;   /* the kernel tells of a reset only once, and then it looks like an end */
  fo_pattern pattern;
  size_t count;
  fo_line answer; /* the part of `input` that a successful receive asked for */

  const char *output; /* the caller keeps it alive */
  size_t unsent;
} fo_stream;

void fo_stream_init(fo_stream *stream, fo_engine *engine);

/* Takes the descriptor, even if it returns a libuv error. A write to a pipe that has no reader
 * raises SIGPIPE, which the owner must rule out. */
int fo_stream_open_pipe(fo_stream *stream, int descriptor);

/* Each starts an operation and returns its status. */
int fo_stream_connect(fo_stream *stream, const fo_destination *to);
int fo_stream_receive(fo_stream *stream, fo_pattern pattern, size_t count);
int fo_stream_send(fo_stream *stream, const char *bytes, size_t size);

/* Starts the handshake on a plain socket; see fo_tls_session_new. The owner closes the stream if
 * it fails. UV_EALREADY means that the peer has sent plain bytes that nobody has read. */
int fo_stream_start_tls(fo_stream *stream, const fo_bytes *options, const char *name);

static inline bool fo_stream_opening(const fo_stream *stream) {
  return stream->state == FO_STREAM_CONNECTING || stream->state == FO_STREAM_HANDSHAKING;
}

/* Takes SHUT_RD, SHUT_WR or SHUT_RDWR. Returns 0 or a libuv error. */
int fo_stream_shutdown(fo_stream *stream, int direction);

/* Ends a pending operation with UV_ETIMEDOUT, unless one last try finishes it. */
void fo_stream_expire(fo_stream *stream, fo_operation *operation);

/* Whether the peer has sent bytes that no receive has taken. */
bool fo_stream_has_unread(const fo_stream *stream);

/* Adds what the kernel holds at this moment to `input`, and tells nobody. */
void fo_stream_drain(fo_stream *stream);

/* Closes the descriptor, and leaves `input` and the operations as they are. */
void fo_stream_disconnect(fo_stream *stream);

/* Ends its operations with UV_EOF. Harmless when repeated; the stream can connect again. */
void fo_stream_close(fo_stream *stream);

#endif

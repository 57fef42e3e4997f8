/* A channel: a client socket and its operations, below Lua. One operation can go on in each
 * direction, and a connect takes both. The socket lives in its owner's memory, which
 * fo_channel_close makes safe to free. */
#ifndef FO_CHANNEL_H
#define FO_CHANNEL_H

#include "base/buffer.h"
#include "io/net/connect.h"
#include "io/tenant.h"
#include "sched/clock.h"

/* The status of an operation that must wait. Others are 0 or a libuv error: UV_EOF for a closed
 * socket or peer, UV_E2BIG past FO_LINE_LIMIT and UV_EFBIG past FO_ENDLESS_LIMIT. */
enum { FO_PENDING = 1 };

typedef enum fo_pattern { FO_PATTERN_LINE, FO_PATTERN_COUNT, FO_PATTERN_ALL } fo_pattern;

typedef struct fo_operation {
  struct fo_channel *channel;
  fo_task *task; /* from fo_operation_await to fo_operation_end */
  fo_timer deadline;
  int status;
} fo_operation;

typedef struct fo_channel {
  fo_engine *engine;
  fo_tenant tenant;
  fo_dial *dial;
  fo_poller *connection;
  fo_operation receiving, sending; /* a connect uses `sending` */

  fo_bytes input;
  bool drained; /* the last read emptied the kernel's buffer */
  fo_pattern pattern;
  size_t count;
  fo_line answer; /* the part of `input` that a successful receive asked for */

  const char *output; /* the caller keeps it alive */
  size_t unsent;
} fo_channel;

void fo_channel_init(fo_channel *channel, fo_engine *engine);

/* Each starts an operation and returns its status. */
int fo_channel_connect(fo_channel *channel, const char *host, int port);
int fo_channel_receive(fo_channel *channel, fo_pattern pattern, size_t count);
int fo_channel_send(fo_channel *channel, const char *bytes, size_t size);

/* Ends a pending operation with UV_ETIMEDOUT, unless one last try finishes it. */
void fo_operation_expire(fo_operation *operation);

/* Completes the wait of `task` when the operation has ended, or `timeout` has passed. */
void fo_operation_await(fo_operation *operation, fo_task *task, fo_time timeout);
void fo_operation_end(fo_operation *operation);

/* Ends its operations with UV_EOF. Harmless when repeated; the socket can connect again. */
void fo_channel_close(fo_channel *channel);

#endif

/* Binds sockets to Lua and to tasks. The userdata holds the socket and the subjects of its waits,
 * and is anchored while one of them is in use. */
#include "io/net/tcp.h"

#include <stdio.h>
#include <sys/socket.h>

#include "bind/ref.h"
#include "io/net/sockopt.h"
#include "io/net/stream.h"
#include "io/text.h"
#include "sched/sched.h"

/* After this many calls in a row that did not have to wait, one does: a peer that is always ready
 * must not keep other tasks and deadlines from their turn. */
enum { MOST_WITHOUT_WAITING = 256 };

typedef struct tcp tcp;

/* A call in one direction. */
typedef struct transfer {
  tcp *owner;
  fo_operation *operation;
  fo_task *task;
  fo_timer deadline;
  int (*results)(lua_State *L, tcp *self);
  fo_ref anchor, text; /* the userdata, and the data being sent or the prefix */
  bool collected;
} transfer;

struct tcp {
  fo_stream stream;
  transfer in, out;
  fo_sockopts options;
  fo_time block_timeout, total_timeout;
  lua_Integer last_index; /* of the data being sent */
  int unwaited;
  bool finalized;
  char peer[80];
};

static const fo_class tcp_class;

static tcp *check_tcp(lua_State *L, const char *call) {
  fo_engine *engine = fo_engine_of(L);
  tcp *self = fo_check_object(L, 1, &tcp_class, call, "self");
  fo_loop_check_fork(engine);
  return self;
}

/* LuaSocket's words, which drivers compare against. */
static const char *reason(int status) {
  switch (status) {
  case UV_EOF:
  case UV_EPIPE:
  case UV_ECONNRESET:
  case UV_ECONNABORTED:
  case UV_ENOTCONN:
    return "closed";
  case UV_ETIMEDOUT:
    return "timeout";
  case UV_EISCONN:
    return "already connected";
  case UV_EAI_NONAME:
    return "host not found";
  case UV_EAI_AGAIN:
    return "temporary failure in name resolution";
  case UV_E2BIG:
    return "line is longer than the limit of " FO_LINE_LIMIT_TEXT;
  case UV_EFBIG:
    return "data has no end within the limit of " FO_ENDLESS_LIMIT_TEXT;
  default:
    return uv_strerror(status);
  }
}

static int return_status(lua_State *L, int status) {
  if (status == 0) {
    lua_pushinteger(L, 1);
    return 1;
  }
  lua_pushnil(L);
  lua_pushstring(L, reason(status));
  return 2;
}

/* Waiting. A `results` function finds the call's text, or nil, at the top of the stack. */

static int transfer_collect(lua_State *L, void *subject) {
  transfer *call = subject;
  fo_ref_push(L, call->text);
  int text = lua_gettop(L);
  int count = call->results(L, call->owner);
  if (lua_gettop(L) - count == text)
    lua_remove(L, text);
  call->collected = true;
  return count;
}

/* After an interrupted call nobody knows where the conversation stands, so the socket closes. */
static void transfer_release(void *subject) {
  transfer *call = subject;
  fo_stream *stream = &call->owner->stream;
  call->operation->done = NULL;
  fo_timer_stop(stream->engine, &call->deadline);
  if (!call->collected)
    fo_stream_close(stream);
  fo_ref_drop(stream->engine, &call->text);
  fo_ref_drop(stream->engine, &call->anchor);
}

static void transfer_describe(void *subject, char *text, size_t size) {
  snprintf(text, size, "a socket to %s", ((transfer *)subject)->owner->peer);
}

static const fo_wait_kind transfer_kind = {.name = "a socket",
                                           .io = true,
                                           .collect = transfer_collect,
                                           .release = transfer_release,
                                           .describe = transfer_describe};

static void transfer_done(void *subject) {
  fo_wait_complete(((transfer *)subject)->task);
}

static void deadline_passed(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  transfer *call = FO_CONTAINER(timer, transfer, deadline);
  fo_stream_expire(&call->owner->stream, call->operation);
}

static void check_free(lua_State *L, const transfer *call, const char *name) {
  const tcp *self = call->owner;
  bool connecting = self->stream.state == FO_STREAM_CONNECTING;
  if (call->operation->done || connecting)
    fo_misuse(L, "%s: the socket is busy: another task is %s it", name,
              connecting          ? "connecting"
              : call == &self->in ? "reading from"
                                  : "writing to");
}

static fo_task *transfer_prepare(lua_State *L, transfer *call, const char *name) {
  fo_stream *stream = &call->owner->stream;
  /* The reply to what this task sent before it was cancelled must not reach the next user. */
  if (fo_wait_cancelled(L, stream->engine))
    fo_stream_close(stream);
  fo_task *task = fo_wait_prepare(L, stream->engine, name);
  check_free(L, call, name);
  return task;
}

/* Returns the results of the operation that has just started, now or after a wait. */
static int transfer_finish(lua_State *L, fo_task *task, transfer *call,
                           int (*results)(lua_State *L, tcp *self)) {
  tcp *self = call->owner;
  fo_engine *engine = self->stream.engine;
  fo_time timeout =
      self->block_timeout < self->total_timeout ? self->block_timeout : self->total_timeout;
  if (timeout == 0)
    fo_stream_expire(&self->stream, call->operation);
  if (call->operation->status != FO_PENDING && ++self->unwaited < MOST_WITHOUT_WAITING)
    return results(L, self);
  self->unwaited = 0;
  call->results = results;
  call->collected = false;
  call->anchor = fo_ref_take(L, engine, 1);
  call->text = fo_ref_take(L, engine, lua_gettop(L));
  call->task = task;
  call->operation->done = transfer_done;
  call->operation->owner = call;
  if (call->operation->status != FO_PENDING)
    fo_wait_complete(task);
  else if (timeout != FO_NEVER)
    fo_timer_start(engine, &call->deadline, fo_after(fo_now(engine), timeout), deadline_passed);
  return fo_wait_park(L, task, &transfer_kind, call);
}

/* connect */

static int connect_results(lua_State *L, tcp *self) {
  int status = self->stream.sending.status;
  if (status == 0 && self->stream.poller)
    fo_sockopts_apply(&self->options, self->stream.poller->descriptor);
  return return_status(L, status);
}

static int check_port(lua_State *L, int index) {
  lua_Number port = lua_tonumber(L, index);
  if (!(port >= 1 && port <= UINT16_MAX) || port != (int)port)
    fo_expected(L, index, "socket:connect", "the port", "a whole number from 1 to 65535");
  return (int)port;
}

static int tcp_connect(lua_State *L) {
  tcp *self = check_tcp(L, "socket:connect");
  size_t length;
  const char *host = fo_check_string(L, 2, &length, "socket:connect", "the host");
  int port = check_port(L, 3);
  fo_task *task = transfer_prepare(L, &self->out, "socket:connect");
  check_free(L, &self->in, "socket:connect");
  if (self->finalized)
    return return_status(L, UV_EOF);
  if (length == 0 || !fo_is_c_string(host, length))
    return return_status(L, UV_EAI_NONAME);
  if (fo_stream_connect(&self->stream, host, port) == FO_PENDING)
    snprintf(self->peer, sizeof self->peer, "%.64s port %d", host, port);
  return transfer_finish(L, task, &self->out, connect_results);
}

/* send */

static int send_results(lua_State *L, tcp *self) {
  int status = self->stream.sending.status;
  lua_Integer reached = self->last_index - (lua_Integer)self->stream.unsent;
  int count = status < 0 ? return_status(L, status) : 0;
  lua_pushinteger(L, reached);
  return count + 1;
}

/* A position as string.sub takes it, held between 0 and one past the end. */
static lua_Integer check_position(lua_State *L, int index, lua_Number absent, size_t size) {
  lua_Number position = lua_isnoneornil(L, index) ? absent : lua_tonumber(L, index);
  if (position != position || !(lua_isnoneornil(L, index) || lua_isnumber(L, index)))
    fo_expected(L, index, "socket:send", "a position", "a number");
  lua_Number past = (lua_Number)size + 1;
  if (position < 0)
    position += past;
  return (lua_Integer)(position < 0 ? 0 : position > past ? past : position);
}

static int tcp_send(lua_State *L) {
  tcp *self = check_tcp(L, "socket:send");
  size_t size;
  const char *data = fo_check_string(L, 2, &size, "socket:send", "the data");
  lua_Integer first = check_position(L, 3, 1, size), last = check_position(L, 4, -1, size);
  lua_Integer skipped = first > 0 ? first - 1 : 0;
  last = last > (lua_Integer)size ? (lua_Integer)size : last < skipped ? skipped : last;
  lua_settop(L, 2);
  fo_task *task = transfer_prepare(L, &self->out, "socket:send");
  self->last_index = last;
  fo_stream_send(&self->stream, data + skipped, (size_t)(last - skipped));
  return transfer_finish(L, task, &self->out, send_results);
}

/* receive */

/* LuaSocket drops every CR of a line, not only the last. Returns the length that is left. */
static size_t drop_returns(fo_bytes *input, size_t length) {
  if (!memchr(fo_bytes_first(input), '\r', length))
    return length;
  char *text = input->memory + input->start;
  size_t kept = 0;
  for (size_t at = 0; at < length; at++)
    if (text[at] != '\r')
      text[kept++] = text[at];
  return kept;
}

static int receive_results(lua_State *L, tcp *self) {
  fo_stream *stream = &self->stream;
  int status = stream->receiving.status;
  if (status == UV_E2BIG || status == UV_EFBIG || status == UV_ENOMEM)
    fo_stream_close(stream);
  size_t held = fo_bytes_size(&stream->input);
  fo_line part = status == 0 ? stream->answer : (fo_line){held, held};
  if (stream->pattern == FO_PATTERN_LINE)
    part.length = drop_returns(&stream->input, part.length);
  bool prefixed = !lua_isnil(L, -1);
  fo_push_bytes(L, &stream->input, part.length);
  fo_bytes_consume(&stream->input, part.span);
  if (prefixed)
    lua_concat(L, 2);
  if (status == 0)
    return 1;
  return_status(L, status);
  lua_pushvalue(L, -3);
  lua_remove(L, -4);
  return 3;
}

static fo_pattern check_pattern(lua_State *L, int index, size_t *count) {
  if (lua_isnil(L, index))
    return FO_PATTERN_LINE;
  if (lua_type(L, index) == LUA_TSTRING) {
    const char *name = lua_tostring(L, index);
    name += name[0] == '*';
    if (name[0] == 'l' || name[0] == 'a')
      return name[0] == 'l' ? FO_PATTERN_LINE : FO_PATTERN_ALL;
  }
  lua_Number number = lua_tonumber(L, index);
  if (!lua_isnumber(L, index) || !(number >= 0))
    fo_expected(L, index, "socket:receive", "the pattern", "\"*l\", \"*a\" or a count of bytes");
  *count = number < (lua_Number)(SIZE_MAX / 2) ? (size_t)number : SIZE_MAX / 2;
  return FO_PATTERN_COUNT;
}

static int tcp_receive(lua_State *L) {
  tcp *self = check_tcp(L, "socket:receive");
  lua_settop(L, 3);
  size_t count = 0, prefix = 0;
  fo_pattern pattern = check_pattern(L, 2, &count);
  if (!lua_isnil(L, 3))
    fo_check_string(L, 3, &prefix, "socket:receive", "the prefix");
  fo_task *task = transfer_prepare(L, &self->in, "socket:receive");
  fo_stream_receive(&self->stream, pattern, count > prefix ? count - prefix : 0);
  return transfer_finish(L, task, &self->in, receive_results);
}

/* The calls that never wait */

static int tcp_settimeout(lua_State *L) {
  tcp *self = check_tcp(L, "socket:settimeout");
  bool none = lua_isnoneornil(L, 2) || lua_tonumber(L, 2) < 0;
  fo_time timeout = none ? FO_NEVER : fo_check_duration(L, 2, "socket:settimeout", "the timeout");
  const char *mode = lua_isnoneornil(L, 3) ? "b" : lua_tostring(L, 3);
  if (!mode || (mode[0] != 'b' && mode[0] != 't'))
    fo_expected(L, 3, "socket:settimeout", "the mode", "\"b\" or \"t\"");
  *(mode[0] == 'b' ? &self->block_timeout : &self->total_timeout) = timeout;
  return return_status(L, 0);
}

static int tcp_setoption(lua_State *L) {
  tcp *self = check_tcp(L, "socket:setoption");
  fo_sockopts_check(L, 2, &self->options);
  const fo_poller *connection = self->stream.poller;
  return return_status(L,
                       connection ? fo_sockopts_apply(&self->options, connection->descriptor) : 0);
}

static int tcp_shutdown(lua_State *L) {
  static const char *const directions[] = {
      [SHUT_RD] = "receive", [SHUT_WR] = "send", [SHUT_RDWR] = "both", NULL};
  tcp *self = check_tcp(L, "socket:shutdown");
  int direction = luaL_checkoption(L, 2, "both", directions);
  const fo_poller *connection = self->stream.poller;
  return return_status(L,
                       connection && shutdown(connection->descriptor, direction) == 0 ? 0 : UV_EOF);
}

static void close_from_lua(fo_stream *stream) {
  fo_loop_check_fork(stream->engine);
  bool open = stream->state != FO_STREAM_CLOSED;
  fo_stream_close(stream);
  if (open)
    fo_loop_nudge(stream->engine);
}

static int tcp_close(lua_State *L) {
  tcp *self = fo_check_object(L, 1, &tcp_class, "socket:close", "self");
  close_from_lua(&self->stream);
  return return_status(L, 0);
}

static int tcp_finalize(lua_State *L) {
  tcp *self = fo_object_test(L, 1, &tcp_class);
  if (self) {
    self->finalized = true;
    close_from_lua(&self->stream);
  }
  return 0;
}

static int tcp_new(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  if (!lua_isnoneornil(L, 1))
    fo_misuse(L, "fanout.tcp: it takes no arguments; call socket:connect(host, port) next");
  tcp *self = fo_object_new(L, &tcp_class, sizeof *self);
  fo_stream_init(&self->stream, engine);
  fo_sockopts_init(&self->options);
  self->in = (transfer){.owner = self, .operation = &self->stream.receiving};
  self->out = (transfer){.owner = self, .operation = &self->stream.sending};
  self->block_timeout = self->total_timeout = FO_NEVER;
  return 1;
}

static const fo_function methods[] = {
    {"connect", tcp_connect, true},      {"send", tcp_send, true},
    {"receive", tcp_receive, true},      {"settimeout", tcp_settimeout, false},
    {"setoption", tcp_setoption, false}, {"shutdown", tcp_shutdown, false},
    {"close", tcp_close, false},         {0}};

static const fo_function metamethods[] = {
    {"__gc", tcp_finalize, false}, {"__close", tcp_close, false}, {0}};

static const fo_class tcp_class = {"fanout.socket", methods, metamethods};

void fo_tcp_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"tcp", tcp_new, false}, {0}};
  fo_class_define(L, engine, &tcp_class);
  fo_bind(L, engine, functions);
}

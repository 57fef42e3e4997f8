/* Binds sockets to Lua and to tasks. The userdata holds the socket and the subjects of its waits,
 * and is anchored while one of them is in use. */
#include "io/net/tcp.h"

#include <stdio.h>
#include <sys/socket.h>

#include "bind/ref.h"
#include "io/net/linger.h"
#include "io/net/tcp_state.h"
#include "io/text.h"
#include "sched/sched.h"
#include "tls/options.h"

/* After this many calls in a row that did not have to wait, one does: a peer that is always ready
 * must not keep other tasks and deadlines from their turn. */
enum { MOST_WITHOUT_WAITING = 256 };

static const fo_class tcp_class;

fo_tcp *fo_tcp_check(lua_State *L, const char *call) {
  fo_engine *engine = fo_engine_of(L);
  fo_tcp *self = fo_check_object(L, 1, &tcp_class, call, "self");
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
  case UV_EALREADY:
    return "the peer sent bytes before the TLS handshake that were not read";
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

int fo_tcp_return(lua_State *L, int status) {
  if (status == 0) {
    lua_pushinteger(L, 1);
    return 1;
  }
  lua_pushnil(L);
  lua_pushstring(L, reason(status));
  return 2;
}

/* The same, with the reason that TLS gave. `close` closes the socket before any Lua can run. */
static int return_failure(lua_State *L, fo_tcp *self, int status, bool close) {
  char text[400];
  bool from_tls = status == UV_EPROTO && self->stream.tls;
  snprintf(text, sizeof text, "%s",
           from_tls ? fo_tls_session_problem(self->stream.tls) : reason(status));
  if (close)
    fo_stream_close(&self->stream);
  lua_pushnil(L);
  lua_pushstring(L, text);
  return 2;
}

/* Waiting. A `results` function finds the call's text, or nil, at the top of the stack. */

static int call_collect(lua_State *L, void *subject) {
  fo_tcp_call *call = subject;
  fo_ref_push(L, call->text);
  int text = lua_gettop(L);
  int count = call->results(L, call->owner);
  if (lua_gettop(L) - count == text)
    lua_remove(L, text);
  call->results = NULL;
  return count;
}

/* After an interrupted call nobody knows where the conversation stands, so the socket closes. */
static void call_release(void *subject) {
  fo_tcp_call *call = subject;
  fo_stream *stream = &call->owner->stream;
  call->operation->done = NULL;
  fo_timer_stop(stream->engine, &call->deadline);
  if (call->results)
    fo_stream_close(stream);
  fo_ref_drop(stream->engine, &call->text);
  fo_ref_drop(stream->engine, &call->anchor);
}

static void call_describe(void *subject, char *text, size_t size) {
  const fo_tcp *self = ((fo_tcp_call *)subject)->owner;
  snprintf(text, size, "a socket to %.64s port %d", self->host, self->port);
}

static const fo_wait_kind call_kind = {.name = "a socket",
                                       .io = true,
                                       .collect = call_collect,
                                       .release = call_release,
                                       .describe = call_describe};

static void call_done(void *subject) {
  fo_wait_complete(((fo_tcp_call *)subject)->task);
}

static void deadline_passed(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_tcp_call *call = FO_CONTAINER(timer, fo_tcp_call, deadline);
  fo_stream_expire(&call->owner->stream, call->operation);
}

static void check_free(lua_State *L, const fo_tcp_call *call, const char *name) {
  const fo_tcp *self = call->owner;
  bool connecting = fo_stream_opening(&self->stream);
  if (call->operation->done || connecting)
    fo_misuse(L, "%s: the socket is busy: another task is %s it", name,
              connecting          ? "connecting"
              : call == &self->in ? "reading from"
                                  : "writing to");
}

static fo_task *call_prepare(lua_State *L, fo_tcp_call *call, const char *name) {
  fo_stream *stream = &call->owner->stream;
  /* The reply to what this task sent before it was cancelled must not reach the next user. */
  if (fo_wait_cancelled(L, stream->engine))
    fo_stream_close(stream);
  fo_task *task = fo_wait_prepare(L, stream->engine, name);
  check_free(L, call, name);
  return task;
}

/* Returns the results of the operation that has just started, now or after a wait. */
static int call_finish(lua_State *L, fo_task *task, fo_tcp_call *call,
                       int (*results)(lua_State *L, fo_tcp *self)) {
  fo_tcp *self = call->owner;
  fo_engine *engine = self->stream.engine;
  fo_time timeout =
      self->block_timeout < self->total_timeout ? self->block_timeout : self->total_timeout;
  if (timeout == 0)
    fo_stream_expire(&self->stream, call->operation);
  if (call->operation->status != FO_PENDING && ++self->unwaited < MOST_WITHOUT_WAITING)
    return results(L, self);
  self->unwaited = 0;
  call->results = results;
  call->anchor = fo_ref_take(L, engine, 1);
  call->text = fo_ref_take(L, engine, lua_gettop(L));
  call->task = task;
  call->operation->done = call_done;
  call->operation->owner = call;
  if (call->operation->status != FO_PENDING)
    fo_wait_complete(task);
  else if (timeout != FO_NEVER)
    fo_timer_start(engine, &call->deadline, fo_after(fo_now(engine), timeout), deadline_passed);
  return fo_wait_park(L, task, &call_kind, call);
}

/* connect */

static int connect_results(lua_State *L, fo_tcp *self) {
  int status = self->stream.sending.status;
  if (status == 0 && self->stream.poller && self->options.changed)
    fo_sockopts_apply(&self->options, self->stream.poller->descriptor);
  return fo_tcp_return(L, status);
}

int fo_tcp_check_port(lua_State *L, int index, int least, const char *call) {
  lua_Number port = lua_tonumber(L, index);
  if (!lua_isnumber(L, index) || !(port >= least && port <= UINT16_MAX) || port != (int)port)
    fo_expected(L, index, call, "the port",
                least ? "a whole number from 1 to 65535" : "a whole number up to 65535");
  return (int)port;
}

static bool is_host(const char *text, size_t length) {
  return length > 0 && length < FO_HOST_SIZE && fo_is_c_string(text, length);
}

static int tcp_connect(lua_State *L) {
  fo_tcp *self = fo_tcp_check(L, "socket:connect");
  size_t length;
  const char *host = fo_check_string(L, 2, &length, "socket:connect", "the host");
  int port = fo_tcp_check_port(L, 3, 1, "socket:connect");
  fo_task *task = call_prepare(L, &self->out, "socket:connect");
  check_free(L, &self->in, "socket:connect");
  if (self->finalized)
    return fo_tcp_return(L, UV_EOF);
  if (!is_host(host, length))
    return fo_tcp_return(L, UV_EAI_NONAME);
  fo_destination to = {host, port, fo_sockopts_prepare, &self->options};
  if (fo_stream_connect(&self->stream, &to) == FO_PENDING) {
    memcpy(self->host, host, length + 1);
    self->port = port;
    fo_reply_reset(&self->reply);
  }
  return call_finish(L, task, &self->out, connect_results);
}

/* starttls */

/* A caller that overlooked the failure must not go on in the clear, so the socket closes. */
static int starttls_results(lua_State *L, fo_tcp *self) {
  int status = self->stream.sending.status;
  return status < 0 ? return_failure(L, self, status, true) : fo_tcp_return(L, 0);
}

static const char *check_server_name(lua_State *L, int index, const fo_tcp *self) {
  if (!lua_toboolean(L, index))
    return lua_isnil(L, index) ? self->host : NULL;
  size_t length = 0;
  const char *name = lua_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &length) : "";
  if (!is_host(name, length))
    fo_expected(L, index, "socket:starttls", "server_name", "a host's name or address, or false");
  return name;
}

static int tcp_starttls(lua_State *L) {
  fo_tcp *self = fo_tcp_check(L, "socket:starttls");
  lua_settop(L, 2);
  int first = fo_tls_check_options(L, 2, "socket:starttls", "server_name");
  const char *name = check_server_name(L, first + FO_TLS_OPTION_COUNT, self);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  fo_task *task = call_prepare(L, &self->out, "socket:starttls");
  check_free(L, &self->in, "socket:starttls");
  if (self->stream.tls)
    fo_misuse(L, "socket:starttls: the socket uses TLS already");
  fo_bytes options = {0};
  if (fo_tls_pack_options(L, first, &options))
    fo_stream_start_tls(&self->stream, &options, name);
  else
    self->stream.sending.status = UV_ENOMEM;
  fo_bytes_free(&options);
  return call_finish(L, task, &self->out, starttls_results);
}

/* send */

static int send_results(lua_State *L, fo_tcp *self) {
  int status = self->stream.sending.status;
  lua_Integer reached = self->last_index - (lua_Integer)self->stream.unsent;
  self->sent += reached - self->first_index + 1;
  int count = status < 0 ? return_failure(L, self, status, false) : 0;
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
  fo_tcp *self = fo_tcp_check(L, "socket:send");
  size_t size;
  const char *data = fo_check_string(L, 2, &size, "socket:send", "the data");
  lua_Integer first = check_position(L, 3, 1, size), last = check_position(L, 4, -1, size);
  lua_Integer skipped = first > 0 ? first - 1 : 0;
  last = last > (lua_Integer)size ? (lua_Integer)size : last < skipped ? skipped : last;
  lua_settop(L, 2);
  fo_task *task = call_prepare(L, &self->out, "socket:send");
  if (!self->finalized && !fo_reply_send(&self->reply, task, &self->stream))
    return fo_raise_no_memory(L);
  self->first_index = skipped + 1;
  self->last_index = last;
  fo_stream_send(&self->stream, data + skipped, (size_t)(last - skipped));
  return call_finish(L, task, &self->out, send_results);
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

static int receive_results(lua_State *L, fo_tcp *self) {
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
  self->received += (lua_Integer)part.span;
  if (prefixed)
    lua_concat(L, 2);
  if (status == 0)
    return 1;
  return_failure(L, self, status, false);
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
  fo_tcp *self = fo_tcp_check(L, "socket:receive");
  lua_settop(L, 3);
  size_t count = 0, prefix = 0;
  fo_pattern pattern = check_pattern(L, 2, &count);
  if (!lua_isnil(L, 3))
    fo_check_string(L, 3, &prefix, "socket:receive", "the prefix");
  fo_task *task = call_prepare(L, &self->in, "socket:receive");
  if (!fo_reply_receive(&self->reply))
    fo_stream_close(&self->stream);
  fo_stream_receive(&self->stream, pattern, count > prefix ? count - prefix : 0);
  return call_finish(L, task, &self->in, receive_results);
}

/* Closing */

static int tcp_shutdown(lua_State *L) {
  static const char *const directions[] = {
      [SHUT_RD] = "receive", [SHUT_WR] = "send", [SHUT_RDWR] = "both", NULL};
  fo_tcp *self = fo_tcp_check(L, "socket:shutdown");
  int status = fo_stream_shutdown(&self->stream, luaL_checkoption(L, 2, "both", directions));
  fo_loop_nudge(self->stream.engine);
  return fo_tcp_return(L, status);
}

static void close_from_lua(fo_stream *stream) {
  fo_loop_check_fork(stream->engine);
  bool open = stream->state != FO_STREAM_CLOSED;
  /* A message that is cut short must not look complete to the peer. */
  if (stream->state == FO_STREAM_TLS && stream->unsent == 0)
    fo_linger(stream->engine, &stream->tls, &stream->poller);
  fo_stream_close(stream);
  if (open)
    fo_loop_nudge(stream->engine);
}

static int tcp_close(lua_State *L) {
  fo_tcp *self = fo_check_object(L, 1, &tcp_class, "socket:close", "self");
  close_from_lua(&self->stream);
  return fo_tcp_return(L, 0);
}

static int tcp_finalize(lua_State *L) {
  fo_tcp *self = fo_object_test(L, 1, &tcp_class);
  if (self) {
    self->finalized = true;
    fo_reply_reset(&self->reply);
    close_from_lua(&self->stream);
  }
  return 0;
}

static int tcp_new(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  if (!lua_isnoneornil(L, 1))
    fo_misuse(L, "fanout.tcp: it takes no arguments; call socket:connect(host, port) next");
  fo_tcp *self = fo_object_new(L, &tcp_class, sizeof *self);
  fo_stream_init(&self->stream, engine);
  fo_list_init(&self->reply.link);
  fo_sockopts_init(&self->options);
  self->in = (fo_tcp_call){.owner = self, .operation = &self->stream.receiving};
  self->out = (fo_tcp_call){.owner = self, .operation = &self->stream.sending};
  self->block_timeout = self->total_timeout = FO_NEVER;
  self->made_at = fo_now(engine);
  return 1;
}

/* LuaSocket's `gettime`, for its adapter. */
static int time_of_day(lua_State *L) {
  uv_timeval64_t time;
  uv_gettimeofday(&time);
  lua_pushnumber(L, (double)time.tv_sec + time.tv_usec / 1e6);
  return 1;
}

static const fo_function methods[] = {{"connect", tcp_connect, true},
                                      {"setpeername", tcp_connect, true},
                                      {"starttls", tcp_starttls, true},
                                      {"send", tcp_send, true},
                                      {"receive", tcp_receive, true},
                                      {"shutdown", tcp_shutdown, false},
                                      {"close", tcp_close, false},
                                      {"setsockname", fo_tcp_bind, false},
                                      {"bind", fo_tcp_bind, false},
                                      {"dirty", fo_tcp_dirty, false},
                                      {"getfamily", fo_tcp_getfamily, false},
                                      {"getfd", fo_tcp_getfd, false},
                                      {"getoption", fo_tcp_getoption, false},
                                      {"getpeername", fo_tcp_getpeername, false},
                                      {"getsockname", fo_tcp_getsockname, false},
                                      {"getstats", fo_tcp_getstats, false},
                                      {"gettimeout", fo_tcp_gettimeout, false},
                                      {"peer_certificate", fo_tcp_peer_certificate, false},
                                      {"setoption", fo_tcp_setoption, false},
                                      {"setstats", fo_tcp_setstats, false},
                                      {"settimeout", fo_tcp_settimeout, false},
                                      {0}};

static const fo_function metamethods[] = {
    {"__gc", tcp_finalize, false}, {"__close", tcp_close, false}, {0}};

static const fo_class tcp_class = {"fanout.socket", methods, metamethods};

void fo_tcp_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"tcp", tcp_new, false}, {"time_of_day", time_of_day, false}, {0}};
  fo_class_define(L, engine, &tcp_class);
  fo_bind(L, engine, functions);
}

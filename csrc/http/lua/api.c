/* What lua/fanout/http calls. `fetch` is a whole call in one wait. A call that needs Lua on the way
 * (a stream, an upload, a callback or a transport that yields) is opened as a handle instead. */
#include "http/lua/api.h"

#include "http/lua/mock.h"
#include "http/lua/options.h"
#include "http/lua/results.h"
#include "http/lua/slice.h"
#include "http/lua/url.h"

/* LuaJIT maps fresh pages for each string of 128 KiB or more. */
enum { LARGEST_CHUNK = 64 << 10 };

static const fo_class handle_class;

static fo_call *call_of(void *waiter) {
  return ((fo_call_waiter *)waiter)->call;
}

static int return_closed(lua_State *L, fo_engine *engine) {
  fo_error_push(L, engine, "aborted", "the response was closed before its end");
  return fo_return_failure(L);
}

static int collect_failure(lua_State *L, void *waiter) {
  const fo_call *call = call_of(waiter);
  if (call->state == FO_CALL_CLOSED)
    return return_closed(L, call->exchange.engine);
  fo_push_call_error(L, call);
  return fo_return_failure(L);
}

/* Returns the response, a failure, or false if the transport yields. A stream that broke after its
 * head still opens: its reads tell the rest. */
static int collect_response(lua_State *L, void *waiter) {
  fo_call *call = call_of(waiter);
  fo_exchange *exchange = &call->exchange;
  if (exchange->transfer.yields) {
    lua_pushboolean(L, false);
    return 1;
  }
  if (call->state == FO_CALL_CLOSED || exchange->verdict != FO_VERDICT_ACCEPT ||
      (exchange->state == FO_EXCHANGE_FAILED && !exchange->window))
    return collect_failure(L, waiter);
  fo_push_response(L, call);
  if (exchange->window && call->state == FO_CALL_PENDING) {
    call->state = FO_CALL_STREAMING;
    exchange->window = FO_STREAM_WINDOW;
  }
  return 1;
}

/* Returns a chunk or a failure; at the end `nil, nil`, and the trailers if they were asked for. */
static int collect_chunk(lua_State *L, void *waiter) {
  fo_call *call = call_of(waiter);
  fo_exchange *exchange = &call->exchange;
  fo_slice chunk = fo_slice_in(&exchange->body.bytes);
  if (call->state == FO_CALL_CLOSED || (!chunk.size && exchange->state == FO_EXCHANGE_FAILED))
    return collect_failure(L, waiter);
  if (!chunk.size) {
    lua_settop(L, lua_gettop(L) + 2);
    if (call->raw_headers)
      fo_push_raw_fields(L, &exchange->trailers, false);
    return 2 + call->raw_headers;
  }
  chunk.size = chunk.size < LARGEST_CHUNK ? chunk.size : LARGEST_CHUNK;
  fo_push_slice(L, chunk);
  fo_bytes_consume(&exchange->body.bytes, chunk.size);
  if (call->state != FO_CALL_CLOSED)
    fo_exchange_resume(exchange);
  fo_loop_nudge(exchange->engine);
  return 1;
}

/* Returns the number of a source that wants a piece, and whether that is its first again; or false
 * if none does any more. */
static int collect_hunger(lua_State *L, void *waiter) {
  const fo_call *call = call_of(waiter);
  if (call->state == FO_CALL_CLOSED)
    return collect_failure(L, waiter);
  fo_pipe *pipe = fo_call_hungry_pipe(call);
  if (!pipe) {
    lua_pushboolean(L, false);
    return 1;
  }
  lua_pushinteger(L, pipe - call->pipes + 1);
  lua_pushboolean(L, fo_pipe_restart(pipe));
  return 2;
}

static void describe(void *waiter, char *text, size_t size) {
  fo_describe_call(call_of(waiter), text, size);
}

#define WAIT_KIND(NAME, IO, TRACED, COLLECT)                                                       \
  {                                                                                                \
    .name = (NAME), .io = (IO), .served = true, .traced = (TRACED), .collect = (COLLECT),          \
    .release = fo_call_unwait, .describe = describe                                                \
  }

/* A pair is indexed by whether the event loop moves the call's transfers. */
#define WAIT_KINDS(NAME, COLLECT)                                                                  \
  { WAIT_KIND(NAME, false, true, COLLECT), WAIT_KIND(NAME, true, true, COLLECT) }

static const fo_wait_kind response_waits[] = WAIT_KINDS("http", collect_response);
static const fo_wait_kind chunk_waits[] = WAIT_KINDS("http stream", collect_chunk);
static const fo_wait_kind hunger_wait = WAIT_KIND("http upload", false, false, collect_hunger);
static const fo_wait_kind stop_wait = WAIT_KIND("the deadline of", false, false, collect_failure);
static const fo_wait_kind start_wait = WAIT_KIND("http", false, false, fo_collect_nothing);

static const fo_wait_kind *for_transport(const fo_wait_kind *pair, const fo_call *call) {
  return &pair[call->exchange.transfer.transport->kind->io];
}

static int park(lua_State *L, fo_call_waiter *waiter, fo_task *task, const fo_wait_kind *kind) {
  waiter->task = task;
  fo_call_wake(waiter->call);
  return fo_wait_park(L, task, kind, waiter);
}

/* Returns the call, or pushes an error and returns NULL. Call it after fo_wait_prepare. */
static fo_call *make_call(lua_State *L, fo_engine *engine, const fo_options *options) {
  fo_call *call = NULL;
  int code = fo_call_new(engine, &call);
  fo_refusal refusal;
  if (code) {
    fo_error_push_io(L, engine, code, "%s", options->name);
  } else if (!fo_options_copy(L, options, call, &refusal)) {
    fo_call_close(call);
    fo_loop_nudge(engine);
    fo_push_refusal(L, engine, refusal.what, refusal.text, refusal.problem);
    return NULL;
  }
  return call;
}

static int http_fetch(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_options options;
  fo_options_check(L, &options);
  assert(!options.stream && !options.sources && !options.transport);
  fo_task *task = fo_wait_prepare(L, engine, options.name);
  fo_call *call = make_call(L, engine, &options);
  if (!call)
    return fo_return_failure(L);
  fo_call_start(call);
  return park(L, &call->waiters[FO_FOR_RESPONSE], task, for_transport(response_waits, call));
}

/* Takes the arguments of `fetch`. The call starts with its first wait. */
static int http_open(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_options options;
  fo_options_check(L, &options);
  fo_handle *handle = fo_object_new(L, &handle_class, sizeof *handle);
  fo_wait_prepare(L, engine, options.name);
  handle->call = make_call(L, engine, &options);
  if (!handle->call)
    return fo_return_failure(L);
  handle->call->handle = handle;
  return 1;
}

/* Takes the arguments of `fetch`, and only raises if they are wrong. */
static int http_check(lua_State *L) {
  fo_engine_of(L);
  fo_options options;
  fo_options_check(L, &options);
  return 0;
}

static int http_set_metatables(lua_State *L) {
  fo_results_set_metatables(L, 1);
  return 0;
}

/* The call of the handle at index 1, if it is still open. Looking at the loop first lets a fork
 * close it. A call cannot outlive its engine, so this also serves a finalizer. */
static fo_call *open_call(lua_State *L) {
  const fo_handle *handle = fo_check_object(L, 1, &handle_class, "http", "self");
  uv_loop_t *loop = NULL;
  if (handle->call)
    fo_engine_loop(handle->call->exchange.engine, &loop);
  return handle->call && handle->call->state != FO_CALL_CLOSED ? handle->call : NULL;
}

/* Starts what is waited for, and returns the kind of wait. */
typedef const fo_wait_kind *beginning(fo_call *call, fo_task *task);

/* The task that first waits on a call owns it. */
static int wait_on_handle(lua_State *L, const char *name, fo_call_role role, beginning *begin) {
  fo_engine *engine = fo_engine_of(L);
  fo_task *task = fo_wait_prepare(L, engine, name);
  fo_call *call = open_call(L);
  if (!call)
    return return_closed(L, engine);
  fo_call_waiter *waiter = &call->waiters[role];
  if (waiter->task)
    fo_misuse(L, "%s: another task is reading this response", name);
  if (call->exchange.state == FO_EXCHANGE_NEW)
    fo_resource_own(task, &call->resource);
  fo_call_start(call);
  waiter->handle = fo_ref_take(L, engine, 1);
  return park(L, waiter, task, begin(call, task));
}

static const fo_wait_kind *begin_start(fo_call *call, fo_task *task) {
  (void)call;
  fo_wait_complete(task);
  return &start_wait;
}

/* Returns at once: for a call that must outlast the failure of its next wait. */
static int handle_start(lua_State *L) {
  return wait_on_handle(L, "http.request", FO_FOR_RESPONSE, begin_start);
}

static const fo_wait_kind *begin_wait(fo_call *call, fo_task *task) {
  (void)task;
  return for_transport(response_waits, call);
}

static int handle_wait(lua_State *L) {
  return wait_on_handle(L, "http.request", FO_FOR_RESPONSE, begin_wait);
}

static const fo_wait_kind *begin_read(fo_call *call, fo_task *task) {
  (void)task;
  fo_exchange_attend(&call->exchange, true);
  return for_transport(chunk_waits, call);
}

static int handle_read(lua_State *L) {
  return wait_on_handle(L, "res:read", FO_FOR_RESPONSE, begin_read);
}

static const fo_wait_kind *begin_hunger(fo_call *call, fo_task *task) {
  (void)call;
  (void)task;
  return &hunger_wait;
}

static int handle_hungry(lua_State *L) {
  return wait_on_handle(L, "http.request", FO_FOR_HUNGER, begin_hunger);
}

static const fo_wait_kind *begin_stopped(fo_call *call, fo_task *task) {
  (void)task;
  if (call->watch.signal && fo_signal_aborted(call->watch.signal))
    fo_exchange_abort(&call->exchange);
  else
    fo_exchange_keep_deadline(&call->exchange, true);
  return &stop_wait;
}

/* Waits for the call's timeout or signal, and returns that failure. */
static int handle_stopped(lua_State *L) {
  return wait_on_handle(L, "http.request", FO_FOR_STOP, begin_stopped);
}

/* handle:write(number of the source, piece or nil for the end) */
static int handle_write(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  size_t index = (size_t)luaL_checkinteger(L, 2) - 1;
  fo_call *call = open_call(L);
  if (!call || index >= call->pipe_count)
    return 0;
  if (!fo_pipe_write(&call->pipes[index], fo_to_slice(L, 3)))
    fo_raise_no_memory(L);
  fo_exchange_resume(&call->exchange);
  fo_loop_nudge(engine);
  return 0;
}

/* Returns the status that the rules let through, if there is one. */
static int handle_status(lua_State *L) {
  const fo_call *call = open_call(L);
  if (!call || call->exchange.verdict != FO_VERDICT_ACCEPT)
    return 0;
  lua_pushinteger(L, call->exchange.head.status);
  return 1;
}

/* The next `wait` gives the `status` error. */
static int handle_reject(lua_State *L) {
  fo_call *call = open_call(L);
  if (call) {
    call->state = FO_CALL_PENDING;
    fo_exchange_reject(&call->exchange);
  }
  return 0;
}

/* It counts from the next read. */
static int handle_set_idle_timeout(lua_State *L) {
  fo_time timeout = fo_check_duration(L, 2, "res:set_idle_timeout", "the timeout");
  fo_call *call = open_call(L);
  if (call)
    call->exchange.rules.idle_timeout = timeout;
  return 0;
}

/* handle:on_close(hook) */
static int handle_on_close(lua_State *L) {
  fo_check_object(L, 1, &handle_class, "http", "self");
  fo_done_hook *hook = fo_done_hook_move(L, 2, 1);
  fo_call *call = open_call(L);
  if (call)
    call->on_close = hook;
  else
    fo_done_hook_queue(hook);
  return 0;
}

/* Also the finalizer. */
static int handle_close(lua_State *L) {
  fo_call *call = open_call(L);
  if (call) {
    fo_engine *engine = call->exchange.engine;
    fo_call_close(call);
    fo_loop_nudge(engine);
  }
  return 0;
}

static const fo_function handle_methods[] = {{"start", handle_start, true},
                                             {"wait", handle_wait, true},
                                             {"read", handle_read, true},
                                             {"hungry", handle_hungry, true},
                                             {"stopped", handle_stopped, true},
                                             {"write", handle_write, false},
                                             {"status", handle_status, false},
                                             {"reject", handle_reject, false},
                                             {"set_idle_timeout", handle_set_idle_timeout, false},
                                             {"on_close", handle_on_close, false},
                                             {"close", handle_close, false},
                                             {0}};

static const fo_function handle_metamethods[] = {{"__gc", handle_close, false}, {0}};

static const fo_class handle_class = {"fanout.http.call", handle_methods, handle_metamethods};

void fo_http_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"fetch", http_fetch, true},
                                          {"open", http_open, false},
                                          {"check", http_check, false},
                                          {"set_metatables", http_set_metatables, false},
                                          {0}};
  fo_class_define(L, engine, &handle_class);
  lua_newtable(L);
  fo_bind(L, engine, functions);
  fo_options_open(L, engine);
  fo_url_open(L, engine);
  fo_jar_open(L, engine);
  fo_done_hook_open(L, engine);
  fo_mock_open(L, engine);
  lua_setfield(L, -2, "http");
}

/* What lua/fanout/http calls. `fetch` is a whole call in one wait. A call that needs Lua on the way
 * (a stream, a download, a callback or a scripted reply) is opened as a handle instead, whose
 * `next` waits for one event at a time. */
#include "http/lua/api.h"

#include <string.h>

#include "bind/bind.h"
#include "bind/error.h"
#include "bind/ref.h"
#include "http/lua/options.h"
#include "http/lua/results.h"
#include "sched/sched.h"

static const fo_class handle_class;

static bool was_stopped(const fo_job *job) {
  const fo_call *call = &job->call;
  return job->closed || call->failure == FO_HTTP_FAILURE_ABORTED || call->expired;
}

static bool has_progress(const fo_job *job) {
  const fo_call *call = &job->call;
  return job->wants_progress && call->fate == FO_FATE_KEEP && call->received != job->reported &&
         (call->received || call->state == FO_CALL_COMPLETE);
}

static bool has_open_stream(const fo_job *job) {
  return job->call.rules.mode == FO_CALL_STREAM && job->call.fate == FO_FATE_KEEP;
}

static bool driver_can_go(const fo_job *job) {
  const fo_call *call = &job->call;
  if (call->state == FO_CALL_COMPLETE || call->state >= FO_CALL_COMMITTED)
    return true;
  if (job->opened)
    return fo_bytes_size(&call->body) > 0;
  return call->state == FO_CALL_ASKING || call->script.played || has_open_stream(job) ||
         has_progress(job);
}

static void wake(fo_call *call) {
  fo_job *job = FO_CONTAINER(call, fo_job, call);
  if (job->driver.task && driver_can_go(job))
    fo_wait_complete(job->driver.task);
  if (job->observer.task && was_stopped(job))
    fo_wait_complete(job->observer.task);
}

static int return_closed(lua_State *L, fo_engine *engine) {
  lua_pushnil(L);
  fo_error_wrap_reason(L, engine, "aborted", "the response was closed before its end");
  return fo_return_failure(L);
}

static int return_failure(lua_State *L, const fo_job *job) {
  if (job->closed)
    return return_closed(L, fo_call_engine(&job->call));
  fo_push_call_error(L, job);
  return fo_return_failure(L);
}

static int return_response(lua_State *L, const fo_call *call) {
  fo_push_response(L, call);
  if (call->fate == FO_FATE_KEEP)
    return 1;
  fo_push_status_error(L, call, lua_gettop(L));
  lua_remove(L, -2);
  return fo_return_failure(L);
}

static int collect_result(lua_State *L, void *waiter) {
  const fo_job *job = ((fo_job_waiter *)waiter)->job;
  if (job->closed || job->call.state == FO_CALL_FAILED)
    return return_failure(L, job);
  return return_response(L, &job->call);
}

static int return_progress(lua_State *L, fo_job *job) {
  const fo_call *call = &job->call;
  lua_pushliteral(L, "progress");
  lua_pushinteger(L, (lua_Integer)call->received);
  if (call->expected < 0)
    lua_pushnil(L);
  else
    lua_pushinteger(L, (lua_Integer)call->expected);
  job->reported = call->received;
  return 3;
}

/* A status that an `accept` function refuses outranks a fault of the body, so both are returned. */
static int return_failure_to_judge(lua_State *L, const fo_job *job) {
  const fo_call *call = &job->call;
  int count = return_failure(L, job);
  if (!job->judged_in_lua || was_stopped(job) || call->head.state != FO_HEAD_COMPLETE ||
      call->fate == FO_FATE_FOLLOW || !call->connected)
    return count;
  fo_push_response(L, call);
  fo_push_status_error(L, call, lua_gettop(L));
  lua_remove(L, -2);
  return count + 1;
}

/* Returns as return_failure_to_judge does, or an event and its values:
 *   "request", request        a scripted reply is wanted
 *   "played"                  it has been delivered
 *   "progress", bytes, total
 *   "response", response, the error to return should an `accept` function say no */
static int collect_event(lua_State *L, void *waiter) {
  fo_job *job = ((fo_job_waiter *)waiter)->job;
  fo_call *call = &job->call;
  if (call->script.played && !job->closed) {
    lua_pushliteral(L, "played");
    call->script.played = false;
    return 1;
  }
  /* A stream that broke after its head still opens: its reads tell the rest. */
  if (was_stopped(job) || (call->state == FO_CALL_FAILED && !has_open_stream(job)))
    return return_failure_to_judge(L, job);
  if (call->state == FO_CALL_ASKING) {
    lua_pushliteral(L, "request");
    fo_push_request(L, &call->request);
    return 2;
  }
  if (has_progress(job))
    return return_progress(L, job);
  if (call->fate == FO_FATE_REJECT)
    return return_response(L, call);
  lua_pushliteral(L, "response");
  fo_push_response(L, call);
  if (job->judged_in_lua)
    fo_push_status_error(L, call, lua_gettop(L));
  job->opened = has_open_stream(job);
  return job->judged_in_lua ? 3 : 2;
}

static int collect_chunk(lua_State *L, void *waiter) {
  fo_job *job = ((fo_job_waiter *)waiter)->job;
  fo_call *call = &job->call;
  size_t size = fo_bytes_size(&call->body);
  if (was_stopped(job) || (!size && call->state == FO_CALL_FAILED))
    return return_failure(L, job);
  if (!size) {
    lua_pushnil(L);
    return 1;
  }
  size = size < FO_CHUNK_LIMIT ? size : FO_CHUNK_LIMIT;
  lua_pushlstring(L, fo_bytes_first(&call->body), size);
  fo_call_consume(call, size);
  fo_loop_nudge(fo_call_engine(call));
  return 1;
}

static int collect_commit(lua_State *L, void *waiter) {
  const fo_job *job = ((fo_job_waiter *)waiter)->job;
  if (job->call.state != FO_CALL_COMMITTED)
    return return_failure(L, job);
  lua_pushboolean(L, true);
  return 1;
}

static int collect_stop(lua_State *L, void *waiter) {
  return return_failure(L, ((fo_job_waiter *)waiter)->job);
}

static void describe(void *waiter, char *text, size_t size) {
  const fo_job *job = ((fo_job_waiter *)waiter)->job;
  const fo_call *call = &job->call;
  if (call->failure == FO_HTTP_FAILURE_INVALID)
    snprintf(text, size, "an invalid request");
  else
    snprintf(text, size, "%s %s", call->request.method, fo_url_text(&call->request.url));
}

#define WAIT_KIND(NAME, IO, COLLECT)                                                               \
  {                                                                                                \
    .name = (NAME), .io = (IO), .served = true, .collect = (COLLECT), .release = fo_job_unwait,    \
    .describe = describe                                                                           \
  }

static const fo_wait_kind result_wait = WAIT_KIND("http", true, collect_result);
static const fo_wait_kind event_wait = WAIT_KIND("http", true, collect_event);
static const fo_wait_kind scripted_wait = {.name = "http",
                                           .traced = true,
                                           .collect = collect_event,
                                           .release = fo_job_unwait,
                                           .describe = describe};
static const fo_wait_kind chunk_wait = WAIT_KIND("http stream", true, collect_chunk);
static const fo_wait_kind commit_wait = WAIT_KIND("http download", true, collect_commit);
static const fo_wait_kind stop_wait = WAIT_KIND("the deadline of", false, collect_stop);

static int park(lua_State *L, fo_job_waiter *waiter, fo_task *task, const fo_wait_kind *kind) {
  waiter->task = task;
  wake(&waiter->job->call);
  return fo_wait_park(L, task, kind, waiter);
}

static int return_no_job(lua_State *L, fo_engine *engine, int code, const char *name) {
  fo_error_push_io(L, engine, code, "%s", name);
  return fo_return_failure(L);
}

static int http_fetch(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_options options;
  fo_options_check(L, &options);
  luaL_argcheck(L, options.rules.mode == FO_CALL_BUFFER && !options.rules.scripted,
                FO_ARGUMENT_OPTIONS, "needs a handle");
  fo_task *task = fo_wait_prepare(L, engine, options.name);
  fo_job *job = NULL;
  int code = fo_job_new(engine, wake, &job);
  if (code)
    return return_no_job(L, engine, code, options.name);
  fo_options_copy(L, &options, job);
  if (job->call.state == FO_CALL_NEW)
    fo_call_start(&job->call);
  return park(L, &job->driver, task, &result_wait);
}

/* Takes the arguments of `fetch`. The call starts with the first `next`. */
static int http_open(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_options options;
  fo_options_check(L, &options);
  fo_handle *handle = fo_object_new(L, &handle_class, sizeof *handle);
  fo_wait_prepare(L, engine, options.name);
  int code = fo_job_new(engine, wake, &handle->job);
  if (code)
    return return_no_job(L, engine, code, options.name);
  handle->job->handle = handle;
  fo_options_copy(L, &options, handle->job);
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

/* The form in which a URL is logged and matched against routes, or nil if it is invalid. */
static int http_normalize(lua_State *L) {
  size_t size = 0;
  const char *text = luaL_checklstring(L, 1, &size);
  size_t room = size < FO_URL_LIMIT ? 3 * size + 1 : 1;
  char *normal = fo_new_userdata(L, room);
  fo_url url = {0};
  size_t length = fo_url_parse(&url, text, size) || room == 1 ? 0 : fo_url_length(&url);
  memcpy(normal, fo_url_text(&url), length);
  fo_url_free(&url);
  lua_pushlstring(L, normal, length);
  return length > 0;
}

static int http_number_text(lua_State *L) {
  luaL_checktype(L, 1, LUA_TNUMBER);
  lua_settop(L, 1);
  fo_number_to_text(L);
  return 1;
}

static fo_handle *check_handle(lua_State *L) {
  return fo_check_object(L, 1, &handle_class, "http", "self");
}

/* The job, if it is still open. Looking at the loop first lets a fork close it. */
static fo_job *open_job(fo_engine *engine, const fo_handle *handle) {
  uv_loop_t *loop = NULL;
  if (handle->job)
    fo_engine_loop(engine, &loop);
  return handle->job && !handle->job->closed ? handle->job : NULL;
}

typedef const fo_wait_kind *beginning(fo_job *job, fo_task *task);

/* `begin` starts what is waited for, or returns NULL if the job is not at that step. */
static int wait_on_handle(lua_State *L, const char *name, bool observes, beginning *begin) {
  fo_engine *engine = fo_engine_of(L);
  fo_handle *handle = check_handle(L);
  fo_task *task = fo_wait_prepare(L, engine, name);
  fo_job *job = open_job(engine, handle);
  if (!job)
    return return_closed(L, engine);
  fo_job_waiter *waiter = observes ? &job->observer : &job->driver;
  if (waiter->task)
    fo_misuse(L, "%s: another task is reading this response", name);
  const fo_wait_kind *kind = begin(job, task);
  if (!kind)
    fo_misuse(L, "%s: the call is at another step", name);
  waiter->handle = fo_ref_take(L, engine, 1);
  return park(L, waiter, task, kind);
}

static const fo_wait_kind *begin_next(fo_job *job, fo_task *task) {
  fo_call *call = &job->call;
  if (job->opened || call->state == FO_CALL_COMMITTING || call->state == FO_CALL_COMMITTED)
    return NULL;
  if (call->state == FO_CALL_NEW) {
    fo_resource_own(task, &job->resource);
    fo_call_start(call);
  }
  bool uses_disk = call->state == FO_CALL_CREATING || call->state == FO_CALL_FLUSHING;
  return call->rules.scripted && !uses_disk ? &scripted_wait : &event_wait;
}

static const fo_wait_kind *begin_read(fo_job *job, fo_task *task) {
  (void)task;
  if (!job->opened)
    return NULL;
  fo_call_attend(&job->call, true);
  return &chunk_wait;
}

static const fo_wait_kind *begin_commit(fo_job *job, fo_task *task) {
  (void)task;
  fo_call *call = &job->call;
  if (call->state == FO_CALL_COMPLETE && call->draft)
    fo_call_commit(call);
  else if (call->state != FO_CALL_FAILED)
    return NULL;
  return &commit_wait;
}

static const fo_wait_kind *begin_observing(fo_job *job, fo_task *task) {
  (void)job;
  (void)task;
  return &stop_wait;
}

static int handle_next(lua_State *L) {
  return wait_on_handle(L, "http.request", false, begin_next);
}

static int handle_read(lua_State *L) {
  return wait_on_handle(L, "res:read", false, begin_read);
}

static int handle_commit(lua_State *L) {
  return wait_on_handle(L, "http.download", false, begin_commit);
}

/* Waits for the call's timeout or signal, and returns that failure. */
static int handle_stopped(lua_State *L) {
  return wait_on_handle(L, "http.request", true, begin_observing);
}

/* handle:script(delay, kind of failure or nil, head, body) */
static int handle_script(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_handle *handle = check_handle(L);
  fo_time delay = fo_check_duration(L, 2, "testing.http", "delay");
  fo_http_failure failure =
      lua_isnil(L, 3) ? FO_HTTP_FAILURE_NONE : fo_http_failure_named(luaL_checkstring(L, 3));
  size_t head_size = 0;
  size_t body_size = 0;
  const char *head = luaL_checklstring(L, 4, &head_size);
  const char *body = luaL_checklstring(L, 5, &body_size);
  fo_job *job = open_job(engine, handle);
  if (job && job->call.state == FO_CALL_ASKING)
    fo_call_script(&job->call, delay, failure, head, head_size, body, body_size);
  return 0;
}

/* Also the finalizer. A job cannot outlive its engine, so one that is still there has one. */
static int handle_close(lua_State *L) {
  fo_handle *handle = check_handle(L);
  fo_engine *engine = handle->job ? fo_call_engine(&handle->job->call) : NULL;
  fo_job *job = engine ? open_job(engine, handle) : NULL;
  if (job) {
    fo_job_close(job);
    fo_loop_nudge(engine);
  }
  return 0;
}

static const fo_function handle_methods[] = {{"next", handle_next, true},
                                             {"read", handle_read, true},
                                             {"commit", handle_commit, true},
                                             {"stopped", handle_stopped, true},
                                             {"script", handle_script, false},
                                             {"close", handle_close, false},
                                             {NULL, NULL, false}};

static const fo_function handle_metamethods[] = {{"__gc", handle_close, false},
                                                 {NULL, NULL, false}};

static const fo_class handle_class = {"fanout.http.call", handle_methods, handle_metamethods};

void fo_http_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"fetch", http_fetch, true},
                                          {"open", http_open, false},
                                          {"check", http_check, false},
                                          {"set_metatables", http_set_metatables, false},
                                          {"normalize", http_normalize, false},
                                          {"number_text", http_number_text, false},
                                          {NULL, NULL, false}};
  fo_class_define(L, engine, &handle_class);
  lua_newtable(L);
  fo_bind(L, engine, functions);
  lua_setfield(L, -2, "http");
}

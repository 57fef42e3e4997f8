/* Failures, tracebacks and the on_error handler. The engine owns the failures that are queued. */
#include "sched/report.h"

#include <stdio.h>
#include <stdlib.h>

#include "bind/bind.h"
#include "bind/error.h"
#include "bind/ref.h"
#include "sched/host.h"
#include "sched/root.h"
#include "sched/site.h"
#include "signal/listener.h"

fo_failure *fo_failure_new(lua_State *L, fo_engine *engine, int index, fo_ref *traceback) {
  fo_refs_reserve(L, engine, 1);
  fo_failure *failure = malloc(sizeof *failure);
  if (!failure)
    fo_raise_no_memory(L);
  fo_list_init(&failure->link);
  failure->error = fo_ref_take(L, engine, index);
  failure->engine_error = fo_is_error(L, engine, index, NULL);
  failure->traceback = *traceback;
  *traceback = 0;
  return failure;
}

void fo_failure_free(fo_engine *engine, fo_failure *failure) {
  if (!failure)
    return;
  fo_list_remove(&failure->link);
  fo_ref_drop(engine, &failure->error);
  fo_ref_drop(engine, &failure->traceback);
  free(failure);
}

void fo_failures_free(fo_engine *engine, fo_link *failures) {
  for (fo_link *link; (link = fo_list_shift(failures));)
    fo_failure_free(engine, FO_CONTAINER(link, fo_failure, link));
}

void fo_failure_lose(fo_root *root, fo_failure *failure) {
  if (!failure || root->dead) {
    fo_failure_free(root->engine, failure);
    return;
  }
  fo_list_remove(&failure->link);
  fo_list_append(&root->engine->reports, &failure->link);
}

static void remember(lua_State *L, fo_engine *engine, int error, int traceback) {
  fo_refs_reserve(L, engine, 2);
  fo_ref_set(L, engine, &engine->last_error, error);
  fo_ref_set(L, engine, &engine->last_traceback, traceback);
}

void fo_traceback_pass(lua_State *L, fo_task *task) {
  remember(L, fo_task_engine(task), -2, -1);
  lua_pop(L, 1);
  task->passing = true;
}

static void push_traceback(lua_State *L, fo_task *task) {
  enum { MOST_ANCESTORS = 8 };
  luaL_traceback(L, L, NULL, 1);
  for (int i = 0; i < MOST_ANCESTORS && task->parent; i++, task = task->parent) {
    fo_site site;
    const char *call = task->role->origin(L, task, &site);
    lua_pushfstring(L, "\nin a task started by %s at %s", call, site.text);
    lua_concat(L, 2);
  }
}

/* The message handler of every task. It leaves the error as it is. */
static int note_task_error(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 1);
  fo_task *task = fo_task_current(L, engine);
  if (!task || (task->cause && fo_cause_is_error(L, task->cause, 1)))
    return 1;
  if (task->passing && fo_ref_holds(L, engine->last_error, 1))
    fo_ref_push(L, engine->last_traceback);
  else
    push_traceback(L, task);
  fo_ref_set(L, engine, &fo_task_extras(L, task)->traceback, 2);
  fo_traceback_pass(L, task);
  return 1;
}

static int note_callback_error(lua_State *L) {
  lua_settop(L, 1);
  luaL_traceback(L, L, NULL, 1);
  fo_pack(L, 1, 2);
  return 1;
}

/* From the error and the traceback at the top, which it pops. */
static fo_failure *take_failure(lua_State *L, fo_engine *engine) {
  fo_refs_reserve(L, engine, 2);
  fo_ref none = 0;
  fo_failure *failure = fo_failure_new(L, engine, -2, &none);
  failure->traceback = fo_ref_take(L, engine, -1);
  lua_pop(L, 2);
  return failure;
}

fo_failure *fo_call_back(lua_State *L, fo_engine *engine, int arguments) {
  int handler = lua_gettop(L) - arguments;
  lua_pushcfunction(L, note_callback_error);
  lua_insert(L, handler);
  engine->callback_depth++;
  int status = engine->host->call_back ? engine->host->call_back(L, engine, arguments, handler)
                                       : lua_pcall(L, arguments, 0, handler);
  engine->callback_depth--;
  lua_remove(L, handler);
  if (status == LUA_OK)
    return NULL;
  if (status == LUA_ERRRUN && lua_istable(L, -1))
    fo_unpack(L, 2);
  else
    lua_pushnil(L);
  return take_failure(L, engine);
}

fo_failure *fo_failure_of_task(lua_State *L, fo_task *task) {
  fo_site site;
  const char *call = task->role->origin(L, task, &site);
  lua_pushfstring(L, "in a task started by %s at %s", call, site.text);
  return take_failure(L, fo_task_engine(task));
}

void fo_report(lua_State *L, fo_task *task) {
  fo_failure_lose(task->root, fo_failure_of_task(L, task));
}

/* Replaces a failure with its error and its traceback, which is always a string. */
static void push_failure(lua_State *L, fo_engine *engine, fo_failure *failure) {
  fo_ref_push(L, failure->error);
  fo_ref_push(L, failure->traceback);
  fo_failure_free(engine, failure);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    lua_pushliteral(L, "no traceback");
  }
}

/* Reports the error and the traceback at `index`, and returns what the handler raised. */
static fo_failure *call_handler(lua_State *L, fo_engine *engine, fo_ref handler, int index) {
  fo_ref_push(L, handler);
  lua_pushvalue(L, index);
  lua_pushvalue(L, index + 1);
  return fo_call_back(L, engine, 2);
}

static void handle(lua_State *L, fo_engine *engine, fo_failure *failure) {
  int first = lua_gettop(L) + 1;
  push_failure(L, engine, failure);
  fo_ref handler = engine->error_handler ? engine->error_handler : engine->default_handler;
  fo_failure *own = call_handler(L, engine, handler, first);
  if (own) {
    push_failure(L, engine, own);
    fo_failure_free(engine, call_handler(L, engine, engine->default_handler, first));
    fo_failure_free(engine, call_handler(L, engine, engine->default_handler, first + 2));
  }
  lua_settop(L, first - 1);
}

void fo_flush_now(lua_State *L, fo_engine *engine) {
  /* Whoever called the callback that is running flushes when it returns. */
  if (engine->callback_depth)
    return;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (;;) {
    fo_listeners_call(L, engine);
    fo_link *link = fo_list_shift(&engine->reports);
    if (!link)
      return;
    handle(L, engine, FO_CONTAINER(link, fo_failure, link));
  }
}

static int on_error(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 1);
  if (!lua_isnil(L, 1))
    fo_check_callable(L, 1, "fanout.on_error", "the handler");
  fo_ref_push(L, engine->error_handler ? engine->error_handler : engine->default_handler);
  fo_ref_set(L, engine, &engine->error_handler, 1);
  return 1;
}

static int traceback(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 1);
  fo_ref_push(L, fo_ref_holds(L, engine->last_error, 1) ? engine->last_traceback : 0);
  return 1;
}

void fo_report_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"on_error", on_error, false},
                                          {"traceback", traceback, false},
                                          {"note_error", note_task_error, false},
                                          {0}};
  fo_bind(L, engine, functions);
  lua_getfield(L, -1, "note_error");
  fo_ref_set(L, engine, &engine->message_handler, -1);
  lua_pop(L, 1);
}

/* Failures and their tracebacks. The engine owns those that are queued for the handler. */
#include <stdlib.h>

#include "sched/internal.h"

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

void fo_failure_report(fo_engine *engine, fo_failure *failure) {
  fo_list_remove(&failure->link);
  fo_list_append(&engine->reports, &failure->link);
}

void fo_failure_lose(fo_root *root, fo_failure *failure) {
  if (!failure || root->dead)
    fo_failure_free(root->engine, failure);
  else
    fo_failure_report(root->engine, failure);
}

void fo_traceback_pass(lua_State *L, fo_task *task) {
  fo_engine *engine = task->root->engine;
  fo_refs_reserve(L, engine, 2);
  fo_ref_set(L, engine, &engine->last_error, -2);
  fo_ref_set(L, engine, &engine->last_traceback, -1);
  lua_pop(L, 1);
  task->reraising = true;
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
  if (task->reraising && fo_ref_holds(L, engine->last_error, 1))
    fo_ref_push(L, engine->last_traceback);
  else
    push_traceback(L, task);
  fo_ref_set(L, engine, &fo_task_extras(L, task)->traceback, 2);
  fo_traceback_pass(L, task);
  return 1;
}

fo_failure *fo_failure_take(lua_State *L, fo_engine *engine) {
  fo_refs_reserve(L, engine, 2);
  fo_ref none = 0;
  fo_failure *failure = fo_failure_new(L, engine, -2, &none);
  failure->traceback = fo_ref_take(L, engine, -1);
  lua_pop(L, 2);
  return failure;
}

fo_failure *fo_failure_of_task(lua_State *L, fo_task *task) {
  fo_site site;
  const char *call = task->role->origin(L, task, &site);
  lua_pushfstring(L, "in a task started by %s at %s", call, site.text);
  return fo_failure_take(L, fo_task_engine(task));
}

void fo_report(lua_State *L, fo_task *task) {
  fo_failure_lose(task->root, fo_failure_of_task(L, task));
}

static int traceback(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 1);
  fo_ref_push(L, fo_ref_holds(L, engine->last_error, 1) ? engine->last_traceback : 0);
  return 1;
}

void fo_failure_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"traceback", traceback, false}, {"note_error", note_task_error, false}, {0}};
  fo_bind(L, engine, functions);
  lua_getfield(L, -1, "note_error");
  fo_ref_set(L, engine, &engine->message_handler, -1);
  lua_pop(L, 1);
}

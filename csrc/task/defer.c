/* Deferred functions. A task owns its stack of them; the top one stays there while it runs. */
#include "task/defer.h"

#include <stdlib.h>

#include "bind/bind.h"
#include "bind/error.h"
#include "sched/root.h"

#define TIME_LIMIT (5 * FO_SECOND)

typedef struct fo_deferred {
  struct fo_deferred *next;
  fo_engine *engine;
  fo_ref function;
  fo_cause overrun;
} fo_deferred;

static void pop_deferred(fo_task *task) {
  fo_deferred *deferred = task->extras->deferred;
  task->extras->deferred = deferred->next;
  fo_ref_drop(deferred->engine, &deferred->function);
  fo_ref_drop(deferred->engine, &deferred->overrun.error);
  free(deferred);
}

void fo_deferred_drop(fo_task *task) {
  while (task->extras->deferred)
    pop_deferred(task);
}

static void push_overrun(lua_State *L, fo_cause *cause) {
  fo_engine *engine = FO_CONTAINER(cause, fo_deferred, overrun)->engine;
  fo_error_push_timeout(L, engine, TIME_LIMIT, "a deferred function");
}

static void overrun(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_task *task = FO_CONTAINER(timer, fo_task, timer);
  fo_task_cancel(FO_CONTAINER(task->children.next, fo_task, sibling),
                 &task->extras->deferred->overrun);
}

static void push_function(lua_State *L, fo_task *child) {
  fo_ref_push(L, ((fo_deferred *)child->starter)->function);
}

static int push_arguments(lua_State *L, fo_task *child) {
  fo_task *task = child->parent;
  fo_engine *engine = fo_task_engine(task);
  lua_pushboolean(L, task->result.outcome == FO_SUCCEEDED);
  if (task->result.outcome == FO_SUCCEEDED)
    lua_pushnil(L);
  else if (task->result.outcome == FO_CANCELLED)
    fo_cause_push_error(L, engine, task->cause);
  else
    fo_result_push_error(L, &task->result);
  fo_timer_start(engine, &task->timer, fo_after(fo_now(engine), TIME_LIMIT), overrun);
  return 2;
}

static void ended(lua_State *L, fo_task *child) {
  fo_task *task = child->parent;
  fo_deferred *deferred = child->starter;
  fo_timer_stop(deferred->engine, &task->timer);
  if (child->cause == &deferred->overrun) {
    push_overrun(L, child->cause);
    fo_report(L, child);
  }
  if (child->result.outcome == FO_RAISED && task->result.outcome == FO_SUCCEEDED)
    fo_result_move(task->root, &task->result, &child->result);
  fo_task_retire(child);
  fo_task_free(child);
  pop_deferred(task);
}

static const char *origin(lua_State *L, fo_task *child, fo_site *site) {
  push_function(L, child);
  if (!fo_site_of_function(L, fo_task_engine(child), 0, site))
    fo_site_of_task(L, child->parent, site);
  return "fanout.defer";
}

static const fo_role deferred_role = {.push_function = push_function,
                                      .push_arguments = push_arguments,
                                      .ended = ended,
                                      .origin = origin};

bool fo_deferred_start(lua_State *L, fo_task *task) {
  fo_deferred *deferred = task->extras->deferred;
  if (deferred && !fo_task_new(task, &deferred_role, deferred))
    fo_raise_no_memory(L);
  return deferred != NULL;
}

static int defer(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_check_callable(L, 1, "fanout.defer", "fn");
  fo_extras *extras = fo_task_extras(L, fo_task_check_current(L, engine, "fanout.defer"));
  fo_refs_reserve(L, engine, 1);
  fo_deferred *deferred = malloc(sizeof *deferred);
  if (!deferred)
    return fo_raise_no_memory(L);
  *deferred = (fo_deferred){.next = extras->deferred,
                            .engine = engine,
                            .function = fo_ref_take(L, engine, 1),
                            .overrun.push_reason = push_overrun};
  extras->deferred = deferred;
  return 0;
}

void fo_defer_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"defer", defer, false}, {0}};
  fo_bind(L, engine, functions);
}

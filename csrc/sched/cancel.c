/* Cancellation and shields. Cancelling marks a subtree and ends its waits; each task unwinds when
 * its turn comes. */
#include "bind/bind.h"
#include "bind/error.h"
#include "sched/host.h"
#include "sched/root.h"
#include "signal/state.h"

enum { MOST_SWALLOWED = 1000 };

static void take_effect(fo_task *task) {
  if (task->state == FO_TASK_WAITING || task->state == FO_TASK_WOKEN)
    fo_wait_interrupt(task);
  else if (task->state == FO_TASK_RUNNING && task->root->host_state)
    fo_task_engine(task)->host->pursue(task);
  if (task->extras && task->extras->signal && !task->failed_itself)
    fo_signal_cancel_task(task);
}

/* Returns whether the cancellation goes on to the task's children. */
static bool mark(fo_task *task, fo_cause *cause) {
  if (task->cause || task->state >= FO_TASK_DEFERRING)
    return false;
  task->cause = cause;
  if (task->shields)
    return false;
  take_effect(task);
  return true;
}

static void cancel_children(fo_task *top) {
  for (fo_task *task = fo_task_next(top, top, true); task;)
    task = fo_task_next(top, task, mark(task, top->cause));
}

void fo_task_cancel(fo_task *task, fo_cause *cause) {
  if (mark(task, cause))
    cancel_children(task);
}

static void push_own_reason(lua_State *L, fo_cause *cause) {
  fo_ref_push(L, FO_CONTAINER(cause, fo_extras, cause)->reason);
}

void fo_task_abort(lua_State *L, fo_task *task) {
  if (!task->cause) {
    fo_extras *extras = fo_task_extras(L, task);
    fo_ref_set(L, fo_task_engine(task), &extras->reason, -1);
    extras->cause.push_reason = push_own_reason;
    fo_task_cancel(task, &extras->cause);
  }
  lua_pop(L, 1);
}

void fo_task_fail(lua_State *L, fo_task *task, fo_result *failed) {
  fo_result_move(task->root, &task->result, failed);
  fo_result_push_error(L, &task->result);
  fo_task_abort(L, task);
}

void fo_cause_push_error(lua_State *L, fo_engine *engine, fo_cause *cause) {
  if (cause->error) {
    fo_ref_push(L, cause->error);
    return;
  }
  if (cause->push_reason)
    cause->push_reason(L, cause);
  else
    lua_pushnil(L);
  fo_error_wrap_reason(L, engine, "cancelled", "the task was cancelled");
  fo_ref_set(L, engine, &cause->error, -1);
}

bool fo_cause_is_error(lua_State *L, const fo_cause *cause, int index) {
  return cause->error && fo_ref_holds(L, cause->error, index);
}

bool fo_task_deserted(const fo_task *task) {
  return task->swallowed == MOST_SWALLOWED;
}

void fo_task_push_cancellation(lua_State *L, fo_task *task) {
  fo_engine *engine = fo_task_engine(task);
  if (task->swallowed < MOST_SWALLOWED && ++task->swallowed == MOST_SWALLOWED)
    engine->deserters++;
  fo_cause_push_error(L, engine, task->cause);
}

fo_task *fo_task_deserter(lua_State *L, fo_engine *engine) {
  fo_task *task = fo_task_current(L, engine);
  bool deserts = task && fo_task_deserted(task) && fo_task_cancelled(task) && task->thread == L &&
                 lua_isyieldable(L);
  return deserts ? task : NULL;
}

/* Returns whether a shield went up: outside a task, or in a coroutine of the user's that may never
 * be resumed, there is nothing to hold back. */
static int raise_shield(lua_State *L) {
  fo_check_callable(L, 1, "fanout.shield", "fn");
  fo_task *task = fo_task_current(L, fo_engine_of(L));
  bool raised = task && task->thread == L;
  if (raised)
    task->shields++;
  lua_pushboolean(L, raised);
  return 1;
}

static int lower_shield(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_task *task = fo_task_current(L, engine);
  if (task && task->shields && --task->shields == 0 && task->cause) {
    take_effect(task);
    cancel_children(task);
    fo_flush(L, engine);
  }
  return 0;
}

void fo_task_drop_shields(fo_task *task) {
  task->shields = 0;
  if (task->cause)
    cancel_children(task);
}

void fo_cancel_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"raise_shield", raise_shield, false}, {"lower_shield", lower_shield, false}, {0}};
  fo_bind(L, engine, functions);
}

/* Cancellation. It marks a subtree and ends its waits; each task unwinds when
 * its turn comes. */
#include "sched/internal.h"

static void take_effect(fo_task *task) {
  if (task->state == FO_TASK_WAITING || task->state == FO_TASK_WOKEN)
    fo_wait_interrupt(task);
  else if (task->state == FO_TASK_RUNNING && task->root->host_state && !task->direct)
    fo_task_engine(task)->host->interrupt(task);
  for (fo_hook *hook = task->hooks; hook && !task->failed_itself; hook = hook->next)
    if (hook->kind->cancelled)
      hook->kind->cancelled(hook);
}

/* Returns whether the cancellation goes on to the task's children. */
static bool mark(fo_task *task, fo_cause *cause) {
  if (task->cause || fo_task_decided(task))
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
  if (cause->is_deadline) {
    lua_pushboolean(L, true);
    lua_setfield(L, -2, "timed_out");
  }
  fo_ref_set(L, engine, &cause->error, -1);
}

void fo_task_unshield(fo_task *task) {
  assert(task->shields > 0);
  if (--task->shields == 0 && task->cause) {
    take_effect(task);
    cancel_children(task);
  }
}

void fo_task_drop_shields(fo_task *task) {
  task->shields = 0;
  if (task->cause)
    cancel_children(task);
}

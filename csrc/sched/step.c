/* A task's way from queued to ended: its function, then its children, then its deferred functions.
 */
#include <string.h>

#include "sched/internal.h"

static void fix_outcome(lua_State *L, fo_task *task) {
  if (task->wait)
    fo_wait_release(task);
  if (task->cause && !fo_result_failed(&task->result)) {
    fo_result_clear(task->root, &task->result);
    task->result.outcome = FO_CANCELLED;
  }
  fo_task_enter(task, FO_TASK_DEFERRING);
  for (fo_hook *hook = task->hooks; hook; hook = hook->next)
    if (hook->kind->decided)
      hook->kind->decided(L, hook);
}

static bool start_clean_up(lua_State *L, fo_task *task) {
  for (fo_hook *hook = task->hooks; hook; hook = hook->next)
    if (hook->kind->clean_up && hook->kind->clean_up(L, hook))
      return true;
  return false;
}

static bool may_end(const fo_task *task) {
  return (task->state == FO_TASK_JOINING || task->state == FO_TASK_DEFERRING) &&
         fo_list_empty(&task->children);
}

void fo_task_advance(lua_State *L, fo_task *task) {
  fo_engine *engine = task->root->engine;
  while (task && may_end(task)) {
    if (task->state == FO_TASK_JOINING)
      fix_outcome(L, task);
    if (start_clean_up(L, task))
      break;
    assert(task->result.outcome != FO_UNDECIDED);
    task->state = FO_TASK_ENDED;
    if (task->result.outcome != FO_SUCCEEDED && !fo_list_empty(&task->resources))
      fo_resources_close(&task->resources);
    FO_OBSERVE(task, ended, L, task);
    fo_task *parent = task->parent;
    task->role->ended(L, task);
    task = parent;
  }
  fo_flush(L, engine);
}

/* What its wait gives is what its function returns. */
static void finish_direct(lua_State *L, fo_task *task) {
  fo_task_resume(task);
  int count = fo_wait_collect(L, task);
  lua_pushboolean(L, count != FO_RAISE);
  count = count == FO_RAISE ? 2 : count + 1;
  lua_insert(L, -count);
  fo_task_returned(L, task, count);
}

void fo_task_step_inline(lua_State *L, fo_task *task) {
  assert(fo_task_steps_inline(task));
  if (task->direct) {
    finish_direct(L, task);
    return;
  }
  if (task->state == FO_TASK_QUEUED) {
    task->result.outcome = FO_CANCELLED;
  } else {
    fo_task_resume(task);
    task->role->woken(L, task);
    fo_wait_release(task);
  }
  fo_task_enter(task, FO_TASK_DEFERRING);
  fo_task_advance(L, task);
}

inline int fo_task_launch(lua_State *L, fo_task *task) {
  assert(task->state == FO_TASK_QUEUED);
  fo_task_enter(task, FO_TASK_RUNNING);
  task->started = true;
  FO_OBSERVE(task, started, L, task);
  task->role->push_function(L, task);
  fo_ref_push(L, task->root->engine->message_handler);
  return 2 + (task->role->push_arguments ? task->role->push_arguments(L, task) : 0);
}

bool fo_task_launch_direct(lua_State *L, fo_task *task) {
  assert(fo_task_starts_direct(task));
  /* Only the collector's state tells a finalizer's wait from the task's own. */
  if (!fo_collector_running(L))
    return false;
  fo_engine *engine = task->root->engine;
  int top = lua_gettop(L);
  task->direct = true;
  int arguments = fo_task_launch(L, task) - 2;
  /* The message handler goes below the function. */
  lua_pushvalue(L, top + 2);
  lua_remove(L, top + 2);
  lua_insert(L, top + 1);
  fo_task *outer = engine->current;
  engine->current = task;
  task->thread = L;
  bool ok = lua_pcall(L, arguments, LUA_MULTRET, top + 1) == LUA_OK;
  task->thread = NULL;
  engine->current = outer;
  if (ok && task->state != FO_TASK_RUNNING) {
    lua_settop(L, top);
    return true;
  }
  lua_pushboolean(L, ok);
  lua_replace(L, top + 1);
  fo_task_returned(L, task, lua_gettop(L) - top);
  return true;
}

void fo_task_resume(fo_task *task) {
  assert(task->state == FO_TASK_WOKEN);
  fo_task_enter(task, FO_TASK_RUNNING);
}

static inline void leave_function(fo_task *task) {
  if (task->wait || task->state != FO_TASK_RUNNING)
    fo_wait_recover(task);
  fo_task_enter(task, FO_TASK_JOINING);
  if (task->shields)
    fo_task_drop_shields(task);
}

static void take_values(lua_State *L, fo_task *task, int index, int count) {
  fo_values_prepare_counted(L, index, count);
  /* A task that a child has failed is cancelled as well, so its result is safe here. */
  if (task->cause)
    return;
  bool failed = fo_is_failure(L, index, count);
  fo_values_take(L, fo_task_engine(task), &task->result.values, index, count);
  task->result.outcome = failed ? FO_RETURNED_FAILURE : FO_SUCCEEDED;
  if (failed && !fo_list_empty(&task->children)) {
    task->failed_itself = true;
    lua_pushvalue(L, index + 1);
    fo_task_abort(L, task);
  }
}

/* A library that was handed the cancellation raises it again as part of a message of its own. */
static bool is_cancellation(lua_State *L, fo_task *task) {
  if (lua_type(L, -1) == LUA_TSTRING)
    return task->swallowed && strstr(lua_tostring(L, -1), "cancelled");
  return fo_cause_is_error(L, task->cause, -1) ||
         fo_is_error(L, task->root->engine, -1, "cancelled");
}

static void take_error(lua_State *L, fo_task *task) {
  fo_engine *engine = fo_task_engine(task);
  if (task->cause && is_cancellation(L, task))
    return;
  fo_ref *traceback = &fo_task_extras(L, task)->traceback;
  fo_result result = {.outcome = FO_RAISED, .failure = fo_failure_new(L, engine, -1, traceback)};
  if (task->cause) {
    fo_failure_lose(task->root, result.failure);
    return;
  }
  task->failed_itself = true;
  fo_task_fail(L, task, &result);
}

void fo_task_returned(lua_State *L, fo_task *task, int count) {
  int status = lua_gettop(L) - count + 1;
  leave_function(task);
  if (lua_toboolean(L, status))
    take_values(L, task, status + 1, count - 1);
  else
    take_error(L, task);
  lua_settop(L, status - 1);
  fo_task_advance(L, task);
}

void fo_task_lost(lua_State *L, fo_task *task, const char *why) {
  leave_function(task);
  if (why) {
    lua_pushstring(L, why);
    take_error(L, task);
    lua_pop(L, 1);
  } else if (fo_task_runaway(task)) {
    lua_pushliteral(L, "fanout: a task swallowed 1000 cancellations and was abandoned; "
                       "use fanout.pcall, which lets cancellation through");
    fo_report(L, task);
  }
  fo_task_advance(L, task);
}

/* The two halves of fanout.shield, which is Lua because it yields through a pcall. */
#include "sched/host.h"
#include "task/features.h"

/* Returns whether a shield went up: outside a task, or in a coroutine of the user's that may never
 * be resumed, there is nothing to hold back. */
static int raise_shield(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_check_callable(L, 1, "fanout.shield", "fn");
  fo_task *task = fo_task_current(L, engine);
  bool raised = task && (task->thread == L || engine->host->waits_in_coroutines);
  if (raised)
    task->shields++;
  lua_pushboolean(L, raised);
  return 1;
}

static int lower_shield(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_task *task = fo_task_current(L, engine);
  if (task && task->shields) {
    fo_task_unshield(task);
    fo_flush(L, engine);
  }
  return 0;
}

void fo_shield_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"raise_shield", raise_shield, false}, {"lower_shield", lower_shield, false}, {0}};
  fo_bind(L, engine, functions);
}

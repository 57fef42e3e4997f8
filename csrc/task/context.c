/* Context values and deadlines, as a task reads them. */
#include "task/context.h"

#include <math.h>

#include "sched/task.h"
#include "task/features.h"

fo_ref fo_context_current(lua_State *L, fo_engine *engine) {
  if (engine->callback_depth)
    return engine->callback_context;
  fo_task *task = fo_task_current(L, engine);
  return task ? task->context : 0;
}

void fo_context_push_extended(lua_State *L, fo_engine *engine) {
  lua_newtable(L);
  int copy = lua_gettop(L);
  fo_ref_push(L, fo_context_current(L, engine));
  for (lua_pushnil(L); lua_istable(L, copy + 1) && lua_next(L, copy + 1);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, copy);
  }
  lua_settop(L, copy);
  lua_pushvalue(L, 1);
  lua_pushvalue(L, 2);
  lua_rawset(L, copy);
}

/* context_value(key) */
static int context_value(lua_State *L) {
  fo_ref_push(L, fo_context_current(L, fo_engine_of(L)));
  if (!lua_isnil(L, -1)) {
    lua_pushvalue(L, 1);
    lua_rawget(L, -2);
  }
  return 1;
}

/* No cancellation passes a shield, or reaches a deferred function from its task. */
static fo_time nearest_deadline(fo_task *task) {
  fo_time nearest = FO_NEVER;
  for (; task && !task->shields && !fo_task_decided(task); task = task->parent)
    if (task->role->deadline)
      nearest = fo_earlier(nearest, task->role->deadline(task));
  return nearest;
}

static int deadline(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_task *task = fo_task_current(L, engine);
  fo_time nearest = task && fo_task_cancelled(task) ? 0 : nearest_deadline(task);
  lua_pushnumber(L, nearest == FO_NEVER ? HUGE_VAL
                                        : fo_seconds(fo_later(nearest - fo_now(engine), 0)));
  return 1;
}

void fo_context_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"context_value", context_value, false}, {"deadline", deadline, false}, {0}};
  fo_bind(L, engine, functions);
}

/* A task has a coroutine while its function runs, under xpcall so that <close> handlers can yield.
 * The engine keeps the coroutines for reuse. */
#include "host/coroutines.h"

enum { MOST_SPARE = 1024 };

typedef struct fo_coroutines {
  fo_ref xpcall;
  int spare_count;
  struct {
    lua_State *thread;
    fo_ref ref;
  } spare[MOST_SPARE];
} fo_coroutines;

static void take_thread(lua_State *L, fo_engine *engine, fo_task *task) {
  fo_coroutines *pool = engine->coroutines;
  if (pool->spare_count) {
    pool->spare_count--;
    task->thread = pool->spare[pool->spare_count].thread;
    task->thread_ref = pool->spare[pool->spare_count].ref;
    return;
  }
  lua_State *thread = lua_newthread(L);
  task->thread_ref = fo_ref_pop(L, engine);
  task->thread = thread;
}

static void give_thread(fo_engine *engine, fo_task *task, bool reusable) {
  fo_coroutines *pool = engine->coroutines;
  if (reusable && pool->spare_count < MOST_SPARE) {
    pool->spare[pool->spare_count].thread = task->thread;
    pool->spare[pool->spare_count++].ref = task->thread_ref;
    task->thread_ref = 0;
  }
  fo_ref_drop(engine, &task->thread_ref);
  task->thread = NULL;
}

static void lose(lua_State *L, fo_engine *engine, fo_task *task, const char *why) {
  give_thread(engine, task, false);
  fo_task_lost(L, task, why);
}

static void yielded(lua_State *L, fo_engine *engine, fo_task *task) {
  if (task->state != FO_TASK_RUNNING)
    return;
  if (fo_task_runaway(task)) {
    lose(L, engine, task, NULL);
  } else {
    /* The task called coroutine.yield itself, which lets others run, as it does under nginx. */
    fo_wait_release(task);
    fo_wait_complete(task);
  }
}

static void resume(lua_State *L, fo_engine *engine, fo_task *task, int arguments) {
  lua_State *thread = task->thread;
  engine->current = task;
  int status = fo_resume(thread, L, arguments);
  engine->current = NULL;
  if (status == LUA_YIELD) {
    yielded(L, engine, task);
    return;
  }
  /* xpcall catches everything, unless it could not even be called. */
  if (status != LUA_OK)
    lua_pushboolean(L, false);
  int count = status == LUA_OK ? lua_gettop(thread) : 1;
  if (count > 4 && !lua_checkstack(L, count + 4 * LUA_MINSTACK)) {
    lose(L, engine, task, "fanout: a task returned more values than Lua's stack limit allows");
    return;
  }
  lua_xmove(thread, L, count);
  /* LuaJIT reports a thread's second stack overflow as "error in error handling". */
  give_thread(engine, task, status == LUA_OK && !(task->extras && task->extras->traceback));
  fo_task_returned(L, task, count + (status != LUA_OK));
}

/* Returns the count of arguments to resume its thread with. */
static int start(lua_State *L, fo_engine *engine, fo_task *task) {
  take_thread(L, engine, task);
  fo_ref_push(L, engine->coroutines->xpcall);
  int arguments = fo_task_launch(L, task);
  if (arguments > 8 && !lua_checkstack(task->thread, arguments + 1))
    fo_raise_no_memory(L);
  lua_xmove(L, task->thread, arguments + 1);
  return arguments;
}

/* Whether raising in the suspended thread would run none of its code. LuaJIT has no <close>, so
 * only a pcall could, and it raises through the C++ unwinder, at ten times the cost of a new
 * thread. */
static bool nothing_to_unwind(lua_State *thread) {
  enum { DEEPEST = 16 };
  lua_Debug frame;
  /* Level 0 is the yield, and the last is our own xpcall. */
  for (int level = 1; FO_LUAJIT && level < DEEPEST && lua_getstack(thread, level, &frame);
       level++) {
    lua_getinfo(thread, "f", &frame);
    bool is_c = lua_iscfunction(thread, -1);
    lua_pop(thread, 1);
    if (is_c)
      return !lua_getstack(thread, level + 1, &frame);
  }
  return false;
}

/* Returns whether its thread is to be resumed. */
static bool wake(lua_State *L, fo_engine *engine, fo_task *task) {
  fo_task_resume(task);
  if (lua_status(task->thread) != LUA_YIELD)
    lose(L, engine, task, "fanout: a task's coroutine was closed or resumed from outside");
  else if (fo_task_cancelled(task) && nothing_to_unwind(task->thread))
    lose(L, engine, task, NULL);
  else
    return true;
  return false;
}

void fo_coroutines_step(lua_State *L, fo_task *task) {
  assert(task->parent);
  fo_engine *engine = task->root->engine;
  int arguments = 0;
  if (fo_task_steps_inline(task)) {
    fo_task_step_inline(L, task);
    return;
  }
  if (task->state == FO_TASK_QUEUED) {
    if (fo_task_starts_direct(task) && fo_task_launch_direct(L, task))
      return;
    arguments = start(L, engine, task);
  } else if (!wake(L, engine, task)) {
    return;
  }
  resume(L, engine, task, arguments);
}

static inline int collect(lua_State *L, fo_engine *engine) {
  fo_task *task = fo_task_current(L, engine);
  if (!task || task->thread != L)
    return luaL_error(L, "fanout: a task's coroutine was resumed from outside");
  return fo_wait_return(L, task);
}

int fo_coroutines_collect(lua_State *L) {
  return collect(L, fo_engine_of(L));
}

#if FO_LUAJIT

int fo_coroutines_suspend(lua_State *L, fo_engine *engine) {
  (void)L;
  (void)engine;
  return FO_PARK_YIELD;
}

#else

static int continue_task(lua_State *L, int status, lua_KContext context) {
  (void)status;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): Lua's context is meant to hold one */
  return collect(L, fo_engine_check(L, (fo_engine *)context));
}

int fo_coroutines_suspend(lua_State *L, fo_engine *engine) {
  lua_settop(L, 0);
  return lua_yieldk(L, 0, (lua_KContext)engine, continue_task);
}

#endif

fo_task *fo_coroutines_current(lua_State *L, fo_engine *engine) {
  (void)L;
  return engine->current;
}

void fo_coroutines_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"collect", fo_coroutines_collect, false}, {0}};
  fo_bind(L, engine, functions);
  if (!engine->coroutines)
    engine->coroutines = fo_engine_new_state(L, engine, sizeof *engine->coroutines);
  lua_getglobal(L, "xpcall");
  fo_ref_set(L, engine, &engine->coroutines->xpcall, -1);
  lua_pop(L, 1);
}

/* The engine's birth and death, and the kernel's part in calls from Lua. */
#include <stdlib.h>
#include <string.h>

#include "sched/host.h"

static int finalize(lua_State *L) {
  fo_engine *engine = lua_touserdata(L, 1);
  if (engine->binding.closed)
    return 0;
  engine->binding.closed = true;
  fo_loop_check_fork(engine);
  fo_roots_abandon(engine);
  fo_failures_free(engine, &engine->reports);
  fo_loop_close(engine);
  if (engine->host->close)
    engine->host->close(engine);
  fo_free_lists_empty(engine);
  free(engine->binding.anchors.spare);
  return 0;
}

/* A runaway task is suspended for good at its next waiting call, before that can raise again. */
static int call_waiting(lua_State *L, fo_engine *engine, lua_CFunction call) {
  if (engine->host->enter)
    engine->host->enter(L, engine);
  fo_task *task = engine->runaway_tasks ? fo_task_current(L, engine) : NULL;
  if (task && fo_task_runaway(task) && fo_task_cancelled(task) && task->thread == L &&
      lua_isyieldable(L))
    return engine->host->park(L, task);
  return call(L);
}

static void locate_task(lua_State *L, fo_engine *engine, fo_site *site) {
  fo_site_of_task(L, fo_task_current(L, engine), site);
}

static void create(lua_State *L, const fo_host *host) {
  fo_engine *engine = fo_new_userdata(L, sizeof *engine);
  *engine = (fo_engine){.binding = {.call_waiting = call_waiting,
                                    .locate_task = locate_task,
                                    .error_made = host->error_made},
                        .host = host,
                        .clock.offset = -fo_system_time()};
  fo_link *lists[] = {&engine->roots,      &engine->services,  &engine->resources,
                      &engine->immediates, &engine->callbacks, &engine->reports};
  for (size_t i = 0; i < sizeof lists / sizeof(fo_link *); i++)
    fo_list_init(lists[i]);

  lua_createtable(L, 1, 0);
  engine->binding.scratch = lua_newthread(L);
  lua_rawseti(L, -2, 1);
  fo_set_user_table(L, -2);

  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, finalize);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  lua_setfield(L, LUA_REGISTRYINDEX, FO_ENGINE_KEY);
}

fo_engine *fo_engine_push(lua_State *L, const fo_host *host) {
  lua_getfield(L, LUA_REGISTRYINDEX, FO_ENGINE_KEY);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    create(L, host);
  }
  return fo_engine_at(L, -1);
}

void *fo_engine_new_state(lua_State *L, fo_engine *engine, size_t size) {
  void *state = memset(fo_new_userdata(L, size), 0, size);
  fo_ref_take(L, engine, -1);
  lua_pop(L, 1);
  return state;
}

/* The engine's birth and death, and its caches of freed blocks. */
#include "sched/engine.h"

#include <stdlib.h>
#include <string.h>

#include "sched/clock.h"
#include "sched/host.h"
#include "sched/loop.h"
#include "sched/report.h"
#include "sched/root.h"

#define REGISTRY_KEY "fanout.engine"

/* The address sanitizer sees a use after free only in a block that was really freed. */
#ifdef __SANITIZE_ADDRESS__
enum { CACHED_BLOCKS = 0 };
#else
enum { CACHED_BLOCKS = 1024 };
#endif

void *fo_cache_take(fo_cache *cache, size_t size) {
  void *block = cache->first;
  if (!block)
    return malloc(size);
  cache->first = *(void **)block;
  cache->count--;
  return block;
}

void fo_cache_give(fo_cache *cache, void *block) {
  if (cache->count >= CACHED_BLOCKS) {
    free(block);
    return;
  }
  *(void **)block = cache->first;
  cache->first = block;
  cache->count++;
}

static void empty_cache(fo_cache *cache) {
  while (cache->first)
    free(fo_cache_take(cache, 0));
}

static int finalize(lua_State *L) {
  fo_engine *engine = lua_touserdata(L, 1);
  if (engine->closed)
    return 0;
  engine->closed = true;
  fo_loop_check_fork(engine);
  fo_roots_abandon(engine);
  fo_failures_free(engine, &engine->reports);
  fo_loop_close(engine);
  engine->host->close(engine);
  empty_cache(&engine->task_cache);
  empty_cache(&engine->group_cache);
  free(engine->anchors.spare);
  return 0;
}

static void create(lua_State *L, const fo_host *host) {
  fo_engine *engine = fo_new_userdata(L, sizeof *engine);
  memset(engine, 0, sizeof *engine);
  engine->host = host;
  engine->clock.offset = -fo_system_time();
  fo_link *lists[] = {&engine->roots,   &engine->services,     &engine->chores,
                      &engine->reports, &engine->notices,      &engine->due_watches,
                      &engine->alarms,  &engine->suspect_pools};
  for (size_t i = 0; i < sizeof lists / sizeof(fo_link *); i++)
    fo_list_init(lists[i]);

  lua_createtable(L, 1, 0);
  engine->scratch = lua_newthread(L);
  lua_rawseti(L, -2, 1);
  fo_set_user_table(L, -2);

  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, finalize);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  lua_setfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
}

fo_engine *fo_engine_push(lua_State *L, const fo_host *host) {
  lua_getfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    create(L, host);
  }
  fo_engine *engine = lua_touserdata(L, -1);
  if (engine->closed)
    luaL_error(L, "fanout: the Lua state is closing");
  return engine;
}

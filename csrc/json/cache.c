#include "json/cache.h"

#include "sched/sched.h"

#define REGISTRY_KEY "fanout.json"

/* The most that is kept for each direction, and the most that is kept while idle. */
enum { MOST_BYTES = 8 << 20, IDLE_BYTES = 64 << 10 };

#define IDLE_TIME (2 * FO_SECOND)

struct fo_json_cache {
  fo_timer timer; /* first, so that its callback finds the cache */
  fo_engine *engine;
  fo_json_buffers buffers;
  enum { UNUSED, USED, CLOSED } state; /* use is counted from the timer's last start */
};

static void trim(fo_json_buffers *buffers, size_t most) {
  if (fo_json_parser_size(buffers->parser) >= most) {
    fo_json_parser_free(buffers->parser);
    buffers->parser = NULL;
  }
  if (buffers->text.capacity >= most)
    fo_bytes_free(&buffers->text);
}

static void check_idle(fo_engine *engine, fo_timer *timer) {
  fo_json_cache *cache = (fo_json_cache *)timer;
  if (cache->state == USED)
    fo_timer_start_background(engine, timer, fo_now(engine) + IDLE_TIME, check_idle);
  else
    trim(&cache->buffers, 0);
  cache->state = UNUSED;
}

fo_json_buffers fo_json_cache_take(fo_json_cache *cache) {
  fo_json_buffers buffers = cache->buffers;
  cache->buffers = (fo_json_buffers){0};
  return buffers;
}

void fo_json_cache_give(fo_json_cache *cache, fo_json_buffers *buffers) {
  trim(buffers, cache->state == CLOSED ? 0 : MOST_BYTES);
  if (cache->state == CLOSED)
    return;
  if (cache->buffers.parser || cache->buffers.text.memory)
    trim(&cache->buffers, 0);
  fo_bytes_consume(&buffers->text, fo_bytes_size(&buffers->text));
  cache->buffers = *buffers;
  cache->state = USED;
  if (!fo_timer_armed(&cache->timer) &&
      fo_json_parser_size(buffers->parser) + buffers->text.capacity > IDLE_BYTES) {
    check_idle(cache->engine, &cache->timer);
    fo_loop_nudge(cache->engine);
  }
}

/* The engine is older, so it is finalized later. */
static int finalize(lua_State *L) {
  fo_json_cache *cache = lua_touserdata(L, 1);
  cache->state = CLOSED;
  fo_timer_stop(cache->engine, &cache->timer);
  trim(&cache->buffers, 0);
  return 0;
}

fo_json_cache *fo_json_cache_push(lua_State *L, fo_engine *engine) {
  lua_getfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    fo_json_cache *cache = fo_new_userdata(L, sizeof *cache);
    *cache = (fo_json_cache){.engine = engine};
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, finalize);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
  }
  return lua_touserdata(L, -1);
}

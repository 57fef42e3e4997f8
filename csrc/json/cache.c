#include "json/cache.h"

#include "sched/idle.h"

#define REGISTRY_KEY "fanout.json"

/* The most that is kept for each direction, and the most that is kept while idle. */
enum { MOST_BYTES = 8 << 20, IDLE_BYTES = 64 << 10 };

struct fo_json_cache {
  fo_idle idle;
  fo_engine *engine;
  fo_json_buffers buffers;
  bool closed;
};

static void trim(fo_json_buffers *buffers, size_t most) {
  if (fo_json_parser_size(buffers->parser) >= most) {
    fo_json_parser_free(buffers->parser);
    buffers->parser = NULL;
  }
  if (buffers->text.capacity >= most)
    fo_bytes_free(&buffers->text);
}

static void release(fo_idle *idle) {
  trim(&FO_CONTAINER(idle, fo_json_cache, idle)->buffers, 0);
}

fo_json_buffers fo_json_cache_take(fo_json_cache *cache) {
  fo_json_buffers buffers = cache->buffers;
  cache->buffers = (fo_json_buffers){0};
  return buffers;
}

void fo_json_cache_give(fo_json_cache *cache, fo_json_buffers *buffers) {
  trim(buffers, cache->closed ? 0 : MOST_BYTES);
  if (cache->closed)
    return;
  if (cache->buffers.parser || cache->buffers.text.memory)
    trim(&cache->buffers, 0);
  fo_bytes_consume(&buffers->text, fo_bytes_size(&buffers->text));
  cache->buffers = *buffers;
  if (fo_json_parser_size(buffers->parser) + buffers->text.capacity > IDLE_BYTES &&
      fo_idle_note_use(cache->engine, &cache->idle))
    fo_loop_nudge(cache->engine);
}

/* The engine is older, so it is finalized later. */
static int finalize(lua_State *L) {
  fo_json_cache *cache = lua_touserdata(L, 1);
  cache->closed = true;
  fo_timer_stop(cache->engine, &cache->idle.timer);
  trim(&cache->buffers, 0);
  return 0;
}

fo_json_cache *fo_json_cache_push(lua_State *L, fo_engine *engine) {
  lua_getfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    fo_json_cache *cache = fo_new_userdata(L, sizeof *cache);
    *cache = (fo_json_cache){.idle.release = release, .engine = engine};
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, finalize);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
  }
  return lua_touserdata(L, -1);
}

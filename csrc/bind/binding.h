/* What binding C to Lua keeps for each Lua state. To this layer an engine is no more than that.
 *
 * Two rules hold for all C in fanout:
 * - A function without a lua_State parameter calls no Lua function and never raises. Only these may
 *   be called from libuv and libcurl callbacks, timers and release functions.
 * - Any Lua call that allocates may raise, and may run a finalizer that calls back into fanout. So
 *   build Lua values first, then change C state. */
#ifndef FO_BINDING_H
#define FO_BINDING_H

#include "bind/compat.h"

#define FO_ENGINE_KEY "fanout.engine" /* in the registry */

typedef struct fo_engine fo_engine;
typedef int fo_ref; /* an anchored Lua value (ref.h); 0 is nil */

typedef struct fo_site {
  char text[LUA_IDSIZE + 16]; /* "file:line" */
} fo_site;

typedef struct fo_anchors {
  fo_ref *spare;
  int spare_count, total, capacity;
} fo_anchors;

/* The first member of an engine. */
typedef struct fo_binding {
  lua_State *scratch; /* a stack for code that was given none */
  bool closed;
  fo_anchors anchors;
  fo_ref waiting_wrapper, error_metatable, library_path;

  /* The kernel's part in a call. */
  int (*call_waiting)(lua_State *L, fo_engine *engine, lua_CFunction call);
  void (*locate_task)(lua_State *L, fo_engine *engine, fo_site *site);
  void (*error_made)(lua_State *L, fo_engine *engine); /* may be NULL */
} fo_binding;

static inline fo_binding *fo_binding_of(fo_engine *engine) {
  return (fo_binding *)(void *)engine;
}

/* Raises once the state is closing. */
static inline fo_engine *fo_engine_check(lua_State *L, fo_engine *engine) {
  if (fo_binding_of(engine)->closed)
    luaL_error(L, "fanout: the Lua state is closing");
  return engine;
}

static inline fo_engine *fo_engine_at(lua_State *L, int index) {
  return fo_engine_check(L, (fo_engine *)lua_touserdata(L, index));
}

/* The engine of a function that was registered through bind.h. */
static inline fo_engine *fo_engine_of(lua_State *L) {
  return fo_engine_at(L, lua_upvalueindex(1));
}

#endif

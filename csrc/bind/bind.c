/* Functions and classes as Lua sees them. Metatables live in the registry, keyed by the address of
 * their class. */
#include "bind/bind.h"

#include <math.h>
#include <string.h>

#include "bind/ref.h"

/* The second upvalue of a waiting function. It repeats the first, to save a call into Lua. */
typedef struct waiting_function {
  fo_engine *engine;
  lua_CFunction call;
} waiting_function;

/* Every waiting function is entered through here. LuaJIT cannot go on in C after a yield, so there
 * the host wraps it in Lua, and the first result tells the wrapper what to do: the engine
 * itself means that the call's own results follow. */
static int call_waiting(lua_State *L) {
  const waiting_function *function = lua_touserdata(L, lua_upvalueindex(2));
  fo_engine *engine = fo_engine_check(L, function->engine);
  int results = fo_binding_of(engine)->call_waiting(L, engine, function->call);
#if FO_LUAJIT
  if (results >= 0) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, -++results);
  } else {
    lua_pushinteger(L, results);
    results = 1;
  }
#endif
  return results;
}

static void push_function(lua_State *L, fo_engine *engine, const fo_function *function) {
  fo_push_engine_upvalue(L, engine);
  if (!function->waiting) {
    lua_pushcclosure(L, function->call, 1);
    return;
  }
  waiting_function *waiting = fo_new_userdata(L, sizeof *waiting);
  *waiting = (waiting_function){.engine = engine, .call = function->call};
  lua_pushcclosure(L, call_waiting, 2);
#if FO_LUAJIT
  fo_ref_push(L, fo_binding_of(engine)->waiting_wrapper);
  lua_insert(L, -2);
  lua_call(L, 1, 1);
#endif
}

void fo_bind(lua_State *L, fo_engine *engine, const fo_function *functions) {
  for (; functions && functions->name; functions++) {
    push_function(L, engine, functions);
    lua_setfield(L, -2, functions->name);
  }
}

static void push_metatable(lua_State *L, const fo_class *class) {
  lua_pushlightuserdata(L, (void *)class);
  lua_rawget(L, LUA_REGISTRYINDEX);
}

void fo_class_define(lua_State *L, fo_engine *engine, const fo_class *class) {
  push_metatable(L, class);
  bool defined = !lua_isnil(L, -1);
  lua_pop(L, 1);
  if (defined)
    return;
  lua_pushlightuserdata(L, (void *)class);
  lua_newtable(L);
  lua_pushstring(L, class->name);
  lua_setfield(L, -2, "__name");
  lua_pushstring(L, class->name);
  lua_setfield(L, -2, "__metatable");
  lua_newtable(L);
  fo_bind(L, engine, class->methods);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, "methods");
  lua_setfield(L, -2, "__index");
  fo_bind(L, engine, class->metamethods);
  lua_rawset(L, LUA_REGISTRYINDEX);
}

void fo_class_push_methods(lua_State *L, const fo_class *class) {
  push_metatable(L, class);
  lua_getfield(L, -1, "methods");
  lua_replace(L, -2);
}

int fo_push_method(lua_State *L) {
  luaL_getmetafield(L, 1, "methods");
  lua_pushvalue(L, 2);
  lua_rawget(L, -2);
  return 1;
}

void *fo_object_new(lua_State *L, const fo_class *class, size_t size) {
  void *object = fo_new_userdata(L, size);
  memset(object, 0, size);
  push_metatable(L, class);
  lua_setmetatable(L, -2);
  return object;
}

void *fo_object_test(lua_State *L, int index, const fo_class *class) {
  if (lua_type(L, index) != LUA_TUSERDATA || !lua_getmetatable(L, index))
    return NULL;
  push_metatable(L, class);
  bool matches = lua_rawequal(L, -1, -2);
  lua_pop(L, 2);
  return matches ? lua_touserdata(L, index) : NULL;
}

void fo_set_count(lua_State *L, const char *name, int64_t count) {
  if (count == FO_UNLIMITED)
    lua_pushnumber(L, HUGE_VAL);
  else
    lua_pushinteger(L, (lua_Integer)count);
  lua_setfield(L, -2, name);
}

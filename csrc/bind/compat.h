/* Every difference between Lua 5.4, Lua 5.5 and LuaJIT. A LuaJIT module is often compiled against
 * plain Lua 5.1 headers, so LuaJIT's additions are declared here. */
#ifndef FO_COMPAT_H
#define FO_COMPAT_H

#include <stdbool.h>

#include <lauxlib.h>
#include <lua.h>

#if LUA_VERSION_NUM == 501

#define FO_LUAJIT 1

#ifndef LUA_OK
#define LUA_OK 0
#endif

#ifndef LUA_GCISRUNNING
#define LUA_GCISRUNNING 9
#endif

/* Weak, so that plain Lua 5.1 loads the module far enough to be told that it is not supported. */
/* NOLINTBEGIN(readability-redundant-declaration): LuaJIT's own headers have them, but not weak */
LUA_API int lua_isyieldable(lua_State *L) __attribute__((weak));
LUALIB_API void luaL_traceback(lua_State *L, lua_State *thread, const char *message, int level)
    __attribute__((weak));
/* NOLINTEND(readability-redundant-declaration) */

#define lua_rawlen lua_objlen

static inline int lua_absindex(lua_State *L, int index) {
  return index > 0 || index <= LUA_REGISTRYINDEX ? index : lua_gettop(L) + index + 1;
}

static inline bool fo_lua_supported(void) {
  return lua_isyieldable != NULL;
}

static inline void *fo_new_userdata(lua_State *L, size_t size) {
  return lua_newuserdata(L, size);
}

static inline void fo_set_user_table(lua_State *L, int index) {
  lua_setfenv(L, index);
}

static inline void fo_push_user_table(lua_State *L, int index) {
  lua_getfenv(L, index);
}

static inline int fo_resume(lua_State *thread, lua_State *from, int arguments) {
  (void)from;
  return lua_resume(thread, arguments);
}

/* The thread on which the interpreter's Ctrl-C handler sets its hook: LuaJIT's hooks are global. */
static inline lua_State *fo_hooked_thread(lua_State *L) {
  return L;
}

#elif LUA_VERSION_NUM >= 504

#define FO_LUAJIT 0

static inline bool fo_lua_supported(void) {
  return true;
}

/* A userdata with room for one user table, which must be set before it is read. */
static inline void *fo_new_userdata(lua_State *L, size_t size) {
  return lua_newuserdatauv(L, size, 1);
}

/* Pops a table and hangs it from the userdata at `index`. */
static inline void fo_set_user_table(lua_State *L, int index) {
  lua_setiuservalue(L, index, 1);
}

static inline void fo_push_user_table(lua_State *L, int index) {
  lua_getiuservalue(L, index, 1);
}

static inline int fo_resume(lua_State *thread, lua_State *from, int arguments) {
  int results = 0;
  return lua_resume(thread, from, arguments, &results);
}

static inline lua_State *fo_hooked_thread(lua_State *L) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  lua_State *thread = lua_tothread(L, -1);
  lua_pop(L, 1);
  return thread;
}

#else
#error "fanout needs Lua 5.4 or later, or LuaJIT 2.1"
#endif

/* False within a finalizer, and while the program has stopped the collector. */
static inline bool fo_collector_running(lua_State *L) {
  return lua_gc(L, LUA_GCISRUNNING, 0) == 1;
}

#endif

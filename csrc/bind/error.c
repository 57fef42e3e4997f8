/* Engine errors. They are plain Lua tables, which the collector owns. */
#include "bind/error.h"

#include <stdio.h>
#include <string.h>
#include <uv.h>

#include "base/sys.h"
#include "bind/bind.h"
#include "bind/ref.h"

/* Gives the table below them the kind and the message at the top, which makes it an error. */
static void assemble(lua_State *L, fo_engine *engine) {
  lua_setfield(L, -3, "message");
  lua_setfield(L, -2, "kind");
  fo_binding *binding = fo_binding_of(engine);
  fo_ref_push(L, binding->error_metatable);
  lua_setmetatable(L, -2);
  if (binding->error_made)
    binding->error_made(L, engine);
}

void fo_error_push(lua_State *L, fo_engine *engine, const char *kind, const char *format, ...) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_createtable(L, 0, 2);
  lua_pushstring(L, kind);
  va_list arguments;
  va_start(arguments, format);
  lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  assemble(L, engine);
}

void fo_error_push_io(lua_State *L, fo_engine *engine, int status, const char *format, ...) {
  char text[128];
  va_list arguments;
  va_start(arguments, format);
  const char *subject = lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  /* libuv knows only some of the system's errors. */
  bool known = *uv_err_name_r(status, text, sizeof text) != 'U' || !fo_errno_name(-status);
  fo_error_push(L, engine, "io", "%s: %s", subject,
                known ? uv_strerror_r(status, text, sizeof text) : strerror(-status));
  lua_remove(L, -2);
  lua_pushstring(L, known ? uv_err_name_r(status, text, sizeof text) : fo_errno_name(-status));
  lua_setfield(L, -2, "code");
}

void fo_error_push_timeout(lua_State *L, fo_engine *engine, fo_time duration, const char *what) {
  char seconds[32];
  (void)snprintf(seconds, sizeof seconds, "%.9g", fo_seconds(duration));
  fo_error_push(L, engine, "timeout", "%s timed out after %s s", what, seconds);
}

void fo_error_push_deadline(lua_State *L, fo_engine *engine, fo_time duration, const char *what) {
  fo_error_push_timeout(L, engine, duration, what);
  lua_pushnumber(L, fo_seconds(duration));
  lua_setfield(L, -2, "timeout");
}

void fo_error_wrap_reason(lua_State *L, fo_engine *engine, const char *kind, const char *message) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  bool has_reason = !lua_isnil(L, -1);
  lua_createtable(L, 0, 2 + has_reason);
  lua_pushstring(L, kind);
  lua_pushstring(L, message);
  if (has_reason) {
    lua_pushliteral(L, ": ");
    fo_push_text(L, -5);
    lua_concat(L, 3);
    lua_pushvalue(L, -4);
    lua_setfield(L, -4, "reason");
  }
  assemble(L, engine);
  lua_replace(L, -2);
}

bool fo_is_error(lua_State *L, fo_engine *engine, int index, const char *kind) {
  index = lua_absindex(L, index);
  if (!lua_istable(L, index) || !lua_getmetatable(L, index))
    return false;
  fo_ref_push(L, fo_binding_of(engine)->error_metatable);
  bool matches = lua_rawequal(L, -1, -2);
  lua_pop(L, 2);
  if (matches && kind) {
    lua_pushliteral(L, "kind");
    lua_rawget(L, index);
    matches = lua_type(L, -1) == LUA_TSTRING && strcmp(lua_tostring(L, -1), kind) == 0;
    lua_pop(L, 1);
  }
  return matches;
}

const char *fo_push_text(lua_State *L, int index) {
  index = lua_absindex(L, index);
  luaL_checkstack(L, 4, NULL);
  if (luaL_getmetafield(L, index, "__tostring")) {
    lua_pushvalue(L, index);
    if (lua_pcall(L, 1, 1, 0) == LUA_OK && lua_isstring(L, -1))
      return lua_tostring(L, -1);
    lua_pop(L, 1);
  }
  if (lua_isstring(L, index))
    lua_pushvalue(L, index);
  else if (lua_isboolean(L, index))
    lua_pushstring(L, lua_toboolean(L, index) ? "true" : "false");
  else if (lua_isnil(L, index))
    lua_pushliteral(L, "nil");
  else
    lua_pushfstring(L, "a %s", luaL_typename(L, index));
  return lua_tostring(L, -1);
}

_Noreturn int fo_raise_no_memory(lua_State *L) {
  lua_pushliteral(L, "not enough memory");
  lua_error(L);
  __builtin_unreachable();
}

static int error_tostring(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_getfield(L, 1, "kind");
  lua_pushliteral(L, ": ");
  lua_getfield(L, 1, "message");
  if (!lua_isstring(L, -1) || !lua_isstring(L, -3))
    lua_pushliteral(L, "an error without a kind or a message");
  else
    lua_concat(L, 3);
  return 1;
}

static int error_concat(lua_State *L) {
  lua_settop(L, 2);
  fo_push_text(L, 1);
  fo_push_text(L, 2);
  lua_concat(L, 2);
  return 1;
}

static int make_error(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 3);
  if (lua_type(L, 1) != LUA_TSTRING)
    fo_expected(L, 1, "fanout.error", "kind", "a string");
  if (lua_type(L, 2) != LUA_TSTRING)
    fo_expected(L, 2, "fanout.error", "message", "a string");
  if (!lua_isnil(L, 3) && !lua_istable(L, 3))
    fo_expected(L, 3, "fanout.error", "fields", "a table");
  lua_createtable(L, 0, 2);
  lua_pushvalue(L, 1);
  lua_pushvalue(L, 2);
  assemble(L, engine);
  if (lua_isnil(L, 3))
    return 1;
  fo_flatten(L, 3);
  for (lua_pushnil(L); lua_next(L, 3); lua_settop(L, 5)) {
    lua_pushvalue(L, 5);
    lua_rawget(L, 4);
    if (lua_isnil(L, -1)) {
      lua_pushvalue(L, 5);
      lua_pushvalue(L, 6);
      lua_rawset(L, 4);
    }
  }
  return 1;
}

static int is_error(lua_State *L) {
  if (!lua_isnoneornil(L, 2) && lua_type(L, 2) != LUA_TSTRING)
    fo_expected(L, 2, "fanout.is_error", "kind", "a string");
  lua_settop(L, 2);
  lua_pushboolean(L, fo_is_error(L, fo_engine_of(L), 1, lua_tostring(L, 2)));
  return 1;
}

void fo_error_open(lua_State *L, fo_engine *engine) {
  static const fo_function metamethods[] = {
      {"__tostring", error_tostring, false}, {"__concat", error_concat, false}, {0}};
  static const fo_function functions[] = {
      {"error", make_error, false}, {"is_error", is_error, false}, {0}};
  if (!fo_binding_of(engine)->error_metatable) {
    lua_newtable(L);
    fo_bind(L, engine, metamethods);
    fo_binding_of(engine)->error_metatable = fo_ref_take(L, engine, -1);
    lua_pop(L, 1);
  }
  fo_bind(L, engine, functions);
}

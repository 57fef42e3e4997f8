/* Argument checks, and the messages that they raise. */
#include <math.h>
#include <string.h>

#include "bind/bind.h"
#include "bind/error.h"
#include "bind/site.h"

_Noreturn void fo_misuse(lua_State *L, const char *format, ...) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  fo_site site;
  lua_getfield(L, LUA_REGISTRYINDEX, FO_ENGINE_KEY);
  fo_engine *engine = fo_engine_at(L, -1);
  /* A mapper such as `http.post` runs in a task that has no line of the user's. */
  if (!fo_site_of_thread(engine, L, &site))
    fo_binding_of(engine)->locate_task(L, engine, &site);
  if (strcmp(site.text, "?") != 0)
    lua_pushfstring(L, "%s: ", site.text);
  else
    lua_pushliteral(L, "");
  va_list arguments;
  va_start(arguments, format);
  lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  lua_concat(L, 2);
  lua_error(L);
  __builtin_unreachable();
}

/* Strings are named by type only, since they may hold a secret. */
static const char *describe(lua_State *L, int index) {
  int type = lua_type(L, index);
  if (type == LUA_TNUMBER && isnan(lua_tonumber(L, index)))
    return "NaN";
  if (type == LUA_TNUMBER || type == LUA_TBOOLEAN)
    return fo_push_text(L, index);
  if (type <= LUA_TNIL)
    return "nil";
  if (type == LUA_TUSERDATA && luaL_getmetafield(L, index, "__name") && lua_isstring(L, -1))
    return lua_pushfstring(L, "a %s", lua_tostring(L, -1));
  return lua_pushfstring(L, "a %s", lua_typename(L, type));
}

_Noreturn void fo_expected(lua_State *L, int index, const char *call, const char *what,
                           const char *expected) {
  fo_misuse(L, "%s: %s must be %s, got %s", call, what, expected, describe(L, index));
}

void *fo_check_object(lua_State *L, int index, const fo_class *class, const char *call,
                      const char *what) {
  void *object = fo_object_test(L, index, class);
  if (!object) {
    const char *found = describe(L, index);
    fo_misuse(L, "%s: %s must be a %s, got %s", call, what, class->name, found);
  }
  return object;
}

fo_time fo_check_duration(lua_State *L, int index, const char *call, const char *what) {
  double seconds = lua_tonumber(L, index);
  if (lua_type(L, index) != LUA_TNUMBER || isnan(seconds))
    fo_expected(L, index, call, what, "a number of seconds");
  return fo_duration(seconds);
}

int64_t fo_check_count(lua_State *L, int index, int64_t least, const char *call, const char *what) {
  double count = lua_tonumber(L, index);
  if (lua_type(L, index) != LUA_TNUMBER || count != floor(count) || count < (double)least) {
    const char *found = describe(L, index);
    fo_misuse(L, "%s: %s must be a whole number of at least %d, got %s", call, what, (int)least,
              found);
  }
  return count >= 0x1p62 ? FO_UNLIMITED : (int64_t)count;
}

inline bool fo_is_callable(lua_State *L, int index) {
  if (lua_isfunction(L, index))
    return true;
  if (lua_isnoneornil(L, index) || !luaL_getmetafield(L, index, "__call"))
    return false;
  lua_pop(L, 1);
  return true;
}

void fo_check_callable(lua_State *L, int index, const char *call, const char *what) {
  if (!fo_is_callable(L, index))
    fo_expected(L, index, call, what, "a function");
}

static int find_option(lua_State *L, int key, const char *const *names, int count) {
  size_t length = 0;
  const char *name = lua_type(L, key) == LUA_TSTRING ? lua_tolstring(L, key, &length) : "";
  for (int i = 0; i < count; i++)
    if (name[0] == names[i][0] && strcmp(name, names[i]) == 0 && strlen(name) == length)
      return i;
  return -1;
}

static _Noreturn void refuse_option(lua_State *L, int key, const char *const *names, int count,
                                    const char *call) {
  const char *name = fo_push_text(L, key);
  lua_pushliteral(L, "");
  for (int i = 0; i < count; i++) {
    lua_pushfstring(L, i ? ", %s" : "%s", names[i]);
    lua_concat(L, 2);
  }
  fo_misuse(L, "%s: unknown option '%s' (the options are %s)", call, name, lua_tostring(L, -1));
}

static bool is_metamethod(lua_State *L, int key) {
  return lua_type(L, key) == LUA_TSTRING && strncmp(lua_tostring(L, key), "__", 2) == 0;
}

/* Pushes the table that the one at `index` inherits from, if there is one. */
static bool push_base(lua_State *L, int index) {
  if (!luaL_getmetafield(L, index, "__index"))
    return false;
  bool found = lua_istable(L, -1);
  lua_pop(L, !found);
  return found;
}

void fo_flatten(lua_State *L, int index) {
  enum { LONGEST_CHAIN = 100 };
  index = lua_absindex(L, index);
  luaL_checkstack(L, LONGEST_CHAIN + LUA_MINSTACK, NULL);
  int top = lua_gettop(L);
  lua_pushvalue(L, index);
  while (push_base(L, -1))
    if (lua_gettop(L) - top > LONGEST_CHAIN)
      fo_misuse(L, "fanout: a table inherits through more than %d others", LONGEST_CHAIN);
  if (lua_gettop(L) > top + 1) {
    lua_newtable(L);
    int copy = lua_gettop(L);
    for (int table = copy - 1; table > top; table--) {
      for (lua_pushnil(L); lua_next(L, table); lua_settop(L, copy + 1)) {
        if (table > top + 1 && is_metamethod(L, -2))
          continue;
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
        lua_rawset(L, copy);
      }
    }
    lua_replace(L, index);
  }
  lua_settop(L, top);
}

int fo_check_options(lua_State *L, int index, const char *const *names, int count,
                     const char *call) {
  index = lua_absindex(L, index);
  bool given = !lua_isnoneornil(L, index);
  if (given && !lua_istable(L, index))
    fo_expected(L, index, call, "the options", "a table");
  luaL_checkstack(L, count + LUA_MINSTACK, NULL);
  int first = lua_gettop(L) + 1;
  lua_settop(L, first + count - 1);
  if (!given)
    return first;
  bool inherits = luaL_getmetafield(L, index, "__index");
  lua_pop(L, inherits);
  lua_pushvalue(L, index);
  if (inherits)
    fo_flatten(L, -1);
  for (lua_pushnil(L); lua_next(L, first + count);) {
    int option = find_option(L, -2, names, count);
    if (option < 0)
      refuse_option(L, -2, names, count, call);
    lua_replace(L, first + option);
  }
  lua_pop(L, 1);
  /* An `__index` function cannot be listed, only asked. */
  for (int i = 0; inherits && i < count; i++) {
    lua_getfield(L, index, names[i]);
    lua_replace(L, first + i);
  }
  return first;
}

static int misuse(lua_State *L) {
  fo_misuse(L, "%s", luaL_checkstring(L, 1));
}

static int check_options(lua_State *L) {
  enum { MOST_NAMES = 64 };
  const char *names[MOST_NAMES];
  const char *call = luaL_checkstring(L, 1);
  luaL_checktype(L, 3, LUA_TTABLE);
  size_t count = lua_rawlen(L, 3);
  luaL_argcheck(L, count <= MOST_NAMES, 3, "more than 64 names");
  luaL_checkstack(L, MOST_NAMES, NULL);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, 3, (int)i + 1);
    names[i] = luaL_checkstring(L, -1);
  }
  fo_check_options(L, 2, names, (int)count, call);
  return (int)count;
}

/* expected(value, call, what, expected) */
static int expected(lua_State *L) {
  fo_expected(L, 1, luaL_checkstring(L, 2), luaL_checkstring(L, 3), luaL_checkstring(L, 4));
}

static int is_callable(lua_State *L) {
  lua_pushboolean(L, fo_is_callable(L, 1));
  return 1;
}

static int flatten(lua_State *L) {
  lua_settop(L, 1);
  if (lua_istable(L, 1))
    fo_flatten(L, 1);
  return 1;
}

void fo_check_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"misuse", misuse, false},           {"check_options", check_options, false},
      {"expected", expected, false},       {"flatten", flatten, false},
      {"is_callable", is_callable, false}, {0}};
  fo_bind(L, engine, functions);
}

/* The functions of `fanout.json`. Those that need buffers run under lua_pcall, so that the buffers
 * go back to the cache whatever is raised. */
#include "bind/bind.h"
#include "bind/error.h"
#include "json/cache.h"
#include "json/decode.h"
#include "json/encode.h"
#include "json/pointer.h"
#include "json/values.h"

/* A step gets the call's two arguments, and then the buffers. */
enum { BUFFERS = 3 };

/* A finalizer may use JSON after the engine has closed. Only making an error needs it. */
static fo_engine *engine_for_error(lua_State *L) {
  return fo_engine_push(L, NULL);
}

/* Returns the text without its byte-order mark, or NULL after pushing an error. */
static const char *parse(lua_State *L, fo_json_document *document, size_t *length) {
  fo_json_buffers *buffers = lua_touserdata(L, BUFFERS);
  const char *text = lua_tolstring(L, 1, length), *cause = NULL;
  if (strncmp(text, "\xEF\xBB\xBF", 3) == 0) {
    text += 3;
    *length -= 3;
  }
  fo_json_status status = fo_json_parse(&buffers->parser, text, *length, document, &cause);
  if (status == FO_JSON_NO_MEMORY)
    fo_raise_no_memory(L);
  if (status == FO_JSON_OK)
    return text;
  fo_error_push(L, engine_for_error(L), "invalid", "the text is not JSON: %s", cause);
  lua_pushstring(L, cause);
  lua_setfield(L, -2, "cause");
  return NULL;
}

static int decode_step(lua_State *L) {
  fo_json_document document;
  size_t length;
  if (!parse(L, &document, &length))
    return fo_return_failure(L);
  if (lua_isnil(L, 2))
    fo_json_push_document(L, &document);
  else
    fo_json_push_picks(L, &document, 2);
  return 1;
}

static int raw_step(lua_State *L) {
  fo_json_document document;
  size_t length;
  const char *text = parse(L, &document, &length);
  if (!text)
    return fo_return_failure(L);
  fo_json_push_raw(L, text, length);
  return 1;
}

static int encode_step(lua_State *L) {
  fo_json_buffers *buffers = lua_touserdata(L, BUFFERS);
  fo_bytes *text = &buffers->text;
  lua_pushvalue(L, 1);
  if (fo_json_encode(L, text)) {
    lua_pushlstring(L, fo_bytes_first(text), fo_bytes_size(text));
    return 1;
  }
  const char *reason = lua_tostring(L, -2), *path = lua_tostring(L, -1);
  fo_error_push(L, engine_for_error(L), "invalid", "cannot be written as JSON: value%s %s", path,
                reason);
  return fo_return_failure(L);
}

#define CACHE lua_upvalueindex(1)
#define STEP lua_upvalueindex(2)

static int run_step(lua_State *L) {
  fo_json_cache *cache = lua_touserdata(L, CACHE);
  fo_json_buffers buffers;
  lua_settop(L, 2);
  lua_pushvalue(L, STEP);
  lua_insert(L, 1);
  lua_pushlightuserdata(L, &buffers);
  buffers = fo_json_cache_take(cache);
  int status = lua_pcall(L, BUFFERS, LUA_MULTRET, 0);
  fo_json_cache_give(cache, &buffers);
  return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

static void check_text(lua_State *L, const char *name) {
  if (lua_type(L, 1) != LUA_TSTRING)
    fo_expected(L, 1, name, "text", "a string");
}

static void check_picks(lua_State *L) {
  if (!lua_istable(L, 2))
    fo_expected(L, 2, "json.decode", "picks", "a table");
  for (lua_pushnil(L); lua_next(L, 2); lua_pop(L, 1)) {
    if (lua_type(L, -1) != LUA_TSTRING)
      fo_expected(L, -1, "json.decode", "a pick", "a JSON Pointer");
    size_t length;
    const char *pointer = lua_tolstring(L, -1, &length);
    if (!fo_json_is_pointer(pointer, length))
      fo_misuse(L, "json.decode: a pick must be a JSON Pointer such as '/user/name', got '%s'",
                pointer);
  }
}

static int json_decode(lua_State *L) {
  check_text(L, "json.decode");
  /* A mapper's second argument is its index. */
  if (lua_type(L, 2) == LUA_TNUMBER)
    lua_settop(L, 1);
  if (!lua_isnoneornil(L, 2))
    check_picks(L);
  return run_step(L);
}

static int json_raw(lua_State *L) {
  check_text(L, "json.raw");
  return run_step(L);
}

static int json_encode(lua_State *L) {
  return run_step(L) == 1 ? 1 : lua_error(L);
}

static int json_array(lua_State *L) {
  if (lua_isnoneornil(L, 1)) {
    lua_settop(L, 0);
    lua_newtable(L);
  }
  if (!lua_istable(L, 1))
    fo_expected(L, 1, "json.array", "list", "a table");
  fo_json_push_array_metatable(L);
  if (lua_getmetatable(L, 1) && !lua_rawequal(L, -1, -2))
    fo_misuse(L, "json.array: list has a metatable, which marking it would replace");
  lua_setmetatable(L, 1);
  lua_settop(L, 1);
  return 1;
}

static int json_is_big(lua_State *L) {
  size_t length;
  lua_pushboolean(L, fo_json_big_digits(L, 1, &length) != NULL);
  return 1;
}

static void bind_with_step(lua_State *L, fo_engine *engine, const char *name, lua_CFunction entry,
                           lua_CFunction step) {
  fo_json_cache_push(L, engine);
  lua_pushcfunction(L, step);
  lua_pushcclosure(L, entry, 2);
  lua_setfield(L, -2, name);
}

void fo_json_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"array", json_array, false}, {"is_big", json_is_big, false}, {0}};
  fo_json_values_open(L, engine);
  lua_newtable(L);
  fo_bind(L, engine, functions);
  bind_with_step(L, engine, "decode", json_decode, decode_step);
  bind_with_step(L, engine, "raw", json_raw, raw_step);
  bind_with_step(L, engine, "encode", json_encode, encode_step);
  lua_pushlightuserdata(L, NULL);
  lua_setfield(L, -2, "null");
  lua_setfield(L, -2, "json");
}

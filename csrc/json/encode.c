/* Each write_ function takes the value at the top. On success it leaves the stack as it was. On
 * failure it leaves the stack as it is, where every table and key on the way down can be found. */
#include "json/encode.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "bind/error.h"
#include "json/escape.h"
#include "json/values.h"

enum { TYPE_CDATA = 10 }; /* LuaJIT's, which its headers do not name */

/* The stack is grown once for this many levels. Each holds a table and a key. */
enum { LEVELS_AT_ONCE = 8, SLOTS_AT_ONCE = 2 * LEVELS_AT_ONCE + LUA_MINSTACK };

/* A list may have gaps, which become nulls, if it is short or at least half full. */
enum { SHORT_LIST = 10 };

enum { LONGEST_PATH = 200 };

typedef struct encoder {
  fo_bytes *out;
  const void *array_metatable;
  int reason, path; /* places on the stack, for a failure */
} encoder;

/* A table that is being written. */
typedef struct level {
  const struct level *outer;
  int depth;
  int table; /* its place on the stack */
} level;

static bool refuse(lua_State *L, const encoder *encode, const char *reason) {
  lua_pushstring(L, reason);
  lua_replace(L, encode->reason);
  return false;
}

/* Puts the key at the top before the path. */
static bool failed_at_key(lua_State *L, const encoder *encode) {
  static const char NAME[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  bool is_string = lua_type(L, -1) == LUA_TSTRING;
  const char *key = fo_push_text(L, -1);
  bool is_name = is_string && key[0] > '9' && key[strspn(key, NAME)] == '\0';
  lua_pushfstring(L, is_name ? ".%s" : is_string ? "[\"%s\"]" : "[%s]", key);
  lua_pushvalue(L, encode->path);
  lua_concat(L, 2);
  if (lua_rawlen(L, -1) > LONGEST_PATH) {
    lua_pushlstring(L, lua_tostring(L, -1), LONGEST_PATH);
    lua_pushliteral(L, "...");
    lua_concat(L, 2);
  }
  lua_replace(L, encode->path);
  return false;
}

static inline char *reserve(lua_State *L, fo_bytes *out, size_t size) {
  if (fo_bytes_room(out) < size && !fo_bytes_reserve(out, size))
    fo_raise_no_memory(L);
  return out->memory + out->end;
}

static inline bool put(lua_State *L, const encoder *encode, const char *text, size_t length) {
  memcpy(reserve(L, encode->out, length), text, length);
  encode->out->end += length;
  return true;
}

#define PUT(L, encode, literal) put(L, encode, "" literal, sizeof(literal) - 1)

static inline bool put_string(lua_State *L, const encoder *encode, int index) {
  size_t length;
  const char *text = lua_tolstring(L, index, &length);
  fo_json_status status = fo_json_write_string(encode->out, text, length);
  if (status == FO_JSON_NO_MEMORY)
    fo_raise_no_memory(L);
  return status == FO_JSON_OK;
}

static bool put_integer(lua_State *L, const encoder *encode, int64_t number) {
  char *to = reserve(L, encode->out, FO_JSON_NUMBER_SIZE);
  encode->out->end += (size_t)(fo_json_write_integer(to, number) - to);
  return true;
}

static bool write_number(lua_State *L, const encoder *encode) {
#if !FO_LUAJIT
  if (lua_isinteger(L, -1))
    return put_integer(L, encode, lua_tointeger(L, -1));
#endif
  double number = lua_tonumber(L, -1);
  if (!isfinite(number))
    return refuse(L, encode, isnan(number) ? "is NaN" : "is infinite");
  if (number == 0 && signbit(number))
    return PUT(L, encode, "-0.0");
  /* Readers of integers refuse a point and an exponent. */
  if (number >= -0x1p63 && number < 0x1p63 && number == (double)(int64_t)number)
    return put_integer(L, encode, (int64_t)number);
  char *to = reserve(L, encode->out, FO_JSON_NUMBER_SIZE);
  encode->out->end += (size_t)(fo_json_write_float(to, number) - to);
  return true;
}

/* LuaJIT's C API cannot read a cdata, but an int64_t prints as "12LL" and a uint64_t as "12ULL". */
static bool put_int64(lua_State *L, const encoder *encode) {
  const char *text = fo_push_text(L, -1), *digits = text + (*text == '-');
  const char *suffix = digits + strspn(digits, "0123456789");
  bool fits = suffix > digits && (strcmp(suffix, "LL") == 0 || strcmp(suffix, "ULL") == 0);
  if (fits)
    put(L, encode, text, (size_t)(suffix - text));
  lua_pop(L, 1);
  return fits;
}

/* Returns false, having written nothing, unless the value is a big number or a 64-bit integer. */
static bool put_long_integer(lua_State *L, const encoder *encode) {
  if (FO_LUAJIT && lua_type(L, -1) == TYPE_CDATA)
    return put_int64(L, encode);
  size_t length;
  const char *digits = fo_json_big_digits(L, -1, &length);
  return digits && put(L, encode, digits, length);
}

/* Whether the value at the top is this field of OpenResty's lua-cjson, which may be loaded late. */
static bool is_cjson_field(lua_State *L, const char *field) {
  static const char *const MODULES[] = {"cjson", "cjson.safe"};
  int value = lua_gettop(L);
  bool found = false;
  for (size_t i = 0; !found && i < sizeof MODULES / sizeof *MODULES; i++) {
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    if (lua_istable(L, -1))
      lua_getfield(L, -1, MODULES[i]);
    if (lua_istable(L, -1)) {
      lua_getfield(L, -1, field);
      found = lua_rawequal(L, -1, value);
    }
    lua_settop(L, value);
  }
  return found;
}

static bool write_other(lua_State *L, const encoder *encode) {
  size_t length;
  const char *raw = fo_json_raw_text(L, -1, &length);
  if (raw)
    return put(L, encode, raw, length);
  if (put_long_integer(L, encode))
    return true;
  if (is_cjson_field(L, "empty_array"))
    return PUT(L, encode, "[]");
  return refuse(L, encode, lua_pushfstring(L, "is a %s", luaL_typename(L, -1)));
}

/* The key is below the top. */
static bool write_other_key(lua_State *L, const encoder *encode, const level *object) {
  lua_pushvalue(L, -2);
  PUT(L, encode, "\"");
  size_t start = encode->out->end;
  if (lua_type(L, -1) == LUA_TNUMBER ? !write_number(L, encode) : !put_long_integer(L, encode))
    return refuse(L, encode, "has a key that is not a string or a finite number");
  lua_pushlstring(L, encode->out->memory + start, encode->out->end - start);
  lua_pushvalue(L, -1);
  lua_rawget(L, object->table);
  if (!lua_isnil(L, -1))
    return refuse(
        L, encode,
        lua_pushfstring(L, "has the key %s as a number and as a string", lua_tostring(L, -2)));
  lua_pop(L, 3);
  return PUT(L, encode, "\"");
}

/* NOLINTBEGIN(misc-no-recursion): write_table limits the depth */
static bool write_table(lua_State *L, const encoder *encode, const level *outer);

static inline bool write_value(lua_State *L, const encoder *encode, const level *outer) {
  switch (lua_type(L, -1)) {
  case LUA_TSTRING:
    return put_string(L, encode, -1) || refuse(L, encode, "is a string that is not UTF-8");
  case LUA_TNUMBER:
    return write_number(L, encode);
  case LUA_TTABLE:
    return write_table(L, encode, outer);
  case LUA_TBOOLEAN:
    return lua_toboolean(L, -1) ? PUT(L, encode, "true") : PUT(L, encode, "false");
  case LUA_TNIL:
    return PUT(L, encode, "null");
  case LUA_TLIGHTUSERDATA:
    return lua_touserdata(L, -1) ? write_other(L, encode) : PUT(L, encode, "null");
  default:
    return write_other(L, encode);
  }
}

/* The first key and its value are at the top, above the table. */
static bool write_members(lua_State *L, const encoder *encode, const level *object) {
  PUT(L, encode, "{");
  do {
    if (lua_type(L, -2) != LUA_TSTRING) {
      if (!write_other_key(L, encode, object))
        return false;
    } else if (!put_string(L, encode, -2)) {
      return refuse(L, encode, "has a key that is not UTF-8");
    }
    PUT(L, encode, ":");
    if (!write_value(L, encode, object)) {
      lua_settop(L, object->table + 1);
      return failed_at_key(L, encode);
    }
    PUT(L, encode, ",");
    lua_pop(L, 1);
  } while (lua_next(L, object->table));
  encode->out->memory[encode->out->end - 1] = '}';
  return true;
}

/* With `inherits`, a missing item is looked for through the table's __index. */
static bool write_items(lua_State *L, const encoder *encode, const level *list, int length,
                        bool inherits) {
  if (length == 0)
    return PUT(L, encode, "[]");
  PUT(L, encode, "[");
  for (int index = 0; index++ < length;) {
    if (inherits) {
      lua_pushinteger(L, index);
      lua_gettable(L, list->table);
    } else {
      lua_rawgeti(L, list->table, index);
    }
    if (!write_value(L, encode, list)) {
      lua_settop(L, list->table);
      lua_pushinteger(L, index);
      return failed_at_key(L, encode);
    }
    PUT(L, encode, ",");
    lua_pop(L, 1);
  }
  encode->out->memory[encode->out->end - 1] = ']';
  return true;
}

/* Whether the key below the top can be a position in a list. */
static inline bool read_position(lua_State *L, double *position) {
  if (lua_type(L, -2) != LUA_TNUMBER)
    return false;
  *position = lua_tonumber(L, -2);
  return *position >= 1 && (*position > INT_MAX || *position == (int)*position);
}

typedef enum marking {
  UNMARKED,
  FOREIGN,        /* a metatable that says nothing of JSON */
  ARRAY,          /* by json.array */
  ARRAY_IF_EMPTY, /* cjson.empty_array_mt */
  ARRAY_TO_BORDER /* cjson.array_mt, which ignores all other keys */
} marking;

static marking read_marking(lua_State *L, const encoder *encode) {
  if (!lua_getmetatable(L, -1))
    return UNMARKED;
  marking mark = lua_topointer(L, -1) == encode->array_metatable ? ARRAY
                 : is_cjson_field(L, "array_mt")                 ? ARRAY_TO_BORDER
                 : is_cjson_field(L, "empty_array_mt")           ? ARRAY_IF_EMPTY
                                                                 : FOREIGN;
  lua_pop(L, 1);
  return mark;
}

/* Writes a list if every key is a position, and otherwise an object. */
static bool write_by_keys(lua_State *L, const encoder *encode, const level *table, marking mark) {
  double count = 0, last = 0, position;
  for (lua_pushnil(L); lua_next(L, table->table); lua_pop(L, 1)) {
    if (read_position(L, &position)) {
      count++;
      last = position > last ? position : last;
      continue;
    }
    if (mark == ARRAY)
      return refuse(L, encode, "is an array with a key that is not a position");
    if (count > 0) {
      lua_settop(L, table->table);
      lua_pushnil(L);
      lua_next(L, table->table);
    }
    return write_members(L, encode, table);
  }
  if (count == 0 && mark != ARRAY && mark != ARRAY_IF_EMPTY)
    return PUT(L, encode, "{}");
  if (last > INT_MAX - 1 || (last > SHORT_LIST && last > 2 * count))
    return refuse(L, encode, "is a list that is mostly gaps (an object needs string keys)");
  return write_items(L, encode, table, (int)last, mark == FOREIGN);
}

/* The result of the table's __len is at the top. */
static bool write_by_length(lua_State *L, const encoder *encode, const level *list) {
  double length = lua_type(L, -1) == LUA_TNUMBER ? lua_tonumber(L, -1) : -1;
  lua_pop(L, 1);
  if (length >= 0 && length < INT_MAX)
    return write_items(L, encode, list, (int)length, true);
  return refuse(L, encode, "has a __len that gives no length");
}

static bool contains_itself(lua_State *L, const level *table) {
  for (const level *outer = table->outer; outer; outer = outer->outer)
    if (lua_rawequal(L, outer->table, table->table))
      return true;
  return false;
}

static bool write_table(lua_State *L, const encoder *encode, const level *outer) {
  const level table = {outer, outer ? outer->depth + 1 : 1, lua_gettop(L)};
  if (table.depth % LEVELS_AT_ONCE == 0)
    luaL_checkstack(L, SLOTS_AT_ONCE, NULL);
  /* The depth limit would end a cycle too, but only after writing it a thousand times. */
  if (table.depth >= LEVELS_AT_ONCE && (table.depth & (table.depth - 1)) == 0 &&
      contains_itself(L, &table))
    return refuse(L, encode, "contains itself");
  if (table.depth > FO_JSON_MAX_DEPTH)
    return refuse(L, encode, "is nested more than 1000 levels deep");

  marking mark = read_marking(L, encode);
  if (mark == ARRAY_TO_BORDER)
    return write_items(L, encode, &table, (int)lua_rawlen(L, -1), false);
  if (mark == FOREIGN && luaL_callmeta(L, table.table, "__len"))
    return write_by_length(L, encode, &table);
  return write_by_keys(L, encode, &table, mark);
}
/* NOLINTEND(misc-no-recursion) */

bool fo_json_encode(lua_State *L, fo_bytes *out) {
  luaL_checkstack(L, SLOTS_AT_ONCE, NULL);
  int value = lua_gettop(L);
  fo_json_push_array_metatable(L);
  const encoder encode = {out, lua_topointer(L, -1), .reason = value + 1, .path = value + 2};
  lua_pushliteral(L, "");
  lua_pushvalue(L, value);
  bool written = write_value(L, &encode, NULL);
  lua_settop(L, written ? value : encode.path);
  return written;
}

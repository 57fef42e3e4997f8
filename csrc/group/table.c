/* Reads a combinator's table of entries into a list, in the order in which they start. */
#include <stdlib.h>
#include <string.h>

#include "group/group.h"

typedef struct sort_key {
  const char *name; /* NULL for a number, which sorts first */
  size_t length;
  double number;
  int position;
} sort_key;

static int compare_keys(const void *left, const void *right) {
  const sort_key *a = left;
  const sort_key *b = right;
  if (!a->name != !b->name)
    return a->name ? 1 : -1;
  if (!a->name)
    return (a->number > b->number) - (a->number < b->number);
  int order = memcmp(a->name, b->name, a->length < b->length ? a->length : b->length);
  return order ? order : (a->length > b->length) - (a->length < b->length);
}

/* Pushes the table's values and its keys as two lists, in the order of the keys. */
static fo_table_shape read_keyed(lua_State *L, int index, const char *call) {
  fo_table_shape shape = {0};
  int base = lua_gettop(L);
  lua_newtable(L);
  for (lua_pushnil(L); lua_next(L, index);) {
    int type = lua_type(L, -2);
    if (type != LUA_TSTRING && type != LUA_TNUMBER)
      fo_expected(L, -2, call, "each key", "a number or a name");
    shape.named |= type == LUA_TSTRING;
    lua_pop(L, 1);
    lua_pushvalue(L, -1);
    lua_rawseti(L, base + 1, (int)++shape.count);
  }
  int count = (int)shape.count;
  sort_key *keys = fo_new_userdata(L, (size_t)count * sizeof *keys);
  for (int i = 0; i < count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, base + 1, i + 1);
    keys[i] = (sort_key){.position = i + 1};
    if (lua_type(L, -1) == LUA_TSTRING)
      keys[i].name = lua_tolstring(L, -1, &keys[i].length);
    else
      keys[i].number = lua_tonumber(L, -1);
  }
  qsort(keys, (size_t)count, sizeof *keys, compare_keys);
  lua_createtable(L, count, 0);
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, base + 1, keys[i].position);
    lua_pushvalue(L, -1);
    lua_rawget(L, index);
    lua_rawseti(L, base + 3, i + 1);
    lua_rawseti(L, base + 4, i + 1);
  }
  lua_replace(L, base + 2);
  lua_replace(L, base + 1);
  return shape;
}

/* Whether the table's keys are exactly 1 to `length`. Copies it to the list at `copy`, if given. */
static bool read_list(lua_State *L, int index, size_t length, int copy) {
  size_t count = 0;
  for (lua_pushnil(L); lua_next(L, index); count++) {
    double key = lua_type(L, -2) == LUA_TNUMBER ? lua_tonumber(L, -2) : 0;
    if (!(key >= 1 && key <= (double)length) || key != (int)key) {
      lua_pop(L, 2);
      return false;
    }
    if (copy)
      lua_rawseti(L, copy, (int)key);
    else
      lua_pop(L, 1);
  }
  return count == length;
}

/* The entries and their keys are at the top. */
static int64_t check_work(lua_State *L, int64_t count, const char *call) {
  int64_t watched = 0;
  for (int i = 1; i <= count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, -2, i);
    if (fo_is_callable(L, -1))
      continue;
    if (!fo_future_test(L, -1)) {
      if (lua_isnil(L, -2))
        lua_pushinteger(L, i);
      else
        lua_rawgeti(L, -2, i);
      const char *what = lua_pushfstring(L, "entry %s", lua_tostring(L, -1));
      fo_expected(L, -3, call, what,
                  "a function, a task or a future (a plain value means that the work already ran)");
    }
    watched++;
  }
  return watched;
}

fo_table_shape fo_table_read(lua_State *L, int index, fo_input input, bool shared,
                             const char *call) {
  /* The length of a table with holes can be anything, so a huge one is checked before it is used
   * as a size. */
  enum { TRUSTED_LENGTH = 1 << 24 };
  size_t length = lua_rawlen(L, index);
  bool list = length <= TRUSTED_LENGTH || (length < INT32_MAX && read_list(L, index, length, 0));
  if (shared || !list)
    lua_pushvalue(L, index);
  else
    lua_createtable(L, (int)length, 0);
  fo_table_shape shape = {.count = (int64_t)length};
  if (list && read_list(L, index, length, shared ? 0 : lua_gettop(L))) {
    lua_pushnil(L);
  } else {
    lua_pop(L, 1);
    shape = read_keyed(L, index, call);
  }
  if (input == FO_WORK)
    shape.watched = check_work(L, shape.count, call);
  return shape;
}

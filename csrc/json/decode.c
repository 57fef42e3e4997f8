#include "json/decode.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "json/pointer.h"
#include "json/repair.h"
#include "json/values.h"

/* Up to here a float holds every whole number. */
#define MOST_EXACT ((int64_t)1 << 53)

/* The stack is grown once for this many levels. Each holds a table and a key. */
enum { LEVELS_AT_ONCE = 8, SLOTS_AT_ONCE = 2 * LEVELS_AT_ONCE + LUA_MINSTACK };

/* The items of a list mostly have the same keys in the same order, and copying a string costs less
 * than interning it again. So an item leaves its first keys on the stack for the next one. */
enum { KEPT_KEYS = 32 };

typedef struct builder {
  fo_json_document document;
  int array_metatable; /* its place on the stack, below the kept keys */
  int next_key;        /* the kept key that is expected next, or KEPT_KEYS for none */
  struct kept_key {
    const char *text;
    size_t length;
  } keys[KEPT_KEYS];
} builder;

static void push_signed(lua_State *L, int64_t number) {
  if (!FO_LUAJIT) {
    lua_pushinteger(L, (lua_Integer)number);
  } else if (number >= -MOST_EXACT && number <= MOST_EXACT) {
    lua_pushnumber(L, (lua_Number)number);
  } else {
    /* Even one that a float happens to hold: tostring would round it, and its neighbours are big.
     */
    char digits[FO_JSON_NUMBER_SIZE];
    fo_json_push_big(L, digits, (size_t)(fo_json_write_integer(digits, number) - digits));
  }
}

static void push_unsigned(lua_State *L, const fo_json_document *document, uint64_t number) {
  if (document->long_integers) {
    assert(number >= FO_JSON_FIRST_PLACEHOLDER);
    const char *digits = document->long_integers + (number - FO_JSON_FIRST_PLACEHOLDER);
    fo_json_push_big(L, digits, 1 + strspn(digits + 1, "0123456789"));
  } else {
    char digits[FO_JSON_NUMBER_SIZE];
    fo_json_push_big(L, digits, (size_t)snprintf(digits, sizeof digits, "%" PRIu64, number));
  }
}

static void push_float(lua_State *L, fo_json_node node) {
  double number;
  memcpy(&number, node + 1, sizeof number);
  bool whole = !FO_LUAJIT && fabs(number) <= (double)MOST_EXACT &&
               number == (double)(int64_t)number && (number != 0 || !signbit(number));
  if (whole)
    lua_pushinteger(L, (lua_Integer)number);
  else
    lua_pushnumber(L, number);
}

static inline void push_string(lua_State *L, const builder *build, fo_json_node node) {
  size_t length;
  const char *text = fo_json_string(&build->document, node, &length);
  lua_pushlstring(L, text, length);
}

static inline void push_key(lua_State *L, builder *build, fo_json_node node) {
  if (build->next_key == KEPT_KEYS) {
    push_string(L, build, node);
    return;
  }
  size_t length;
  const char *text = fo_json_string(&build->document, node, &length);
  struct kept_key *kept = &build->keys[build->next_key++];
  int place = build->array_metatable + build->next_key;
  if (kept->length != length || !kept->text || memcmp(kept->text, text, length) != 0) {
    *kept = (struct kept_key){text, length};
    lua_pushlstring(L, text, length);
    lua_replace(L, place);
  }
  lua_pushvalue(L, place);
}

/* NOLINTBEGIN(misc-no-recursion): the parser has limited the depth */
static fo_json_node push_table(lua_State *L, builder *build, fo_json_node node, int depth);

/* Returns the node after the value. */
static inline fo_json_node push_value(lua_State *L, builder *build, fo_json_node node, int depth) {
  switch (fo_json_type(node)) {
  case FO_JSON_STRING:
    push_string(L, build, node);
    return node + 1;
  case FO_JSON_SIGNED:
    push_signed(L, (int64_t)node[1]);
    return node + 2;
  case FO_JSON_UNSIGNED:
    push_unsigned(L, &build->document, node[1]);
    return node + 2;
  case FO_JSON_FLOAT:
    push_float(L, node);
    return node + 2;
  case FO_JSON_TRUE:
  case FO_JSON_FALSE:
    lua_pushboolean(L, fo_json_type(node) == FO_JSON_TRUE);
    return node + 1;
  case FO_JSON_NULL:
    lua_pushlightuserdata(L, NULL);
    return node + 1;
  default:
    return push_table(L, build, node, depth + 1);
  }
}

static fo_json_node push_table(lua_State *L, builder *build, fo_json_node node, int depth) {
  assert(depth <= FO_JSON_MAX_DEPTH);
  if (depth % LEVELS_AT_ONCE == 0)
    luaL_checkstack(L, SLOTS_AT_ONCE, NULL);
  fo_json_node close = fo_json_close(&build->document, node);
  if (fo_json_type(node) == FO_JSON_ARRAY) {
    lua_createtable(L, fo_json_count(node++), 0);
    int outer_key = build->next_key, first_key = outer_key == KEPT_KEYS ? 0 : outer_key;
    for (int index = 1; node < close; index++) {
      build->next_key = first_key;
      node = push_value(L, build, node, depth);
      lua_rawseti(L, -2, index);
    }
    if (outer_key == KEPT_KEYS)
      build->next_key = KEPT_KEYS;
    lua_pushvalue(L, build->array_metatable);
    lua_setmetatable(L, -2);
  } else {
    assert(fo_json_type(node) == FO_JSON_OBJECT);
    lua_createtable(L, 0, fo_json_count(node++));
    while (node < close) {
      push_key(L, build, node);
      node = push_value(L, build, node + 1, depth);
      lua_rawset(L, -3);
    }
  }
  return close + 1;
}
/* NOLINTEND(misc-no-recursion) */

static builder start(lua_State *L, const fo_json_document *document) {
  luaL_checkstack(L, SLOTS_AT_ONCE + KEPT_KEYS, NULL);
  fo_json_push_array_metatable(L);
  int top = lua_gettop(L);
  lua_settop(L, top + KEPT_KEYS);
  return (builder){.document = *document, .array_metatable = top, .next_key = KEPT_KEYS};
}

void fo_json_push_document(lua_State *L, const fo_json_document *document) {
  builder build = start(L, document);
  push_value(L, &build, fo_json_root(document), 0);
  lua_replace(L, build.array_metatable);
  lua_settop(L, build.array_metatable);
}

void fo_json_push_picks(lua_State *L, const fo_json_document *document, int picks) {
  builder build = start(L, document);
  lua_createtable(L, 0, 4);
  for (lua_pushnil(L); lua_next(L, picks); lua_pop(L, 1)) {
    size_t length = 0;
    const char *pointer = lua_tolstring(L, -1, &length);
    /* The caller has checked the picks, but a finalizer may have changed them since. */
    bool usable = pointer && fo_json_is_pointer(pointer, length);
    fo_json_node node = usable ? fo_json_find(document, pointer, length) : NULL;
    if (node) {
      lua_pushvalue(L, -2);
      push_value(L, &build, node, 0);
      lua_rawset(L, -5);
    }
  }
  lua_replace(L, build.array_metatable);
  lua_settop(L, build.array_metatable);
}

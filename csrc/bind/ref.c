/* Anchors. The engine frees the list of spare slots; the slots go with the registry. */
#include "bind/ref.h"

#include <stdlib.h>

#include "bind/error.h"

/* The registry's newest slots may be in its hash part, which is slower than its array. So more are
 * made than are needed, and the oldest are handed out first. */
enum { SURPLUS = 256 };

static void reverse(fo_ref *first, fo_ref *last) {
  for (; first < last; first++, last--) {
    fo_ref swapped = *first;
    *first = *last;
    *last = swapped;
  }
}

void fo_refs_grow(lua_State *L, fo_engine *engine, int count) {
  fo_anchors *anchors = &fo_binding_of(engine)->anchors;
  luaL_checkstack(L, 2, NULL);
  int first_new = anchors->spare_count;
  while (anchors->spare_count < count + SURPLUS) {
    /* Room for every slot ever made means that dropping one cannot fail. */
    if (anchors->total == anchors->capacity) {
      int capacity = anchors->capacity ? anchors->capacity * 2 : 64;
      fo_ref *spare = realloc(anchors->spare, (size_t)capacity * sizeof *spare);
      if (!spare)
        fo_raise_no_memory(L);
      anchors->spare = spare;
      anchors->capacity = capacity;
    }
    lua_pushboolean(L, false);
    fo_ref ref = luaL_ref(L, LUA_REGISTRYINDEX);
    anchors->spare[anchors->spare_count++] = ref;
    anchors->total++;
  }
  reverse(&anchors->spare[first_new], &anchors->spare[anchors->spare_count - 1]);
}

void fo_ref_set(lua_State *L, fo_engine *engine, fo_ref *ref, int index) {
  fo_ref taken = fo_ref_take(L, engine, index);
  fo_ref_drop(engine, ref);
  *ref = taken;
}

fo_ref fo_ref_copy(lua_State *L, fo_engine *engine, fo_ref ref) {
  fo_ref_push(L, ref);
  fo_ref copy = fo_ref_take(L, engine, -1);
  lua_pop(L, 1);
  return copy;
}

bool fo_ref_holds(lua_State *L, fo_ref ref, int index) {
  fo_ref_push(L, ref);
  bool same = lua_rawequal(L, index < 0 ? index - 1 : index, -1);
  lua_pop(L, 1);
  return same;
}

void fo_push_weak_values(lua_State *L) {
  lua_newtable(L);
  lua_createtable(L, 0, 1);
  lua_pushliteral(L, "v");
  lua_setfield(L, -2, "__mode");
  lua_setmetatable(L, -2);
}

void fo_pack(lua_State *L, int index, int count) {
  luaL_checkstack(L, 2, NULL);
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    lua_pushvalue(L, index + i);
    lua_rawseti(L, -2, i + 1);
  }
}

void fo_unpack(lua_State *L, int count) {
  luaL_checkstack(L, count + LUA_MINSTACK, "too many values");
  int table = lua_gettop(L);
  for (int i = 1; i <= count; i++)
    lua_rawgeti(L, table, i);
  lua_remove(L, table);
}

void fo_values_push_second(lua_State *L, const fo_values *values) {
  fo_ref_push(L, values->rest);
  if (values->count > 2) {
    lua_rawgeti(L, -1, 2);
    lua_remove(L, -2);
  }
}

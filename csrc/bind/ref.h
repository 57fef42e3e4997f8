/* Anchors for the Lua values of work in flight. They are registry slots that the engine keeps for
 * good and hands out again, so taking a reserved one cannot raise and dropping one runs no Lua.
 * What a long-lived object refers to belongs in its user table instead, where cycles are collected.
 */
#ifndef FO_REF_H
#define FO_REF_H

#include <assert.h>

#include "bind/binding.h"

void fo_refs_grow(lua_State *L, fo_engine *engine, int count);

/* After this, `count` calls of fo_ref_take cannot raise. It may raise, but runs no finalizer. */
static inline void fo_refs_reserve(lua_State *L, fo_engine *engine, int count) {
  if (fo_binding_of(engine)->anchors.spare_count < count)
    fo_refs_grow(L, engine, count);
}

/* Anchors the value at the top, which must not be nil, and pops it. */
static inline fo_ref fo_ref_pop(lua_State *L, fo_engine *engine) {
  assert(!lua_isnil(L, -1));
  fo_refs_reserve(L, engine, 1);
  fo_anchors *anchors = &fo_binding_of(engine)->anchors;
  fo_ref ref = anchors->spare[--anchors->spare_count];
  lua_rawseti(L, LUA_REGISTRYINDEX, ref);
  return ref;
}

/* Anchors the value at `index`, and leaves the stack as it was. */
static inline fo_ref fo_ref_take(lua_State *L, fo_engine *engine, int index) {
  if (lua_type(L, index) <= LUA_TNIL)
    return 0;
  lua_pushvalue(L, index);
  return fo_ref_pop(L, engine);
}

static inline void fo_ref_push(lua_State *L, fo_ref ref) {
  if (ref)
    lua_rawgeti(L, LUA_REGISTRYINDEX, ref);
  else
    lua_pushnil(L);
}

/* Lets go of the value and zeroes `*ref`. The slot holds false, because luaL_ref would take a nil
 * for the end of the registry. */
static inline void fo_ref_drop(fo_engine *engine, fo_ref *ref) {
  if (!*ref)
    return;
  fo_binding *binding = fo_binding_of(engine);
  if (!binding->closed) {
    lua_pushboolean(binding->scratch, false);
    lua_rawseti(binding->scratch, LUA_REGISTRYINDEX, *ref);
    binding->anchors.spare[binding->anchors.spare_count++] = *ref;
  }
  *ref = 0;
}

/* Drops several, given their addresses. */
#define FO_REFS_DROP(engine, ...)                                                                  \
  do {                                                                                             \
    fo_ref *const dropped[] = {__VA_ARGS__};                                                       \
    _Pragma("GCC unroll 16") for (size_t i = 0; i < sizeof dropped / sizeof(fo_ref *); i++)        \
        fo_ref_drop(engine, dropped[i]);                                                           \
  } while (0)

/* Replaces what `*ref` holds with the value at `index`. */
void fo_ref_set(lua_State *L, fo_engine *engine, fo_ref *ref, int index);

/* A second ref of the same value. */
fo_ref fo_ref_copy(lua_State *L, fo_engine *engine, fo_ref ref);

bool fo_ref_holds(lua_State *L, fo_ref ref, int index);

/* Pushes a new table that anchors none of its values. */
void fo_push_weak_values(lua_State *L);

/* A list of arguments or results. One or two, the usual cases, need no table. */
typedef struct fo_values {
  int count;
  fo_ref first;
  fo_ref rest; /* the second of two values, or a table of all of them */
} fo_values;

/* Pushes a table of the `count` values from `index` on. */
void fo_pack(lua_State *L, int index, int count);

/* Pushes the first `count` values of the table at the top, in its place. */
void fo_unpack(lua_State *L, int count);

/* Does the allocating part of taking the `count` values from the absolute `index` to the top. The
 * first two stay where they are. */
static inline void fo_values_prepare_counted(lua_State *L, int index, int count) {
  if (count <= 2)
    return;
  fo_pack(L, index, count);
  lua_insert(L, index + 2);
  lua_settop(L, index + 2);
}

/* The same, and returns their count. */
static inline int fo_values_prepare(lua_State *L, int index) {
  int count = lua_gettop(L) - index + 1;
  fo_values_prepare_counted(L, index, count);
  return count;
}

/* Anchors prepared values in an empty list, with two refs at most. */
static inline void fo_values_take(lua_State *L, fo_engine *engine, fo_values *values, int index,
                                  int count) {
  fo_refs_reserve(L, engine, 2);
  values->count = count;
  if (count > 0)
    values->first = fo_ref_take(L, engine, index);
  if (count > 1)
    values->rest = fo_ref_take(L, engine, index + (count > 2 ? 2 : 1));
}

static inline int fo_values_push(lua_State *L, const fo_values *values) {
  if (values->count == 1 || values->count == 2)
    fo_ref_push(L, values->first);
  if (values->count > 1)
    fo_ref_push(L, values->rest);
  if (values->count > 2)
    fo_unpack(L, values->count);
  return values->count;
}

void fo_values_push_second(lua_State *L, const fo_values *values);

static inline void fo_values_drop(fo_engine *engine, fo_values *values) {
  fo_ref_drop(engine, &values->first);
  fo_ref_drop(engine, &values->rest);
  values->count = 0;
}

#endif

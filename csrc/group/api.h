/* The calls that make a group, as Lua sees them. */
#ifndef FO_GROUP_API_H
#define FO_GROUP_API_H

#include "bind/bind.h"

/* In the registry: a set of the functions that pairs and ipairs return. */
#define FO_TABLE_ITERATORS "fanout.table_iterators"

extern const fo_class fo_pool_class;

int fo_pool_run(lua_State *L);
int fo_pool_map(lua_State *L);

void fo_combinators_open(lua_State *L, fo_engine *engine);
void fo_pool_open(lua_State *L, fo_engine *engine);

#endif

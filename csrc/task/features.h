/* The features of a task that only Lua calls. Each adds its functions to the table at the top. */
#ifndef FO_FEATURES_H
#define FO_FEATURES_H

#include "bind/binding.h"

void fo_time_open(lua_State *L, fo_engine *engine);
void fo_shield_open(lua_State *L, fo_engine *engine);
void fo_defer_open(lua_State *L, fo_engine *engine);
void fo_context_open(lua_State *L, fo_engine *engine);

#endif

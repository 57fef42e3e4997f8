/* The parts of the core that only Lua calls. Each adds its functions to the table at the top. */
#ifndef FO_OPEN_H
#define FO_OPEN_H

#include "sched/engine.h"

void fo_sleep_open(lua_State *L, fo_engine *engine);
void fo_combinators_open(lua_State *L, fo_engine *engine);
void fo_inspect_open(lua_State *L, fo_engine *engine);

#endif

/* Ways to see what is running. Each adds its functions to the table at the top. */
#ifndef FO_INSPECT_H
#define FO_INSPECT_H

#include "bind/binding.h"

void fo_dump_open(lua_State *L, fo_engine *engine);
void fo_trace_open(lua_State *L, fo_engine *engine);

#endif

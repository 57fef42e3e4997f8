/* The host of a plain Lua process, and of nginx before it has a request. */
#ifndef FO_STANDALONE_H
#define FO_STANDALONE_H

#include "sched/host.h"

extern const fo_host fo_standalone_host;

/* Ends the wait of the task that `L` has just resumed. */
int fo_standalone_collect(lua_State *L);

/* Adds the functions that the host's Lua half needs to the table at the top. */
void fo_standalone_open(lua_State *L, fo_engine *engine);

#endif

/* The host of a plain Lua process. nginx uses it before it has a loop, and the luv host for calls
 * that block. */
#ifndef FO_STANDALONE_H
#define FO_STANDALONE_H

#include "sched/host.h"

extern const fo_host fo_standalone_host;

/* Takes a step of each task that is ready in some other root. */
typedef void fo_background(lua_State *L, fo_engine *engine);

/* Opens the root and blocks until it has ended. Returns as fo_root_collect does. `background` may
 * be NULL. */
int fo_standalone_serve(lua_State *L, fo_root *root, fo_background *background);

/* Adds the functions that the host's Lua half needs to the table at the top. */
void fo_standalone_open(lua_State *L, fo_engine *engine);

#endif

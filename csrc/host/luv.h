/* The host inside another libuv loop, such as luv's or Neovim's. It replaces the standalone host
 * when the program asks. It knows that loop only through its Lua half. */
#ifndef FO_LUV_H
#define FO_LUV_H

#include "sched/host.h"

/* Adds the field `luv`, with the functions that the host's Lua half needs, to the table at the top.
 */
void fo_luv_open(lua_State *L, fo_engine *engine);

#endif

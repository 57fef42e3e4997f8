/* TCP client sockets for Lua, with LuaSocket's methods and results. */
#ifndef FO_TCP_H
#define FO_TCP_H

#include "sched/engine.h"

void fo_tcp_open(lua_State *L, fo_engine *engine);

#endif

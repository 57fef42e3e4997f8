/* URLs, for Lua. */
#ifndef FO_HTTP_LUA_URL_H
#define FO_HTTP_LUA_URL_H

#include "sched/sched.h"

/* Adds the functions to the table at the top. */
void fo_url_open(lua_State *L, fo_engine *engine);

#endif

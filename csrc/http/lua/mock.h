/* The mock transport as lua/fanout/testing.lua drives it. */
#ifndef FO_HTTP_LUA_MOCK_H
#define FO_HTTP_LUA_MOCK_H

#include "http/transport.h"

/* The transport at `index`, or NULL for nil. */
fo_transport *fo_check_transport(lua_State *L, int index);

/* Adds `mock` to the table at the top. */
void fo_mock_open(lua_State *L, fo_engine *engine);

#endif

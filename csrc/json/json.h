/* JSON for Lua: the C half of `fanout.json`. */
#ifndef FO_JSON_H
#define FO_JSON_H

#include "sched/engine.h"

/* The digits of a big number, with its sign and a final NUL, or NULL for any other value. They last
 * as long as the value. */
const char *fo_json_big_digits(lua_State *L, int index, size_t *length);

void fo_json_open(lua_State *L, fo_engine *engine);

#endif

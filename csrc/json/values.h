/* The values that JSON needs and Lua lacks: big numbers, raw texts and arrays that may be empty.
 * The collector owns them all. */
#ifndef FO_JSON_VALUES_H
#define FO_JSON_VALUES_H

#include "json/json.h"

void fo_json_values_open(lua_State *L, fo_engine *engine);

/* Equal digits give the same userdata, which is what makes them one table key. */
void fo_json_push_big(lua_State *L, const char *digits, size_t length);

void fo_json_push_raw(lua_State *L, const char *text, size_t length);

/* NULL for any other value. */
const char *fo_json_raw_text(lua_State *L, int index, size_t *length);

void fo_json_push_array_metatable(lua_State *L);

#endif

/* Writes Lua values as JSON. */
#ifndef FO_JSON_ENCODE_H
#define FO_JSON_ENCODE_H

#include "base/buffer.h"
#include "bind/compat.h"

/* Appends the value at the top. If JSON cannot hold it, returns false with two strings at the top:
 * the reason, such as "is NaN", and then the path, such as ".items[3]", which is empty for the
 * value itself. */
bool fo_json_encode(lua_State *L, fo_bytes *out);

#endif

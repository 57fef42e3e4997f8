/* Slices of text, to and from Lua. */
#ifndef FO_HTTP_SLICE_H
#define FO_HTTP_SLICE_H

#include "bind/bind.h"
#include "http/text.h"

/* At NULL unless the value is a string. */
static inline fo_slice fo_to_slice(lua_State *L, int index) {
  fo_slice text = {NULL, 0};
  if (lua_type(L, index) == LUA_TSTRING)
    text.at = lua_tolstring(L, index, &text.size);
  return text;
}

static inline fo_slice fo_check_slice(lua_State *L, int index, const char *call, const char *what) {
  if (lua_type(L, index) != LUA_TSTRING)
    fo_expected(L, index, call, what, "a string");
  return fo_to_slice(L, index);
}

static inline void fo_push_slice(lua_State *L, fo_slice text) {
  lua_pushlstring(L, text.at, text.size);
}

#endif

/* Passes strings between Lua and the I/O modules. */
#ifndef FO_IO_TEXT_H
#define FO_IO_TEXT_H

#include <string.h>

#include "base/buffer.h"
#include "bind/bind.h"

#if FO_LUAJIT

#define FO_TEXT_KEY "fanout.text"

static inline int fo_store_text(lua_State *L) {
  const fo_bytes *text = lua_touserdata(L, 1);
  lua_pushlstring(L, fo_bytes_first(text), fo_bytes_size(text));
  lua_setfield(L, LUA_REGISTRYINDEX, FO_TEXT_KEY);
  return 0;
}

/* LuaJIT runs finalizers before it copies, so the memory is kept out of their reach: a short text
 * on the C stack, and a long one outside its buffer, to which it returns even after an error. */
static inline void fo_push_bytes(lua_State *L, fo_bytes *bytes, size_t length) {
  char copy[2048];
  if (length <= sizeof copy) {
    lua_pushlstring(L, memcpy(copy, fo_bytes_first(bytes), length), length);
    return;
  }
  fo_bytes held = *bytes;
  fo_bytes text = {.memory = held.memory, .start = held.start, .end = held.start + length};
  *bytes = (fo_bytes){0};
  int status = lua_cpcall(L, fo_store_text, &text);
  fo_bytes_move(bytes, &held);
  if (status != LUA_OK)
    lua_error(L);
  lua_getfield(L, LUA_REGISTRYINDEX, FO_TEXT_KEY);
  lua_pushboolean(L, false);
  lua_setfield(L, LUA_REGISTRYINDEX, FO_TEXT_KEY);
}

#else

/* Pushes the first `length` bytes. A finalizer may have emptied the buffer by the time it returns.
 */
static inline void fo_push_bytes(lua_State *L, fo_bytes *bytes, size_t length) {
  lua_pushlstring(L, fo_bytes_first(bytes), length);
}

#endif

/* A string, or a number as Lua's own library would take it. */
static inline const char *fo_check_string(lua_State *L, int index, size_t *length, const char *call,
                                          const char *what) {
  if (!lua_isstring(L, index))
    fo_expected(L, index, call, what, "a string");
  return lua_tolstring(L, index, length);
}

/* Whether the system, which stops at a NUL, would see all of the string. */
static inline bool fo_is_c_string(const char *text, size_t length) {
  return strlen(text) == length;
}

#endif

/* Passes strings between Lua and the I/O modules. */
#ifndef FO_IO_TEXT_H
#define FO_IO_TEXT_H

#include <string.h>

#include "core/bind.h"
#include "io/buffer.h"

/* Pushes the first `length` bytes. A finalizer may have emptied the buffer by the time it returns.
 */
static inline void fo_push_bytes(lua_State *L, fo_bytes *bytes, size_t length) {
#if FO_LUAJIT
  /* LuaJIT runs finalizers before it copies, so the memory is kept out of their reach. */
  fo_bytes held = *bytes;
  *bytes = (fo_bytes){0};
  lua_pushlstring(L, fo_bytes_first(&held), length);
  fo_bytes_move(bytes, &held);
#else
  lua_pushlstring(L, fo_bytes_first(bytes), length);
#endif
}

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

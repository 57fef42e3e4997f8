/* Engine errors: tables with a kind and a message. */
#ifndef FO_ERROR_H
#define FO_ERROR_H

#include "base/time.h"
#include "bind/binding.h"

/* Pushes a new error, to which the caller may add fields. The format is lua_pushfstring's. */
void fo_error_push(lua_State *L, fo_engine *engine, const char *kind, const char *format, ...);

/* Pushes an `io` error with `code` set, from a libuv status (a negated errno). The message is the
 * formatted text followed by the system's reason. */
void fo_error_push_io(lua_State *L, fo_engine *engine, int status, const char *format, ...);

/* Pushes a `timeout` error for a deadline of `duration` that guarded `what`. */
void fo_error_push_timeout(lua_State *L, fo_engine *engine, fo_time duration, const char *what);

/* The same for a deadline that the caller chose. The error has it as `timeout`. */
void fo_error_push_deadline(lua_State *L, fo_engine *engine, fo_time duration, const char *what);

/* Replaces the reason at the top, which may be nil, with an error of `kind` that carries it. */
void fo_error_wrap_reason(lua_State *L, fo_engine *engine, const char *kind, const char *message);

/* Whether the value is an engine error, and of that kind unless `kind` is NULL. */
bool fo_is_error(lua_State *L, fo_engine *engine, int index, const char *kind);

/* Turns the error at the top into the results `nil, err`. */
static inline int fo_return_failure(lua_State *L) {
  lua_pushnil(L);
  lua_insert(L, -2);
  return 2;
}

/* Whether `count` results, from `index` on, report a failure. */
static inline bool fo_is_failure(lua_State *L, int index, int count) {
  return count >= 2 && !lua_toboolean(L, index) && !lua_isnil(L, index + 1);
}

/* Pushes and returns a text for any value. A __tostring that fails does not raise. */
const char *fo_push_text(lua_State *L, int index);

/* Raises Lua's own message, for a failed malloc. */
_Noreturn int fo_raise_no_memory(lua_State *L);

void fo_error_open(lua_State *L, fo_engine *engine);

#endif

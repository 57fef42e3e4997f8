#include "io/token.h"

#include <inttypes.h>
#include <stdio.h>

#include "bind/bind.h"
#include "bind/error.h"

static int token(lua_State *L) {
  uint64_t halves[2];
  int status = uv_random(NULL, NULL, halves, sizeof halves, 0, NULL);
  if (status < 0) {
    fo_error_push_io(L, fo_engine_of(L), status, "cannot get random bytes");
    return lua_error(L);
  }
  char text[2 * sizeof halves + 1];
  snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64, halves[0], halves[1]);
  lua_pushstring(L, text);
  return 1;
}

void fo_token_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"token", token, false}, {0}};
  fo_bind(L, engine, functions);
}

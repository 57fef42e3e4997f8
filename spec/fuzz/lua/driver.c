/* Gives each input to the function that the Lua file in FUZZ_TARGET returns. An error is a find. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* libFuzzer counts these as coverage, so that a new path through Lua code guides it too. */
__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t steps[4096];

static void count_step(lua_State *L, lua_Debug *where) {
  static unsigned previous;
  (void)L;
  unsigned line = (unsigned)where->currentline;
  steps[(previous * 251 + line) % sizeof steps]++;
  previous = line;
}

static void require_success(lua_State *L, int status) {
  if (status != 0) {
    fprintf(stderr, "%s\n", lua_tostring(L, -1));
    abort();
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static lua_State *L;
  if (!L) {
    L = luaL_newstate();
    luaL_openlibs(L);
    require_success(L, luaL_dofile(L, getenv("FUZZ_TARGET")));
    lua_sethook(L, count_step, LUA_MASKLINE, 0);
  }
  lua_pushvalue(L, 1);
  lua_pushlstring(L, (const char *)data, size);
  require_success(L, lua_pcall(L, 1, 0, 0));
  return 0;
}

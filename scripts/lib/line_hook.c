/* For coverage builds: wraps the module's entry point, and from then on appends each line of
 * lua/fanout to LINES_FILE when it first runs. A hook written in C is inherited by new coroutines,
 * and writing at once counts processes that are killed. */
#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <lauxlib.h>
#include <lua.h>

#ifndef LINES_FILE
#define LINES_FILE "lua.lines"
#endif

enum { SEEN_SLOTS = 1 << 16 };

int fo_open_unhooked(lua_State *L);

/* Only saves writes: a line whose slot was taken over is written again. */
static _Atomic uint64_t seen[SEEN_SLOTS];

static uint64_t hash_place(const char *path, int line) {
  uint64_t hash = 0;
  while (*path) {
    hash = hash * 1000003 + (unsigned char)*path++;
  }
  return hash * 1000003 + (uint64_t)line;
}

static void record_line(lua_State *L, lua_Debug *frame) {
  lua_getinfo(L, "S", frame);
  const char *path = frame->source[0] == '@' ? strstr(frame->source, "lua/fanout/") : NULL;
  if (!path) {
    return;
  }
  uint64_t place = hash_place(path, frame->currentline);
  if (seen[place % SEEN_SLOTS] == place) {
    return;
  }
  int saved_errno = errno;
  FILE *file = fopen(LINES_FILE, "ae");
  if (file) {
    fprintf(file, "%s:%d 1\n", path, frame->currentline);
    fclose(file);
    seen[place % SEEN_SLOTS] = place;
  }
  errno = saved_errno;
}

int luaopen_fanout_core(lua_State *L) {
  /* LuaJIT's compiled code calls no hooks. */
  luaL_loadstring(L, "if jit then jit.off() jit.flush() end");
  lua_call(L, 0, 0);
  lua_sethook(L, record_line, LUA_MASKLINE, 0);
  return fo_open_unhooked(L);
}

/* Call sites. Nothing here allocates. */
#include "bind/site.h"

#include <stdio.h>
#include <string.h>

#include "bind/ref.h"

static void write_site(fo_site *site, const char *file, int line) {
  (void)snprintf(site->text, sizeof site->text, line > 0 ? "%s:%d" : "?", file, line);
}

static bool is_library(fo_engine *engine, const char *source) {
  size_t length = 0;
  lua_State *scratch = fo_binding_of(engine)->scratch;
  fo_ref_push(scratch, fo_binding_of(engine)->library_path);
  const char *path = lua_tolstring(scratch, -1, &length);
  bool inside = path && strncmp(source, path, length) == 0;
  lua_pop(scratch, 1);
  return inside;
}

bool fo_site_of_thread(fo_engine *engine, lua_State *thread, fo_site *site) {
  lua_Debug frame;
  for (int level = 0; thread && lua_getstack(thread, level, &frame); level++) {
    lua_getinfo(thread, "Sl", &frame);
    if (frame.currentline > 0 && !is_library(engine, frame.source)) {
      write_site(site, frame.short_src, frame.currentline);
      return true;
    }
  }
  write_site(site, "", 0);
  return false;
}

bool fo_site_of_function(lua_State *L, fo_engine *engine, int line, fo_site *site) {
  lua_Debug frame;
  if (!lua_isfunction(L, -1) || lua_iscfunction(L, -1)) {
    lua_pop(L, 1);
    return false;
  }
  lua_getinfo(L, ">S", &frame);
  write_site(site, frame.short_src, line ? line : frame.linedefined);
  return !is_library(engine, frame.source);
}

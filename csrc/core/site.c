/* Call sites. Nothing here allocates. */
#include "core/site.h"

#include <stdio.h>
#include <string.h>

#include "core/ref.h"
#include "core/root.h"

static void write_site(fo_site *site, const char *file, int line) {
  (void)snprintf(site->text, sizeof site->text, line > 0 ? "%s:%d" : "?", file, line);
}

static bool is_library(fo_engine *engine, const char *source) {
  size_t length = 0;
  fo_ref_push(engine->scratch, engine->library_path);
  const char *path = lua_tolstring(engine->scratch, -1, &length);
  bool inside = path && strncmp(source, path, length) == 0;
  lua_pop(engine->scratch, 1);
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

void fo_site_of_function(lua_State *L, int line, fo_site *site) {
  lua_Debug frame;
  if (lua_isfunction(L, -1) && lua_getinfo(L, ">S", &frame)) {
    write_site(site, frame.short_src, line ? line : frame.linedefined);
  } else {
    lua_pop(L, 1);
    write_site(site, "", 0);
  }
}

void fo_site_of_task(lua_State *L, fo_task *task, fo_site *site) {
  /* On LuaJIT a tail call leaves no frame, and `return pool:run(f)` is one. */
  if (fo_site_of_thread(fo_task_engine(task), task->thread, site) || !task->role->push_function)
    return;
  task->role->push_function(L, task);
  fo_site_of_function(L, 0, site);
}

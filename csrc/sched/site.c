/* Call sites. Nothing here allocates. */
#include "sched/site.h"

#include <stdio.h>
#include <string.h>

#include "bind/ref.h"
#include "sched/root.h"
#include "task/spawn.h"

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

static bool site_within(lua_State *L, fo_task *task, fo_site *site) {
  fo_engine *engine = fo_task_engine(task);
  if (fo_site_of_thread(engine, task->thread, site))
    return true;
  if (!task->role->push_function)
    return false;
  /* On LuaJIT a tail call leaves no frame, and `return pool:run(f)` is one. */
  task->role->push_function(L, task);
  return fo_site_of_function(L, engine, 0, site) || fo_spawn_site(L, task, site);
}

void fo_site_of_task(lua_State *L, fo_task *task, fo_site *site) {
  enum { MOST_ANCESTORS = 32 };
  for (int i = 0; task && i < MOST_ANCESTORS; i++, task = task->parent)
    if (site_within(L, task, site))
      return;
  write_site(site, "", 0);
}

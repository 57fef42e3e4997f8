/* Ways to see what is running: fanout.stats and fanout.dump. */
#include <stdio.h>
#include <unistd.h>

#include "debug/inspect.h"
#include "sched/task.h"
#include "signal/signal.h"

static int stats(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  lua_createtable(L, 0, 4);
  fo_signal_counts signals = {0};
  if (!fo_list_empty(&engine->roots))
    signals = *fo_signal_counts_of(engine);
  fo_set_count(L, "tasks", (int64_t)engine->tasks);
  fo_set_count(L, "timers", (int64_t)(engine->clock.foreground + signals.timeouts));
  fo_set_count(L, "transfers", (int64_t)engine->transfers);
  fo_set_count(L, "listeners", (int64_t)signals.listeners);
  return 1;
}

static const char *state_text(lua_State *L, const fo_task *task) {
  switch (task->state) {
  case FO_TASK_QUEUED:
    return "not started yet";
  case FO_TASK_RUNNING:
    return task == fo_task_current(L, fo_task_engine(task)) ? "running" : "blocked in nginx";
  case FO_TASK_WOKEN:
    return "ready to go on";
  case FO_TASK_JOINING:
    return "waiting for its children";
  default:
    return "running its deferred functions";
  }
}

static void add_task(lua_State *L, luaL_Buffer *buffer, fo_task *task, int depth) {
  /* A cap keeps the text of a deep tree linear in its size. */
  enum { DEEPEST = 40 };
  char line[sizeof(fo_wait_text) + sizeof(fo_site) + (size_t)2 * DEEPEST + 96];
  fo_wait_text text;
  fo_site site;
  fo_site_of_task(L, task, &site);
  int indent = 2 * (depth < DEEPEST ? depth : DEEPEST);
  const char *mark = task->shields ? " (shielded)" : "";
  if (fo_task_cancelled(task))
    mark = " (cancelled)";
  if (task->state == FO_TASK_WAITING)
    (void)snprintf(line, sizeof line, "%*s%s: waiting on %s for %.3f s%s\n", indent, "", site.text,
                   fo_wait_describe(task, &text),
                   fo_seconds(fo_now(fo_task_engine(task)) - task->wait_since), mark);
  else
    (void)snprintf(line, sizeof line, "%*s%s: %s%s\n", indent, "", site.text, state_text(L, task),
                   mark);
  luaL_addstring(buffer, line);
}

static void add_tree(lua_State *L, luaL_Buffer *buffer, fo_task *top) {
  int depth = 0;
  for (fo_task *task = top; task;) {
    if (task == top && !top->wait && !fo_list_empty(&top->children))
      luaL_addstring(buffer, "detached:\n");
    else
      add_task(L, buffer, task, depth);
    fo_task *next = fo_task_next(top, task, true);
    for (depth++; next && task != next->parent; task = task->parent)
      depth--;
    task = next;
  }
}

static int dump(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  FO_EACH(link, &engine->roots) {
    add_tree(L, &buffer, &FO_CONTAINER(link, fo_root, link)->task);
  }
  if (fo_list_empty(&engine->roots))
    luaL_addstring(&buffer, "no tasks\n");
  luaL_pushresult(&buffer);
  return 1;
}

static int is_terminal(lua_State *L) {
  lua_pushboolean(L, isatty(STDERR_FILENO));
  return 1;
}

void fo_dump_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"stats", stats, false}, {"dump", dump, false}, {"is_terminal", is_terminal, false}, {0}};
  fo_bind(L, engine, functions);
}

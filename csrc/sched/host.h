/* The seam between the core and what runs it. The core decides what is ready or cancelled; a host
 * finds threads for tasks, suspends and resumes them, and waits when there is nothing to do.
 *
 * A host serves a root by taking tasks from the front of its queue (task.h): fo_task_settle for
 * those that need no thread, then fo_task_launch and fo_task_returned around a function, or
 * fo_task_resume and fo_wait_collect to go on after a wait. */
#ifndef FO_HOST_H
#define FO_HOST_H

#include "sched/engine.h"

/* On LuaJIT, `park` returns a count of results or one of these, which the Lua wrapper of the
 * waiting function carries out. C never yields there: lua_yield misbehaves while a finalizer or a
 * hook is on any stack. */
enum {
  FO_PARK_YIELD = -3,   /* yield, then collect */
  FO_PARK_COLLECT = -4, /* the wait has ended already */
  FO_PARK_DRIVE = -5    /* serve the root, then collect */
};

#define FO_CANNOT_YIELD                                                                            \
  "cannot wait here, because Lua cannot yield inside table.sort, gsub, require, an error "         \
  "handler or a finalizer"

struct fo_host {
  /* The task on whose behalf `L` runs, or NULL. */
  fo_task *(*current)(lua_State *L, fo_engine *engine);

  /* Raises if `L` cannot wait. `task` is NULL outside any task. */
  void (*check_wait)(lua_State *L, fo_engine *engine, fo_task *task, const char *call);

  /* Suspends the task. For a root's own task, opens the root and serves it until the wait ends. */
  int (*park)(lua_State *L, fo_task *task);

  /* Sets `engine->loop`, or returns a libuv error; and takes it back. */
  int (*open_loop)(fo_engine *engine);
  void (*close_loop)(fo_engine *engine);

  /* Frees the host's state, after the roots and the loop. */
  void (*close)(fo_engine *engine);

  bool process_signals; /* whether they are ours to handle */

  /* The rest is optional. */

  /* A waiting function is about to be called. */
  void (*enter)(lua_State *L, fo_engine *engine);

  /* The root's queue is no longer empty, or the root has ended. */
  void (*ready)(fo_root *root);

  /* A cancelled task is running, so it may block where the core cannot reach it. */
  void (*pursue)(fo_task *task);

  /* The root is about to be freed. */
  void (*close_root)(fo_root *root);

  /* A timer, chore or handle has changed outside the scheduler. */
  void (*nudge)(fo_engine *engine);

  /* The resources that end with the request that `L` serves, or NULL if they never do. */
  fo_link *(*request_resources)(lua_State *L, fo_engine *engine);

  /* Calls a listener or a handler, in place of lua_pcall. */
  int (*call_back)(lua_State *L, fo_engine *engine, int arguments, int handler);

  /* An engine error was made, which `L` may come to raise. */
  void (*error_made)(lua_State *L, fo_engine *engine);
};

#endif

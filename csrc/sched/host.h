/* The seam between the kernel and what runs it. The kernel decides what is ready or cancelled; a
 * host finds threads for tasks, suspends and resumes them, and waits when there is nothing to do.
 *
 * A host serves a root by taking tasks from the front of its queue: fo_task_step_inline for
 * those that need no thread, then fo_task_launch and fo_task_returned around a function, or
 * fo_task_resume and fo_wait_collect to go on after a wait. */
#ifndef FO_HOST_H
#define FO_HOST_H

#include "sched/loop.h"
#include "sched/task.h"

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

  /* Sets `engine->loop` to the one to use now, or returns a libuv error; and takes it back. */
  int (*open_loop)(fo_engine *engine);
  void (*close_loop)(fo_engine *engine);

  bool process_signals;     /* whether they are ours to handle */
  bool waits_in_coroutines; /* whether a task may wait in a coroutine of its own */

  /* The rest is optional. */

  /* Frees the host's state, after the roots and the loop. */
  void (*close)(fo_engine *engine);

  /* A waiting function is about to be called. */
  void (*enter)(lua_State *L, fo_engine *engine);

  /* The next three are called for a root that has a `host_state`, and go together. */

  /* The root's queue is no longer empty, or the root has ended. */
  void (*ready)(fo_root *root);

  /* A cancelled task is running, so it may block where the kernel cannot reach it. */
  void (*interrupt)(fo_task *task);

  /* The root is about to be freed. */
  void (*close_root)(fo_root *root);

  /* A timer, immediate or handle has changed outside the scheduler. */
  void (*nudge)(fo_engine *engine);

  /* The resources that end with the request that `L` serves, or NULL if they never do. */
  fo_link *(*request_resources)(lua_State *L, fo_engine *engine);

  /* Calls a listener or a handler, in place of lua_pcall. */
  int (*call_back)(lua_State *L, fo_engine *engine, int arguments, int handler);

  /* An engine error was made, which `L` may come to raise. */
  void (*error_made)(lua_State *L, fo_engine *engine);
};

/* Roots (root.c) */

static inline fo_task *fo_root_front(fo_root *root) {
  return fo_list_empty(&root->ready) ? NULL : FO_CONTAINER(root->ready.next, fo_task, queue);
}

/* `caller` is the thread that waits for it. */
void fo_root_open(fo_root *root, lua_State *caller);

/* For a root that has no wait of its own: it ends when its tasks have. */
void fo_root_detach(fo_root *root);

/* Its caller is gone: its listeners go now, and its resources when it closes. Its tasks go on. */
void fo_root_disown(fo_root *root);

static inline bool fo_root_ended(const fo_root *root) {
  return root->task.state == FO_TASK_ENDED;
}

/* Collects the root's own wait, as fo_wait_collect does. The root ends when its detached tasks
 * have. */
int fo_root_collect(lua_State *L, fo_root *root);

/* Frees an ended root. Its resources go to the list `owner`, or to nobody if that is NULL. */
void fo_root_close(fo_root *root, fo_link *owner);

/* Frees a root in any state, and all that its tasks hold, without running any of their Lua. */
void fo_root_abandon(fo_root *root);
void fo_roots_abandon(fo_engine *engine);

/* The steps that a host takes with the task at the front of a root's queue (step.c). Each may
 * raise, but only when Lua is out of memory or interrupted; the root must then be abandoned. */

/* Whether the step needs no thread: the task is no longer wanted, or has none to go on in. */
static inline bool fo_task_steps_inline(fo_task *task) {
  const fo_role *role = task->role;
  if (task->state == FO_TASK_QUEUED)
    return task->cause || (role->withdrawn && role->withdrawn(task));
  return task->direct || role->woken;
}

void fo_task_step_inline(lua_State *L, fo_task *task);

/* Whether a queued task's function can run without a thread. Not in virtual time, where the
 * scripted network runs Lua in the middle of a request. */
static inline bool fo_task_starts_direct(const fo_task *task) {
  return task->waits_last && !fo_clock_virtual(task->root->engine);
}

/* Runs such a task on `L` up to its wait. Returns false if it must have a thread after all. */
bool fo_task_launch_direct(lua_State *L, fo_task *task);

/* Starts a queued task: pushes the arguments of xpcall, and returns their count. */
int fo_task_launch(lua_State *L, fo_task *task);

/* Takes a woken task off the queue. */
void fo_task_resume(fo_task *task);

/* The task's function has ended. Pops the `count` results of xpcall. */
void fo_task_returned(lua_State *L, fo_task *task, int count);

/* The task's thread is gone: killed, or if `why` is given, dead for that reason. */
void fo_task_lost(lua_State *L, fo_task *task, const char *why);

/* Waits (wait.c) */

/* Ends the wait of a task that is about to go on: pushes its results and returns their count, or
 * pushes an error and returns FO_RAISE. */
int fo_wait_collect(lua_State *L, fo_task *task);

/* The same, but raises the error. */
int fo_wait_return(lua_State *L, fo_task *task);

/* Releases the wait of a task that is no longer waiting, if it has one. */
void fo_wait_release(fo_task *task);

/* In a forked child, ends every I/O wait with an error: the work is the parent's. */
void fo_waits_fail_io(fo_engine *engine);

/* The clock (clock.c, expiry.c) */

static inline fo_time fo_clock_next(const fo_engine *engine) {
  return engine->clock.timers.least ? engine->clock.timers.least->key : FO_NEVER;
}

bool fo_clock_due(const fo_engine *engine);

/* Fires the due timers that were set by the time `engine->sequence` was `horizon`. Sparing newer
 * ones lets a task start before a zero timeout cancels it. It may poll the loop, and may leave
 * timers due so that ready tasks run first. */
void fo_clock_fire(fo_engine *engine, uint64_t horizon);

/* Call when no task can run. Returns the real time until the next deadline. A virtual clock jumps
 * to that deadline, unless `busy` says that real work is in flight: then it follows real time
 * until fo_clock_wake. */
fo_time fo_clock_idle(fo_engine *engine, bool busy);
void fo_clock_wake(fo_engine *engine);

#endif

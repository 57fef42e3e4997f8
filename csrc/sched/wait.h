/* The one way to wait. A function registered as `waiting` (bind.h) goes like this:
 *
 *   check the arguments and build any Lua values;     may raise
 *   fo_task *task = fo_wait_prepare(L, engine, name); may raise
 *   if the answer is at hand, push it and return its count;
 *   start the work and remember `task`;               must not raise, nor allocate in Lua
 *   return fo_wait_park(L, task, &kind, subject);
 *
 * When the work is done, its callback calls fo_wait_complete. A wait that needs a deadline or a
 * signal keeps a timer (clock.h) or a watch (signal.h) in its subject, and completes from those. */
#ifndef FO_WAIT_H
#define FO_WAIT_H

#include "sched/engine.h"

/* From `collect`: raise the value at the top of the stack. */
enum { FO_RAISE = -2 };

/* How many refs (ref.h) can be taken after fo_wait_prepare without raising. */
enum { FO_WAIT_REFS = 16 };

typedef struct fo_wait_kind {
  const char *name; /* what is waited on, for fanout.dump and deadlock messages */

  /* Whether the event loop ends it. Such a wait is no deadlock, and makes virtual time real. */
  bool io;

  /* Whether its subject belongs to a service even though it is not `io`, so that a fork ends it. */
  bool served;

  /* Whether fanout.trace shows it even though it is not `io`. */
  bool traced;

  /* Pushes the results and returns their count, or FO_RAISE. It is skipped when the task was
   * cancelled, even after completion. The call's arguments are gone by now, and so is its upvalue:
   * reach the engine through the subject. */
  int (*collect)(lua_State *L, void *subject);

  /* Stops the work if it is still going, and frees the subject. Called exactly once, outside libuv
   * callbacks: after `collect`, at the moment of cancellation, or when the request or state dies.
   */
  void (*release)(void *subject);

  /* Optional: writes more about the subject than `name` says, as snprintf does. */
  void (*describe)(void *subject, char *text, size_t size);

  /* Optional, for work that cannot stop at once: cancellation calls this, perhaps more than once,
   * and leaves the wait to complete when it has stopped. */
  void (*wind_down)(void *subject);

} fo_wait_kind;

/* Returns the task that will wait: the current one, or a root that fo_wait_park opens. Raises if
 * the task is cancelled or the caller cannot wait. It changes nothing that needs undoing. */
fo_task *fo_wait_prepare(lua_State *L, fo_engine *engine, const char *name);

/* Whether fo_wait_prepare would raise because the task is cancelled. */
bool fo_wait_cancelled(lua_State *L, fo_engine *engine);

int fo_wait_park(lua_State *L, fo_task *task, const fo_wait_kind *kind, void *subject);

/* Queues the task to collect. Harmless when repeated, and allowed before fo_wait_park. */
void fo_wait_complete(fo_task *task);

/* The rest is for the core and hosts. */

/* Ends the wait of a task that is about to go on: pushes its results and returns their count, or
 * pushes an error and returns FO_RAISE. */
int fo_wait_collect(lua_State *L, fo_task *task);

/* The same, but raises the error. */
int fo_wait_return(lua_State *L, fo_task *task);

/* Starts a wait without suspending anything: for a task that has no function. */
void fo_wait_begin(fo_task *task, const fo_wait_kind *kind, void *subject);

/* Ends a wait early, because its task was cancelled. */
void fo_wait_interrupt(fo_task *task);

/* Ends the wait with the deadlock error at the top of the stack, which it pops. */
void fo_wait_fail(lua_State *L, fo_task *task);

/* In a forked child, ends every I/O wait with an error: the work is the parent's. */
void fo_waits_fail_io(fo_engine *engine);

typedef struct fo_wait_text {
  char text[256];
} fo_wait_text;

/* What a waiting task waits on. The result may point into `text`. */
const char *fo_wait_describe(fo_task *task, fo_wait_text *text);

/* Gives up a wait that a running task left behind: collecting ran out of memory, or on LuaJIT a
 * hook such as Ctrl-C's raised between parking and yielding. Returns false if it waits on tasks
 * that have yet to unwind; it is then released when the task's children have ended. */
bool fo_wait_forsake(fo_task *task);

/* Releases the task's wait, if it has one. */
void fo_wait_release(fo_task *task);

#endif

/* The kernel's contract with whatever a task can wait on: waits, timers, resources and the event
 * loop. Code that follows it works on every host, under cancellation and on the virtual clock.
 *
 * A function that is registered as `waiting` (bind/bind.h) goes like this:
 *
 *   check the arguments and build any Lua values;     may raise
 *   fo_task *task = fo_wait_prepare(L, engine, name); may raise
 *   if the answer is at hand, push it and return its count;
 *   start the work and remember `task`;               must not raise, nor allocate in Lua
 *   return fo_wait_park(L, task, &kind, subject);
 *
 * The subject is the wait's own state. When the work is done, its callback calls fo_wait_complete.
 * For `timeout` and `signal` options, see signal/cutoff.h. */
#ifndef FO_SCHED_H
#define FO_SCHED_H

#include <assert.h>
#include <uv.h>

#include "base/heap.h"
#include "base/list.h"
#include "base/sys.h"
#include "bind/bind.h"
#include "bind/error.h"
#include "bind/ref.h"

typedef struct fo_task fo_task;

/* Waits */

/* From `collect`: raise the value at the top of the stack. */
enum { FO_RAISE = -2 };

/* How many refs (bind/ref.h) can be taken after fo_wait_prepare without raising. */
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
   * cancelled, even after completion, so this is the place to take what must not be lost. The
   * call's arguments are gone by now, and so is its upvalue: reach the engine through the task. */
  int (*collect)(lua_State *L, void *subject);

  /* Optional: stops the work if it is still going, and frees the subject. Called exactly once:
   * after `collect`, at the moment of cancellation, or when the request or the Lua state dies. */
  void (*release)(void *subject);

  /* Optional: writes a fuller text to show in place of `name`, as snprintf does. */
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

/* Suspends the task. The waiting function must return what this does. */
int fo_wait_park(lua_State *L, fo_task *task, const fo_wait_kind *kind, void *subject);

/* Queues the task to collect. Harmless when repeated, and allowed before fo_wait_park. */
void fo_wait_complete(fo_task *task);

fo_engine *fo_task_engine(const fo_task *task);

/* A task's place in a wait queue, which is a list of these. Leave it with fo_list_remove. */
typedef struct fo_waiter {
  fo_link link;
  fo_task *task;
} fo_waiter;

/* Takes the first waiter off the queue and completes its wait. Returns false if there is none. */
bool fo_waiters_wake_first(fo_link *queue);
void fo_waiters_wake(fo_link *queue);

/* Uninitialised memory for a subject, from the engine's free lists, or NULL. */
void *fo_alloc(fo_engine *engine, size_t size);
void fo_free(fo_engine *engine, void *block, size_t size);

/* Timers. They fire between tasks and outside libuv callbacks, never early, and in the order set
 * when their deadlines are equal. Use these, never libuv's, which know no virtual time. */

typedef struct fo_timer fo_timer;
typedef void fo_timer_callback(fo_engine *engine, fo_timer *timer);

typedef enum fo_timer_state {
  FO_TIMER_IDLE, /* zeroed memory is an idle timer */
  FO_TIMER_SLEEP,
  FO_TIMER_FOREGROUND,
  FO_TIMER_BACKGROUND
} fo_timer_state;

struct fo_timer {
  fo_heap_node node; /* its key is the deadline */
  fo_timer_callback *fire;
  fo_timer_state state;
};

fo_time fo_now(const fo_engine *engine);

/* Cheaper, and a few milliseconds behind at most: not for deadlines. */
fo_time fo_roughly_now(const fo_engine *engine);

/* Arms or moves a timer. A deadline of FO_NEVER stops it. */
void fo_timer_start(fo_engine *engine, fo_timer *timer, fo_time deadline, fo_timer_callback *fire);

/* The same for housekeeping: it is not in fanout.stats, and does not rule out a deadlock. */
void fo_timer_start_background(fo_engine *engine, fo_timer *timer, fo_time deadline,
                               fo_timer_callback *fire);

/* Harmless when repeated. */
void fo_timer_stop(fo_engine *engine, fo_timer *timer);

static inline bool fo_timer_armed(const fo_timer *timer) {
  return timer->state != FO_TIMER_IDLE;
}

/* Resources: what stays open between waits, and has an owner who closes it in the end. */

typedef struct fo_resource {
  fo_link link;                                /* in its owner's list */
  void (*close)(struct fo_resource *resource); /* called already disowned */
  bool is_stream;       /* it keeps the pool slots that it leaves, until it is disowned */
  struct fo_hold *hold; /* on those */
} fo_resource;

void fo_resource_init(fo_resource *resource, void (*close)(fo_resource *resource));

/* Gives it to the task from fo_wait_prepare. It passes to the parent when that task succeeds, and
 * is closed when the task fails or loses, when the outermost `run` ends, or when its nginx request
 * dies. One that a call outside any task hands to its caller stays open until its own code closes
 * it, or its nginx request ends. */
void fo_resource_own(fo_task *task, fo_resource *resource);

/* Gives it to the engine, which closes it along with the loop and in a forked child. Returns what
 * fo_engine_loop does. */
int fo_engine_own(fo_engine *engine, fo_resource *resource);

/* For the resource's own teardown. Harmless when repeated. */
void fo_resource_disown(fo_resource *resource);

/* The event loop. It is made at first use and runs only between tasks, without blocking. */

/* Sets `*loop` and returns 0, or returns a libuv error such as UV_EMFILE. Call it before touching
 * a handle from Lua: this is where a fork is noticed. Several engines may share a loop, so
 * `loop->data` is not theirs. A handle's memory must last until its close callback. */
int fo_engine_loop(fo_engine *engine, uv_loop_t **loop);

/* That check alone: in a forked child, fails the parent's waits and closes what the engine owns. */
void fo_loop_check_fork(fo_engine *engine);

/* Makes sure that changed handles, timers and immediates are seen to soon. It is needed only in a
 * Lua call that neither parks nor cancels, such as a `close` method or a finalizer. */
void fo_loop_nudge(fo_engine *engine);

/* State of which an engine has one, such as a connection pool, and which lasts as long as the loop.
 */
typedef struct fo_service fo_service;
typedef struct fo_service_kind {
  /* Closes every handle and frees the service. No task is waiting on it, but userdata that point
   * to it may be used or finalized later. Close callbacks and thread-pool completions may run after
   * the engine has gone, so they must touch only memory of their own. */
  void (*close)(fo_service *service);
  /* Optional. Called first in a forked child, whose descriptors are shared with the parent: from
   * now on nothing may be written to them, and the parent's files must be left alone. */
  void (*forked)(fo_service *service);
} fo_service_kind;

struct fo_service {
  fo_link link;
  const fo_service_kind *kind;
};

fo_service *fo_service_find(fo_engine *engine, const fo_service_kind *kind);
void fo_service_add(fo_engine *engine, fo_service *service, const fo_service_kind *kind);

/* Work put off. Initialise `link` with fo_list_init, and withdraw with fo_list_remove. */

/* Runs once before the loop is next polled, outside any libuv callback. */
typedef struct fo_immediate {
  fo_link link;
  void (*run)(struct fo_immediate *immediate);
} fo_immediate;

void fo_immediate_schedule(fo_engine *engine, fo_immediate *immediate);

/* Runs once, as soon as there is a Lua stack to run on. */
typedef struct fo_callback {
  fo_link link;
  void (*call)(lua_State *L, struct fo_callback *callback);
  uint64_t round; /* the kernel's */
} fo_callback;

void fo_callback_queue(fo_engine *engine, fo_callback *callback);

/* Calls a user's function, which lies below `arguments` values and cannot wait. What it raises goes
 * to the on_error handler. */
void fo_call_back_reporting(lua_State *L, fo_engine *engine, int arguments);

#endif

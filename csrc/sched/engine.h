/* The engine: one for each Lua state, kept in a userdata that the state finalizes last. It owns
 * the event loop, the clock, the anchors and the roots.
 *
 * Two rules hold for all C in fanout:
 * - A function without a lua_State parameter runs no Lua and never raises. Only these may be
 *   called from libuv and libcurl callbacks, timers and release functions.
 * - Any Lua call that allocates may raise, and may run a finalizer that calls back into fanout. So
 *   build Lua values first, then change C state. */
#ifndef FO_ENGINE_H
#define FO_ENGINE_H

#include <stdint.h>
#include <uv.h>

#include "base/heap.h"
#include "base/list.h"
#include "bind/compat.h"

typedef struct fo_engine fo_engine;
typedef struct fo_host fo_host;
typedef struct fo_root fo_root;
typedef struct fo_task fo_task;

typedef int64_t fo_time; /* nanoseconds */
typedef int fo_ref;      /* an anchored Lua value; 0 is nil */

typedef struct fo_clock {
  fo_heap timers;
  fo_time offset;     /* the engine's time minus the system's */
  fo_time frozen;     /* the time, while it is virtual */
  fo_time idle_since; /* system time at which a virtual clock began to follow real I/O, or 0 */
  int virtual_runs;
  uint64_t random;   /* restarts with each virtual run, so that jitter replays */
  size_t foreground; /* armed timers that can end a wait */
} fo_clock;

typedef struct fo_anchors {
  fo_ref *spare;
  int spare_count, total, capacity;
} fo_anchors;

/* Freed blocks of one size, kept for reuse. */
typedef struct fo_cache {
  void *first;
  int count;
} fo_cache;

struct fo_engine {
  lua_State *scratch; /* a stack for code that was given none */
  const fo_host *host;
  void *host_state;
  struct fo_threads *threads; /* the standalone host's, which nginx uses too before it forks */
  uv_loop_t *loop;            /* NULL until fo_engine_loop */
  unsigned forks;             /* the process's fork count when the loop was made */
  bool closed;

  fo_clock clock;
  fo_anchors anchors;
  fo_cache task_cache, group_cache;
  uint64_t sequence; /* orders timers and waits */

  fo_task *current;    /* a hint that the host keeps; see fo_task_current */
  fo_root *spare_root; /* what the next call outside a task will open */
  int callback_depth;  /* listeners and handlers on the stack, which cannot wait */

  fo_link roots, services, chores;
  fo_link reports;       /* failures that are due to the on_error handler */
  fo_link notices;       /* listeners that are due */
  fo_link due_watches;   /* watches of aborted signals that have yet to fire */
  fo_link alarms;        /* timeout and process signals that have not fired */
  fo_link suspect_pools; /* pools that a holder is queued on */

  /* For fanout.stats. A listener or a timeout signal may outlive its run, so each is counted only
   * in the era that made it, and an era ends when the last open root closes. */
  size_t tasks, transfers, listeners, timeout_signals;
  unsigned era;

  size_t io_waits, process_signals;
  size_t deserters; /* tasks to abandon at their next wait */
  bool firing_watches;

  fo_ref waiting_wrapper, error_metatable, error_handler, default_handler, signals, library_path;
  fo_ref table_iterators; /* a set of the functions that pairs and ipairs return */
  fo_ref message_handler, last_error, last_traceback;
};

/* The engine of a function registered through bind.h. Raises once the state is closing. */
static inline fo_engine *fo_engine_of(lua_State *L) {
  fo_engine *engine = lua_touserdata(L, lua_upvalueindex(1));
  if (engine->closed)
    luaL_error(L, "fanout: the Lua state is closing");
  return engine;
}

/* Pushes the state's engine, making it at first use. */
fo_engine *fo_engine_push(lua_State *L, const fo_host *host);

/* Uninitialised memory, or NULL. */
void *fo_cache_take(fo_cache *cache, size_t size);
void fo_cache_give(fo_cache *cache, void *block);

#endif

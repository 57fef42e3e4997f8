/* The engine: one for each Lua state, kept in a userdata that the state finalizes last. It owns
 * the event loop, the clock and the roots. */
#ifndef FO_ENGINE_H
#define FO_ENGINE_H

#include "base/free_list.h"
#include "sched/sched.h"

typedef struct fo_host fo_host;
typedef struct fo_root fo_root;

typedef struct fo_clock {
  fo_heap timers;
  fo_time offset;       /* the engine's time minus the system's */
  fo_time frozen;       /* the time, while it is virtual */
  fo_time epoch;        /* when the virtual time began, or 0 */
  fo_time idle_since;   /* system time at which a virtual clock began to follow real I/O, or 0 */
  fo_time grace_ends;   /* how long overdue deadlines let earlier events go first, or 0 */
  unsigned grace_polls; /* how often they have had the loop polled */
  bool answered;        /* I/O has woken a task since timers were last looked at */
  int virtual_runs;
  unsigned
      virtual_steps; /* for a host that counts its time slices in steps while time is virtual */
  uint64_t random;   /* restarts with each virtual run, so that jitter replays */
  size_t foreground; /* armed timers that can end a wait */
} fo_clock;

enum { FO_SIZE_CLASSES = 64 };

struct fo_engine {
  fo_binding binding;
  const fo_host *host;
  uv_loop_t *loop; /* NULL until fo_engine_loop */

  fo_clock clock;
  uint64_t sequence; /* orders timers and callbacks */
  unsigned runs;     /* how often the last open root has closed */

  fo_task *current;        /* a hint that the host keeps; see fo_task_current */
  fo_root *spare_root;     /* what the next call outside a task will open */
  fo_ref callback_context; /* the context of the callback that is running */
  int callback_depth;      /* users' functions on the stack that cannot wait */

  fo_link roots, services, resources, immediates, callbacks;
  fo_link reports; /* failures that are due to the on_error handler */

  size_t tasks, ready_tasks, runaway_tasks, io_waits;
  size_t transfers;       /* for fanout.stats */
  size_t process_signals; /* handlers for which the loop must be polled */

  fo_ref error_handler, default_handler, message_handler, last_error, last_traceback;

  /* What the layers above keep for each engine. The kernel does not look inside. */
  void *host_state;
  struct fo_coroutines *coroutines;
  struct fo_standalone *standalone;
  struct fo_signals *signals;
  struct fo_pools *pools;
  fo_ref direct_mappers;

  fo_free_list free_lists[FO_SIZE_CLASSES];
};

/* Pushes the state's engine, making it at first use. */
fo_engine *fo_engine_push(lua_State *L, const fo_host *host);

/* Zeroed memory that lasts as long as the Lua state. */
void *fo_engine_new_state(lua_State *L, fo_engine *engine, size_t size);

static inline bool fo_clock_virtual(const fo_engine *engine) {
  return engine->clock.virtual_runs > 0;
}

void fo_clock_enter_virtual(fo_engine *engine);
void fo_clock_leave_virtual(fo_engine *engine);

/* In [0, 1): from the system, or from a fixed sequence while time is virtual. */
double fo_clock_random(fo_engine *engine);

void fo_free_lists_empty(fo_engine *engine);

/* Closes every resource in a list. */
void fo_resources_close(fo_link *resources);

/* Something, such as a pool's slot, that lasts until some streams have all closed. */
typedef struct fo_hold {
  struct fo_hold *outer; /* what this one holds in turn */
  size_t holders;
  void (*release)(struct fo_hold *hold);
} fo_hold;

/* Has the streams in a list hold it. Returns false if there are none. */
bool fo_resources_hold(fo_link *resources, fo_hold *hold);

#endif

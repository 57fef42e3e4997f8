/* Abort signals, as seen by a call that can be stopped by one. */
#ifndef FO_SIGNAL_H
#define FO_SIGNAL_H

#include "sched/sched.h"

typedef struct fo_signal fo_signal;

/* Raises unless the value is a signal. A timeout signal that is due aborts now, so this may call
 * listeners: do it before fo_wait_prepare. */
fo_signal *fo_check_signal(lua_State *L, int index, const char *call, const char *what);

bool fo_signal_aborted(const fo_signal *signal);
fo_engine *fo_signal_engine(const fo_signal *signal);

/* Pushes the error that a call stopped by the aborted signal at `index` returns. */
void fo_signal_push_error(lua_State *L, int index);

/* Pushes its reason. */
void fo_signal_push_reason(lua_State *L, int index);

/* Zeroed memory is a stopped watch. */
typedef struct fo_watch {
  fo_link link;
  fo_signal *signal;
  fo_ref ref; /* the signal, until fo_watch_stop */
  void (*fire)(struct fo_watch *watch);
} fo_watch;

/* Watches the checked signal at `index`, and takes one ref. `fire` is called at most once, outside
 * libuv callbacks, and never for a signal that had aborted already. */
void fo_watch_start(lua_State *L, fo_watch *watch, int index, void (*fire)(fo_watch *watch));

/* fo_signal_push_error, for the watched signal. */
void fo_watch_push_error(lua_State *L, const fo_watch *watch);

/* Harmless when repeated. */
void fo_watch_stop(fo_watch *watch);

/* When the watched signal will abort by itself, as a timeout signal does, or FO_NEVER. */
fo_time fo_watch_deadline(const fo_watch *watch);

/* Whether a timeout or a process signal may yet wake a task. */
bool fo_alarms_observed(fo_engine *engine);

/* A listener or a timeout signal may outlive its run, so each counts only in the run that made it.
 */
typedef struct fo_signal_counts {
  unsigned run;
  size_t listeners, timeouts;
} fo_signal_counts;

fo_signal_counts *fo_signal_counts_of(fo_engine *engine);

void fo_signal_open(lua_State *L, fo_engine *engine);

#endif

/* The inside of a signal, shared by the files that implement signals.
 *
 * A derived signal links straight to the sources of its inputs, so the graph is one level deep. It
 * holds them through its user table. They know it only through C links, which its finalizer
 * removes, unless it has listeners: then they hold it too (listener.c). */
#ifndef FO_SIGNAL_STATE_H
#define FO_SIGNAL_STATE_H

#include "sched/task.h"
#include "signal/signal.h"

typedef struct fo_signals {
  fo_link due_watches; /* of aborted signals; they have yet to fire */
  fo_link alarms;      /* that have not gone off */
  bool firing;
  fo_signal_counts counts;
  fo_ref by_address; /* a weak table of the signals that have listeners */
} fo_signals;

/* Slots of the user table. */
enum { FO_SIGNAL_REASON = 1, FO_SIGNAL_FIRST_SOURCE };

typedef struct fo_edge {
  fo_link link; /* in the source */
  fo_signal *source, *derived;
} fo_edge;

/* A source that aborts by itself: after a time, or on a process signal. It follows its signal in
 * the same userdata. */
typedef struct fo_alarm {
  fo_link link; /* in the engine's signals, until it goes off */
  fo_signal *signal;
  fo_timer timer;
  fo_time duration;
  unsigned run;
  fo_ref pin;                       /* the signal, while it has listeners to call */
  struct fo_process_watch *process; /* while handlers are installed */
  const char *process_signal;       /* the name of the one that came */
} fo_alarm;

struct fo_signal {
  fo_engine *engine;
  fo_link watches, waiters, derived;
  fo_link listeners; /* those that are not yet due */
  fo_link members;   /* all its listeners */
  fo_alarm *alarm;   /* of a source */
  fo_alarm *soonest; /* the earliest timeout among its sources, or its own */
  fo_task *task;     /* of fanout.signal.current(), while that lives */
  int listened;      /* signals with listeners that this source can abort */
  int origin;        /* the edge that aborted it */
  int edge_count;
  bool aborted, polled, finalized, seen;
  fo_edge edges[];
};

extern const fo_class fo_signal_class;

/* Pushes a signal with room for `sources` edges and `extra` more bytes. */
fo_signal *fo_signal_new(lua_State *L, fo_engine *engine, int sources, size_t extra);

/* Aborts a source and all that derives from it, and fires their watches. Their listeners go to
 * the end of the engine's callbacks. */
void fo_signal_fire(fo_signal *source);

/* Whether aborting this source would be noticed. */
bool fo_signal_observed(const fo_signal *source);

/* Aborts a source, and calls the listeners that this makes due. */
void fo_signal_abort(lua_State *L, fo_signal *source);

/* Listeners (listener.c). */

int fo_listener_add(lua_State *L); /* signal:on_abort */
void fo_listeners_remove(fo_signal *signal);

/* Signals that code aborts (controller.c, current.c). */

int fo_current_signal(lua_State *L);
void fo_controller_open(lua_State *L, fo_engine *engine);

/* Alarms (alarm.c). */

/* Aborts the signal now if one of its alarms has gone off unnoticed. */
void fo_alarm_catch_up(lua_State *L, fo_signal *signal);

void fo_alarm_stop(fo_alarm *alarm);

void fo_alarm_open(lua_State *L, fo_engine *engine);

#endif

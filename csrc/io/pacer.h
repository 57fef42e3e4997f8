/* An engine's queue of network work, which can come in bursts: a thousand TLS handshakes, or as
 * many responses. After a slice of time the rest waits until the host and the tasks have had a
 * turn. */
#ifndef FO_PACER_H
#define FO_PACER_H

#include "sched/sched.h"

typedef struct fo_action {
  fo_link link;
  void (*run)(struct fo_action *action);
} fo_action;

/* While both queues have work, new connections get a small share of the time: enough that they are
 * not starved, and little enough that handshakes are ended as fast as they are begun. */
typedef enum fo_queue { FO_QUEUE_TRAFFIC, FO_QUEUE_CONNECTS, FO_QUEUE_COUNT } fo_queue;

typedef enum fo_pacer_state {
  FO_PACER_IDLE,
  FO_PACER_RUNNING,
  FO_PACER_YIELDING,
  FO_PACER_CLOSED
} fo_pacer_state;

typedef struct fo_pacer {
  fo_service service;
  int users;
  fo_engine *engine;
  fo_pacer_state state;
  fo_link queues[FO_QUEUE_COUNT];
  fo_time spent;                  /* in this slice */
  fo_time credit;                 /* traffic that has run, less what new connections have cost */
  fo_time now;                    /* the system's time when the latest action began or ended */
  fo_time hurried, hurried_until; /* the time spent in fo_pacer_hurry of late, and its last end */
  unsigned grace_polls;           /* the clock's, when it last yielded */
  int hurried_actions;            /* in that time */
  fo_immediate start;
  fo_timer next_slice;
} fo_pacer;

/* Returns NULL when out of memory. The engine must have its loop. */
fo_pacer *fo_pacer_of(fo_engine *engine);

/* For a service that keeps it, and may close after it has. */
fo_pacer *fo_pacer_retain(fo_pacer *pacer);
void fo_pacer_release(fo_pacer *pacer);

static inline void fo_action_init(fo_action *action, void (*run)(fo_action *action)) {
  fo_list_init(&action->link);
  action->run = run;
}

static inline bool fo_action_queued(const fo_action *action) {
  return fo_list_linked(&action->link);
}

static inline void fo_action_cancel(fo_action *action) {
  fo_list_remove(&action->link);
}

/* Queues the action, unless it is queued already. It runs later. */
void fo_pacer_add(fo_pacer *pacer, fo_queue queue, fo_action *action);

/* For an action that opens a connection: says how much traffic must follow, such as a handshake. */
void fo_pacer_foresee(fo_pacer *pacer, fo_time traffic);

/* Runs the action at once, unless many have been just now: then it is queued. In a script, whose
 * loop may never turn again, it always runs at once. */
void fo_pacer_hurry(fo_pacer *pacer, fo_action *action);

/* Runs what is queued, if the slice has time left. For callbacks of the loop. */
void fo_pacer_run(fo_pacer *pacer);

#endif

/* A result that tasks can wait for: a future, or the handle of a spawned task. Its values hang from
 * its user table. It has no finalizer, because whoever links to it also anchors it. */
#ifndef FO_FUTURE_H
#define FO_FUTURE_H

#include "sched/task.h"
#include "signal/cutoff.h"

typedef struct fo_future {
  fo_link waiters;
  fo_task *task;                      /* a handle's, until it ends */
  struct fo_uncollected *uncollected; /* that task's failure, until someone answers for it */
  /* The values in the user table. A raised error is followed by its traceback, and a cancelled
   * task has the reason given to task:abort, if any. */
  int count;
  fo_outcome outcome;
} fo_future;

extern const fo_class fo_task_class;

fo_future *fo_future_new(lua_State *L, const fo_class *class);

/* The future or task handle at `index`, or NULL. */
fo_future *fo_future_test(lua_State *L, int index);

/* Gives the future at `index` the `count` values at the top, and pops them. */
void fo_future_store(lua_State *L, int index, int count);

/* Wakes the waiters. */
void fo_future_settle(fo_future *future, fo_outcome outcome);

/* Replaces the settled future at the top with its results, and returns their count; or with its
 * error and traceback, and returns FO_RAISE. A task's failure now counts as collected. */
int fo_future_collect(lua_State *L, fo_engine *engine);

/* Has the task's coming wait complete when the future at `index` settles. Returns its subject, for
 * fo_future_release, or NULL when out of memory. */
fo_queue_wait *fo_future_join(lua_State *L, fo_task *task, int index, fo_cutoff_options options,
                              const char *call);
void fo_future_release(void *subject);

/* The `wait` method of the object at index 1. */
int fo_future_wait(lua_State *L, const fo_class *class, const char *call);

/* The live task that `task` is waiting for, if the wait can end in no other way. */
fo_task *fo_future_awaited(fo_task *task);

void fo_future_open(lua_State *L, fo_engine *engine);

#endif

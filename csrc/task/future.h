/* A result that tasks can wait for: a future, or the handle of a spawned task. Its values hang from
 * its user table. It has no finalizer, because whoever links to it also anchors it. */
#ifndef FO_FUTURE_H
#define FO_FUTURE_H

#include "bind/bind.h"
#include "sched/task.h"

typedef struct fo_future {
  fo_link waiters;
  fo_task *task; /* a handle's task, until it ends or its failure is collected */
  /* The values in the user table. A raised error is followed by its traceback, and a cancelled
   * task has the reason given to task:abort, if any. */
  int count;
  fo_outcome outcome;
} fo_future;

typedef struct fo_waiter {
  fo_link link;
  fo_task *task;
  fo_future *future;
} fo_waiter;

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

/* Completes the task's wait when the future settles, or now if it has. */
void fo_waiter_start(fo_waiter *waiter, fo_task *task, fo_future *future);

/* The `wait` method of the object at index 1. */
int fo_future_wait(lua_State *L, fo_future *future, const char *call);

/* The live task that `task` is waiting for, if the wait can end in no other way. */
fo_task *fo_future_awaited(fo_task *task);

void fo_future_open(lua_State *L, fo_engine *engine);

#endif

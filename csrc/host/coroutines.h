/* Runs tasks on plain coroutines, for the hosts that resume tasks themselves. */
#ifndef FO_COROUTINES_H
#define FO_COROUTINES_H

#include "sched/host.h"

/* Takes the task at the front of a root's queue one step, unless it is the root's own. */
void fo_coroutines_step(lua_State *L, fo_task *task);

/* A host's `park`, for a task other than a root's own. */
int fo_coroutines_suspend(lua_State *L, fo_engine *engine);

/* Ends the wait of the task that `L` has just resumed. */
int fo_coroutines_collect(lua_State *L);

/* A host's `current`. */
fo_task *fo_coroutines_current(lua_State *L, fo_engine *engine);

/* Adds `collect` to the table at the top. */
void fo_coroutines_open(lua_State *L, fo_engine *engine);

#endif

/* Deferred functions. Each runs as a child of its task, once that task's outcome is fixed. */
#ifndef FO_DEFER_H
#define FO_DEFER_H

#include "sched/engine.h"

/* Starts the task's next deferred function. Returns false if it has none left. */
bool fo_deferred_start(lua_State *L, fo_task *task);

/* Forgets those that never ran. */
void fo_deferred_drop(fo_task *task);

void fo_defer_open(lua_State *L, fo_engine *engine);

#endif

/* Context: values that a task hands down to all below it. A task's context is a table from keys to
 * values that never changes; setting a value makes a copy for a new child. */
#ifndef FO_CONTEXT_H
#define FO_CONTEXT_H

#include "sched/sched.h"

/* The context of the running task or callback, or 0. */
fo_ref fo_context_current(lua_State *L, fo_engine *engine);

/* Pushes the current context, with the key at index 1 set to the value at index 2. */
void fo_context_push_extended(lua_State *L, fo_engine *engine);

#endif

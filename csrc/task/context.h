/* Context: values that a task hands down to all below it. A task's context is a table from keys to
 * values that never changes; setting a value makes a copy for a new child. */
#ifndef FO_CONTEXT_H
#define FO_CONTEXT_H

#include "sched/sched.h"

/* The context of the running task or callback, or 0. */
fo_ref fo_context_current(lua_State *L, fo_engine *engine);

/* Pushes the current context, with the key at index 1 set to the value at index 2. */
void fo_context_push_extended(lua_State *L, fo_engine *engine);

/* A function that is to be called later, in the context that is current now. */
typedef struct fo_posted fo_posted;

/* From the function at `index`. May raise. */
fo_posted *fo_posted_new(lua_State *L, fo_engine *engine, int index);

/* Each uses it up. Queueing has it called soon, with no arguments, as a callback that cannot wait.
 */
void fo_posted_queue(fo_posted *posted);
void fo_posted_drop(fo_posted *posted);

#endif

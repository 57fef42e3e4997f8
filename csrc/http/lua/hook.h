/* A Lua function that is called exactly once, and cannot wait: by its own code when that gets the
 * chance, and otherwise when the task, the request or the stream that it hangs on has gone. */
#ifndef FO_HTTP_HOOK_H
#define FO_HTTP_HOOK_H

#include "sched/sched.h"

typedef struct fo_done_hook fo_done_hook;

/* Moves the hook at `index` from its task to the userdata at `holder`, which must queue it or be
 * collected in the end. It may raise, and run finalizers. */
fo_done_hook *fo_done_hook_move(lua_State *L, int index, int holder);

/* The `collect` of a wait that is there only to give something an owner. */
int fo_collect_nothing(lua_State *L, void *subject);

/* Has it called soon, unless it has been already. */
void fo_done_hook_queue(fo_done_hook *hook);

/* Adds `hook` to the table at the top. */
void fo_done_hook_open(lua_State *L, fo_engine *engine);

#endif

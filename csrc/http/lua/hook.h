/* A Lua function that is called exactly once, and cannot wait: by its own code when that gets the
 * chance, and otherwise when the task, the request or the stream that it hangs on has gone. */
#ifndef FO_HTTP_HOOK_H
#define FO_HTTP_HOOK_H

#include "sched/sched.h"

typedef struct fo_hook fo_hook;

/* Takes the hook at `index` from its task. The taker must queue it in the end, and holds an anchor
 * on it until then. */
fo_hook *fo_hook_take(lua_State *L, int index);

/* Has it called soon, unless it has been already. */
void fo_hook_queue(fo_hook *hook);

/* Adds `hook` to the table at the top. */
void fo_hook_open(lua_State *L, fo_engine *engine);

#endif

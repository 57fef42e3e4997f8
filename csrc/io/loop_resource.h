/* Files, sockets and processes that stay open between waits, whatever task uses them. They are
 * closed when their loop goes: at the end of the Lua state, and in a forked child. Before using one
 * from Lua, call fo_loop_check_fork. */
#ifndef FO_LOOP_RESOURCE_H
#define FO_LOOP_RESOURCE_H

#include "sched/resource.h"

/* Makes the engine's loop if need be. Returns 0 or a libuv error. Undo with fo_resource_disown. */
int fo_loop_own(fo_engine *engine, fo_resource *resource);

#endif

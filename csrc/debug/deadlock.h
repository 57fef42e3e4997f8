/* Waits that can never end. Both checks are for a host to make when nothing is ready to run. */
#ifndef FO_DEADLOCK_H
#define FO_DEADLOCK_H

#include "sched/engine.h"

/* Whether the next function has anything to look at. */
bool fo_deadlock_suspected(const fo_engine *engine);

/* Fails the newest request of each pool whose holders all wait for one of its slots. */
void fo_deadlock_check_pools(lua_State *L, fo_engine *engine);

/* If nothing can wake any task of the engine's only root, fails the newest wait. Returns whether it
 * did. */
bool fo_deadlock_check_root(lua_State *L, fo_root *root);

#endif

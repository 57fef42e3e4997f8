/* The failure of a spawned or detached task that has ended, until someone waits for it. */
#ifndef FO_UNCOLLECTED_H
#define FO_UNCOLLECTED_H

#include "task/future.h"

/* Has `keeper` answer for the ended task's result, which it moves, and takes over the anchor of its
 * handle. A parent fails with it in the end; any other keeper reports it. It may raise, but then
 * has changed nothing. */
void fo_uncollected_add(lua_State *L, fo_task *keeper, fo_task *task, fo_future *handle,
                        fo_ref *anchor, bool inherited);

/* Whether `parent` would fail with it. */
bool fo_uncollected_by(const fo_future *handle, const fo_task *parent);

/* A waiter has taken it. */
void fo_uncollected_take(fo_future *handle);

#endif

/* Tasks that the user holds a handle to: spawned and detached ones. */
#ifndef FO_SPAWN_H
#define FO_SPAWN_H

#include "task/future.h"

/* Starts the function at index 1, with the values above it as arguments, and pushes its handle.
 * Without a `root` it uses the spare one, which the caller must then open. Returns the root. */
fo_root *fo_detach(lua_State *L, fo_engine *engine, fo_root *root);

/* The handle's task, if that is a spawned child of `parent` that it still has to account for. */
fo_task *fo_spawn_child(const fo_future *handle, const fo_task *parent);

/* Where the user spawned or detached the task, if they did. */
bool fo_spawn_site(lua_State *L, fo_task *task, fo_site *site);

/* Frees an ended task whose failure has reached a waiter. */
void fo_spawn_collected(fo_task *task);

/* For a task whose outcome is being fixed: takes on the first failure that nobody collected. */
void fo_spawn_claim_failures(fo_task *parent);

/* For a task of a dead root. */
void fo_spawn_drop_failures(fo_task *parent);

void fo_spawn_open(lua_State *L, fo_engine *engine);

#endif

/* Tasks that the user holds a handle to: spawned and detached ones. */
#ifndef FO_SPAWN_H
#define FO_SPAWN_H

#include "task/future.h"

/* Starts the function at index 1, with the values above it as arguments, and pushes its handle.
 * Without a `root` it opens one, which has no caller and ends with the task. Returns the root. */
fo_root *fo_detach(lua_State *L, fo_engine *engine, fo_root *root);

/* The handle's task, if that is a live spawned child of `parent`. */
fo_task *fo_spawn_child(const fo_future *handle, const fo_task *parent);

void fo_spawn_open(lua_State *L, fo_engine *engine);

#endif

/* Channels. A value moves only in the step in which its sender or receiver goes on, so a wait that
 * is cancelled or times out has moved nothing. Until then the channel merely promises a woken
 * receiver a value, and a woken sender room.
 *
 * A channel is a userdata without a finalizer, whose user table holds its values. */
#ifndef FO_CHANNEL_H
#define FO_CHANNEL_H

#include "signal/cutoff.h"

typedef struct fo_channel fo_channel;

/* The channel at `index`, or NULL. */
fo_channel *fo_channel_test(lua_State *L, int index);

/* For a combinator, which takes an item only when its entry starts. */

/* Has a task without a function wait for its turn. The caller keeps the channel anchored.
 * Returns false when out of memory. */
bool fo_channel_await(fo_channel *channel, fo_task *task);

/* In that task's `woken`: whether there is a value, which then stays promised to the caller. */
bool fo_channel_keep_promise(fo_channel *channel);

/* Pushes a promised value of the channel that `ref` holds. */
void fo_channel_take(lua_State *L, fo_ref ref);

/* Leaves a promised value to the next receiver. */
void fo_channel_forgo(fo_channel *channel);

/* Pushes the error that closed the channel that `ref` holds, or nil. */
void fo_channel_push_error(lua_State *L, fo_ref ref);

void fo_channel_open(lua_State *L, fo_engine *engine);

#endif

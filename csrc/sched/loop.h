/* The libuv loop, as hosts drive it. */
#ifndef FO_LOOP_H
#define FO_LOOP_H

#include "sched/engine.h"

/* A loop that stays alive while idle, so that its backend descriptor can be waited on. */
int fo_loop_new(uv_loop_t **made);
void fo_loop_free(uv_loop_t *loop);

/* Runs the immediates, then the loop for as long as it has changes to apply. With `poll`, runs the
 * loop at least once. */
void fo_loop_turn(fo_engine *engine, bool poll);

/* Closes the services and gives the loop back to the host. */
void fo_loop_close(fo_engine *engine);

/* Whether there must be a turn before the loop's backend descriptor is waited on. */
bool fo_loop_due(const fo_engine *engine);

#endif

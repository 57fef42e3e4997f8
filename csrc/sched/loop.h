/* The libuv loop, and the state that I/O modules keep on it. The loop is made at first use and
 * runs only between tasks, without blocking. Use the engine's timers (clock.h), never libuv's. */
#ifndef FO_LOOP_H
#define FO_LOOP_H

#include "sched/engine.h"

/* Sets `*loop` and returns 0, or returns a libuv error such as UV_EMFILE. Call it before touching
 * a handle from Lua: this is where a fork is noticed and the inherited services are closed. Under
 * nginx several engines may share a loop, so `loop->data` is not theirs. */
int fo_engine_loop(fo_engine *engine, uv_loop_t **loop);

/* State that lives as long as the loop, such as a connection pool. */
typedef struct fo_service fo_service;
typedef struct fo_service_kind {
  /* Closes every handle and frees the service. No task is waiting on it, but userdata that point
   * to it may be used or finalized later. Close callbacks and thread-pool completions may run after
   * the engine has gone, so they must touch only memory of their own. */
  void (*close)(fo_service *service);
  /* Optional. Called first in a forked child, whose descriptors are shared with the parent: from
   * now on nothing may be written to them, and the parent's files must be left alone. */
  void (*forked)(fo_service *service);
} fo_service_kind;

struct fo_service {
  fo_link link;
  const fo_service_kind *kind;
};

fo_service *fo_service_find(fo_engine *engine, const fo_service_kind *kind);
void fo_service_add(fo_engine *engine, fo_service *service, const fo_service_kind *kind);

/* Work to do once before the loop is next polled, outside any libuv callback. Initialise `link`
 * with fo_list_init, and withdraw the chore with fo_list_remove. */
typedef struct fo_chore {
  fo_link link;
  void (*run)(struct fo_chore *chore);
} fo_chore;

static inline void fo_chore_schedule(fo_engine *engine, fo_chore *chore) {
  if (!fo_list_linked(&chore->link))
    fo_list_append(&engine->chores, &chore->link);
}

/* Makes sure that chores and changed handles are seen to soon. It is needed only in a Lua call that
 * neither parks nor cancels, such as a `close` method or a finalizer. */
void fo_loop_nudge(fo_engine *engine);

/* The rest is for hosts. */

/* A loop that stays alive while idle, so that its backend descriptor can be waited on. */
int fo_loop_new(uv_loop_t **made);
void fo_loop_free(uv_loop_t *loop);

/* Runs the chores, then the loop for as long as it has changes to apply. With `poll`, runs the
 * loop at least once. */
void fo_loop_turn(fo_engine *engine, bool poll);

/* Closes the services and gives the loop back to the host. */
void fo_loop_close(fo_engine *engine);

/* Whether the loop must run before its backend descriptor is waited on. */
bool fo_loop_changed(uv_loop_t *loop);

/* In a forked child, fails the waits that the parent began and closes the inherited services. */
void fo_loop_check_fork(fo_engine *engine);

#endif

/* Pools: a limit, and perhaps a rate, that many callers share. A pool is a userdata without a
 * finalizer: whoever is queued anchors it, and its timer runs only while someone is. */
#ifndef FO_POOL_H
#define FO_POOL_H

#include "sched/task.h"
#include "task/rate.h"

typedef struct fo_pool {
  fo_engine *engine;
  fo_link queue; /* claims, first come first served */
  fo_timer timer;
  fo_rate rate;
  int64_t limit, max_queue, active, queued, peak;
  int64_t streaming; /* slots that only streams hold */
  bool offering;
  const struct fo_slot *latest; /* the slot that took the latest turn, while it is held */

  /* For the deadlock check, which moves slots from the first list to the second. */
  fo_link slots, blocked_slots;
  fo_link nested;  /* queued claims that were made from inside a slot of this pool */
  fo_link suspect; /* in the engine's pools, while there are such claims */
} fo_pool;

typedef struct fo_pools {
  fo_link suspects;
} fo_pools;

/* A caller's place in a pool's queue. */
typedef struct fo_claim {
  fo_link queued, nested;
  fo_pool *pool;
  fo_task *task;
  fo_time since;
  /* Its turn has come, and it has left the queue. It may take one slot. */
  void (*offer)(struct fo_claim *claim);
} fo_claim;

typedef struct fo_slot {
  fo_link link;
  fo_pool *pool;
  fo_time due;     /* its start, under a rate */
  fo_task *task;   /* NULL once only streams hold it */
  fo_hold hold;    /* theirs */
  fo_ref pool_ref; /* the same */
} fo_slot;

void fo_pool_init(lua_State *L, fo_engine *engine, fo_pool *pool);

/* Whether a slot can be taken now without passing anyone. */
bool fo_pool_free(fo_pool *pool);

static inline bool fo_pool_overloaded(fo_pool *pool) {
  return pool->queued >= pool->max_queue && !fo_pool_free(pool);
}

/* Call after changing its limit or its rate. */
void fo_pool_offer(fo_pool *pool);

void fo_claim_init(fo_claim *claim, fo_pool *pool, fo_task *task, void (*offer)(fo_claim *claim));
void fo_claim_enqueue(fo_claim *claim, bool nested);
void fo_claim_withdraw(fo_claim *claim);

/* Returns NULL when out of memory. The caller sets its task. */
fo_slot *fo_slot_take(fo_pool *pool);

/* Its task is being launched. */
void fo_slot_use(fo_slot *slot);

/* A slot that was never `used` gives its turn back too. */
void fo_slot_give(fo_slot *slot, bool used);

/* Leaves the slot to the streams among `resources`, and returns true, if there are any. `pool` is a
 * ref of its pool. */
bool fo_slot_leave_to_streams(lua_State *L, fo_slot *slot, fo_link *resources, fo_ref pool);

/* How long the task, and the tasks that have ended below it, were queued for slots. */
fo_time fo_task_queued_time(const fo_task *task);

#endif

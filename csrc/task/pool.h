/* Pools: a limit, and perhaps a rate, that many groups share. A pool has no finalizer, because a
 * group anchors the pool it uses, and the pool's timer runs only while a group is queued. */
#ifndef FO_POOL_H
#define FO_POOL_H

#include "bind/bind.h"
#include "sched/clock.h"

typedef struct fo_pool {
  fo_engine *engine;
  fo_link queue;   /* claims, first come first served */
  fo_link holders; /* claims that hold slots */
  fo_link suspect; /* in the engine, while `nested` is not 0 */
  fo_timer timer;
  fo_time interval, next_start, previous_start;
  const struct fo_claim *last_claim; /* whose turn moved `next_start` last, and for which slot */
  int64_t last_slot;
  int64_t limit, max_queue, active, queued, peak;
  int64_t nested; /* queued claims made from inside a slot of this pool */
  bool offering;
} fo_pool;

/* One caller's dealings with a pool. */
typedef struct fo_claim {
  fo_link queued, holding;
  fo_pool *pool;
  /* Its turn has come, and it has left the queue. It may take one slot. */
  void (*offer)(struct fo_claim *claim);
  int64_t slots;
  bool nested;
} fo_claim;

extern const fo_class fo_pool_class;

void fo_claim_init(fo_claim *claim, fo_pool *pool, void (*offer)(fo_claim *claim));

/* Whether a slot can be taken now without passing anyone. */
bool fo_pool_free(fo_pool *pool);

static inline bool fo_pool_overloaded(fo_pool *pool) {
  return pool->queued >= pool->max_queue && !fo_pool_free(pool);
}

void fo_claim_enqueue(fo_claim *claim, bool nested);
void fo_claim_withdraw(fo_claim *claim);

/* `slot` tells the slots of a claim apart. One that was never `used` gives its rate turn back. */
void fo_claim_take(fo_claim *claim, int64_t slot);
void fo_claim_give(fo_claim *claim, int64_t slot, bool used);

/* pool:run and pool:map, which are groups (combinators.c). */
int fo_pool_run(lua_State *L);
int fo_pool_map(lua_State *L);

void fo_pool_open(lua_State *L, fo_engine *engine);

#endif

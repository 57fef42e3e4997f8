/* Pools. A slot goes straight to the claim at the front of the queue, so nobody can barge in. */
#include "task/pool.h"

void fo_pool_init(lua_State *L, fo_engine *engine, fo_pool *pool) {
  *pool = (fo_pool){.engine = engine, .limit = FO_UNLIMITED, .max_queue = FO_UNLIMITED};
  fo_link *lists[] = {&pool->queue, &pool->slots, &pool->blocked_slots, &pool->nested,
                      &pool->suspect};
  for (size_t i = 0; i < sizeof lists / sizeof(fo_link *); i++)
    fo_list_init(lists[i]);
  if (!engine->pools) {
    engine->pools = fo_engine_new_state(L, engine, sizeof(fo_pools));
    fo_list_init(&engine->pools->suspects);
  }
}

static bool can_start(const fo_pool *pool) {
  fo_time next = fo_rate_next(&pool->rate);
  return pool->active < pool->limit && (!next || next <= fo_now(pool->engine));
}

bool fo_pool_free(fo_pool *pool) {
  return !pool->queued && can_start(pool);
}

static void turn_came(fo_engine *engine, fo_timer *timer) {
  fo_pool *pool = FO_CONTAINER(timer, fo_pool, timer);
  fo_rate_woke(&pool->rate, fo_now(engine));
  fo_pool_offer(pool);
}

static void await_turn(fo_pool *pool) {
  fo_time next = fo_rate_next(&pool->rate);
  if (pool->offering)
    return;
  if (!next || !pool->queued || pool->active >= pool->limit)
    fo_timer_stop(pool->engine, &pool->timer);
  else if (!fo_timer_armed(&pool->timer) || pool->timer.node.key != next)
    fo_timer_start(pool->engine, &pool->timer, next, turn_came);
}

void fo_pool_offer(fo_pool *pool) {
  if (pool->offering)
    return;
  pool->offering = true;
  while (pool->queued && can_start(pool)) {
    fo_claim *claim = FO_CONTAINER(pool->queue.next, fo_claim, queued);
    fo_claim_withdraw(claim);
    claim->offer(claim);
  }
  pool->offering = false;
  await_turn(pool);
}

/* The time that a task was queued passes to its parent when it ends. */
typedef struct queued_hook {
  fo_hook hook;
  fo_time total;
} queued_hook;

static const fo_hook_kind queued_kind;

static void add_queued_time(fo_task *task, fo_time time) {
  queued_hook *hook = fo_hook_find(task, &queued_kind);
  if (hook || (hook = fo_hook_add(task, &queued_kind, sizeof *hook)))
    hook->total = fo_after(hook->total, time);
}

static void release_queued(fo_hook *hook) {
  if (hook->task->parent)
    add_queued_time(hook->task->parent, ((queued_hook *)hook)->total);
  fo_free(fo_task_engine(hook->task), hook, sizeof(queued_hook));
}

static const fo_hook_kind queued_kind = {.release = release_queued};

fo_time fo_task_queued_time(const fo_task *task) {
  const queued_hook *hook = fo_hook_find(task, &queued_kind);
  return hook ? hook->total : 0;
}

void fo_claim_init(fo_claim *claim, fo_pool *pool, fo_task *task, void (*offer)(fo_claim *claim)) {
  *claim = (fo_claim){.pool = pool, .task = task, .offer = offer};
  fo_list_init(&claim->queued);
  fo_list_init(&claim->nested);
}

void fo_claim_enqueue(fo_claim *claim, bool nested) {
  assert(!fo_list_linked(&claim->queued));
  fo_pool *pool = claim->pool;
  fo_list_append(&pool->queue, &claim->queued);
  pool->queued++;
  claim->since = fo_roughly_now(pool->engine);
  if (nested)
    fo_list_append(&pool->nested, &claim->nested);
  if (nested && !fo_list_linked(&pool->suspect))
    fo_list_append(&pool->engine->pools->suspects, &pool->suspect);
  await_turn(pool);
}

void fo_claim_withdraw(fo_claim *claim) {
  fo_pool *pool = claim->pool;
  if (!fo_list_linked(&claim->queued))
    return;
  fo_list_remove(&claim->queued);
  fo_list_remove(&claim->nested);
  pool->queued--;
  if (fo_list_empty(&pool->nested))
    fo_list_remove(&pool->suspect);
  fo_time waited = fo_roughly_now(pool->engine) - claim->since;
  if (waited > 0)
    add_queued_time(claim->task, waited);
  await_turn(pool);
}

static void streams_closed(fo_hold *hold) {
  fo_slot *slot = FO_CONTAINER(hold, fo_slot, hold);
  fo_engine *engine = slot->pool->engine;
  slot->pool->streaming--;
  fo_slot_give(slot, true);
  fo_loop_nudge(engine);
}

fo_slot *fo_slot_take(fo_pool *pool) {
  fo_slot *slot = fo_alloc(pool->engine, sizeof *slot);
  if (!slot)
    return NULL;
  *slot = (fo_slot){.pool = pool, .hold.release = streams_closed};
  /* The newest slot is the likeliest to show the deadlock check that there is none. */
  fo_list_prepend(&pool->slots, &slot->link);
  if (++pool->active > pool->peak)
    pool->peak = pool->active;
  if (pool->rate.interval) {
    slot->due = fo_rate_start(&pool->rate, fo_now(pool->engine));
    pool->latest = slot;
  }
  return slot;
}

void fo_slot_use(fo_slot *slot) {
  fo_pool *pool = slot->pool;
  if (slot->due) {
    fo_rate_ran(&pool->rate, slot->due, fo_now(pool->engine));
    await_turn(pool);
  }
}

void fo_slot_give(fo_slot *slot, bool used) {
  fo_pool *pool = slot->pool;
  assert(pool->active > 0 && !slot->hold.holders);
  fo_list_remove(&slot->link);
  pool->active--;
  if (pool->latest == slot) {
    pool->latest = NULL;
    if (!used)
      fo_rate_undo(&pool->rate);
  }
  fo_pool_offer(pool);
  fo_ref_drop(pool->engine, &slot->pool_ref);
  fo_free(pool->engine, slot, sizeof *slot);
}

bool fo_slot_leave_to_streams(lua_State *L, fo_slot *slot, fo_link *resources, fo_ref pool) {
  fo_refs_reserve(L, slot->pool->engine, 1);
  if (!fo_resources_hold(resources, &slot->hold))
    return false;
  slot->pool_ref = fo_ref_copy(L, slot->pool->engine, pool);
  slot->pool->streaming++;
  slot->task = NULL;
  return true;
}

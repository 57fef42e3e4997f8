/* Pools. A slot goes straight to the claim at the front of the queue, so nobody can barge in. */
#include "task/pool.h"

#include <math.h>

#include "sched/loop.h"

void fo_claim_init(fo_claim *claim, fo_pool *pool, void (*offer)(fo_claim *claim)) {
  *claim = (fo_claim){.pool = pool, .offer = offer};
  fo_list_init(&claim->queued);
  fo_list_init(&claim->holding);
}

static bool can_start(const fo_pool *pool) {
  return pool->active < pool->limit &&
         (!pool->interval || pool->next_start <= fo_now(pool->engine));
}

bool fo_pool_free(fo_pool *pool) {
  return !pool->queued && can_start(pool);
}

static void turn_came(fo_engine *engine, fo_timer *timer);

static void await_turn(fo_pool *pool) {
  if (!pool->interval)
    return;
  if (!pool->queued || pool->active >= pool->limit)
    fo_timer_stop(pool->engine, &pool->timer);
  else if (!fo_timer_armed(&pool->timer) || pool->timer.node.key != pool->next_start)
    fo_timer_start(pool->engine, &pool->timer, pool->next_start, turn_came);
}

static void offer_slots(fo_pool *pool) {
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

static void turn_came(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  offer_slots(FO_CONTAINER(timer, fo_pool, timer));
}

void fo_claim_enqueue(fo_claim *claim, bool nested) {
  fo_pool *pool = claim->pool;
  fo_list_append(&pool->queue, &claim->queued);
  pool->queued++;
  claim->nested = nested;
  if (nested && pool->nested++ == 0)
    fo_list_append(&pool->engine->suspect_pools, &pool->suspect);
  await_turn(pool);
}

void fo_claim_withdraw(fo_claim *claim) {
  if (!fo_list_linked(&claim->queued))
    return;
  fo_pool *pool = claim->pool;
  fo_list_remove(&claim->queued);
  pool->queued--;
  if (claim->nested && --pool->nested == 0)
    fo_list_remove(&pool->suspect);
  await_turn(pool);
}

void fo_claim_take(fo_claim *claim, int64_t slot) {
  fo_pool *pool = claim->pool;
  if (claim->slots++ == 0)
    fo_list_append(&pool->holders, &claim->holding);
  if (++pool->active > pool->peak)
    pool->peak = pool->active;
  if (pool->interval) {
    pool->previous_start = pool->next_start;
    pool->next_start = fo_after(fo_now(pool->engine), pool->interval);
    pool->last_claim = claim;
    pool->last_slot = slot;
  }
}

void fo_claim_give(fo_claim *claim, int64_t slot, bool used) {
  fo_pool *pool = claim->pool;
  if (--claim->slots == 0)
    fo_list_remove(&claim->holding);
  pool->active--;
  if (pool->last_claim == claim && pool->last_slot == slot) {
    pool->last_claim = NULL;
    if (!used)
      pool->next_start = pool->previous_start;
  }
  offer_slots(pool);
}

static int resize(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_pool *pool = fo_check_object(L, 1, &fo_pool_class, "pool:resize", "self");
  pool->limit = fo_check_count(L, 2, 1, "pool:resize", "the limit");
  offer_slots(pool);
  fo_loop_nudge(engine);
  return 0;
}

static void set_count(lua_State *L, const char *name, int64_t count) {
  if (count == FO_UNLIMITED)
    lua_pushnumber(L, HUGE_VAL);
  else
    lua_pushinteger(L, (lua_Integer)count);
  lua_setfield(L, -2, name);
}

static int stats(lua_State *L) {
  fo_pool *pool = fo_check_object(L, 1, &fo_pool_class, "pool:stats", "self");
  lua_createtable(L, 0, 4);
  set_count(L, "limit", pool->limit);
  set_count(L, "active", pool->active);
  set_count(L, "queued", pool->queued);
  set_count(L, "peak", pool->peak);
  return 1;
}

static fo_time check_interval(lua_State *L, int index) {
  double rate = lua_tonumber(L, index);
  if (lua_type(L, index) != LUA_TNUMBER || !(rate > 0))
    fo_expected(L, index, "fanout.pool", "rate", "a positive number of starts a second");
  return fo_duration(1 / rate);
}

static void read_options(lua_State *L, fo_pool *pool) {
  enum { LIMIT, RATE, MAX_QUEUE, OPTIONS };
  static const char *const names[] = {"limit", "rate", "max_queue"};
  const char *call = "fanout.pool";
  int first = fo_check_options(L, 1, names, OPTIONS, call);
  bool has_rate = !lua_isnil(L, first + RATE);
  if (has_rate)
    pool->interval = check_interval(L, first + RATE);
  if (!has_rate || !lua_isnil(L, first + LIMIT))
    pool->limit = fo_check_count(L, first + LIMIT, 1, call, "limit");
  if (!lua_isnil(L, first + MAX_QUEUE))
    pool->max_queue = fo_check_count(L, first + MAX_QUEUE, 0, call, "max_queue");
}

static int new_pool(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 1);
  fo_pool *pool = fo_object_new(L, &fo_pool_class, sizeof *pool);
  pool->engine = engine;
  pool->limit = pool->max_queue = FO_UNLIMITED;
  fo_list_init(&pool->queue);
  fo_list_init(&pool->holders);
  fo_list_init(&pool->suspect);
  if (lua_istable(L, 1))
    read_options(L, pool);
  else
    pool->limit = fo_check_count(L, 1, 1, "fanout.pool", "the limit");
  lua_settop(L, 2);
  return 1;
}

const fo_class fo_pool_class = {.name = "fanout.pool",
                                .methods = (const fo_function[]){{"run", fo_pool_run, true},
                                                                 {"map", fo_pool_map, true},
                                                                 {"resize", resize, false},
                                                                 {"stats", stats, false},
                                                                 {0}}};

void fo_pool_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"pool", new_pool, false}, {0}};
  fo_class_define(L, engine, &fo_pool_class);
  fo_bind(L, engine, functions);
}

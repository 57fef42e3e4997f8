/* Pools as Lua sees them. `run` and `map` make groups (api.c). */
#include "group/api.h"
#include "task/pool.h"

enum { LIMIT, RATE, MAX_QUEUE, ADAPTIVE, OPTIONS };
static const char *const option_names[] = {"limit", "rate", "max_queue", "adaptive"};

/* Sets the limit and the rate that were given, once both have passed. */
static void configure(lua_State *L, fo_pool *pool, int first, const char *call) {
  double rate = lua_tonumber(L, first + RATE);
  bool has_rate = !lua_isnil(L, first + RATE);
  if (has_rate && (lua_type(L, first + RATE) != LUA_TNUMBER || !(rate > 0)))
    fo_expected(L, first + RATE, call, "rate", "a positive number of starts a second");
  if (!has_rate || !lua_isnil(L, first + LIMIT))
    pool->limit = fo_check_count(L, first + LIMIT, 1, call, "limit");
  if (has_rate)
    fo_rate_set(&pool->rate, rate);
}

static fo_pool *check_pool(lua_State *L, const char *call) {
  fo_engine_of(L);
  return fo_check_object(L, 1, &fo_pool_class, call, "self");
}

static int changed(fo_pool *pool) {
  fo_pool_offer(pool);
  fo_loop_nudge(pool->engine);
  return 0;
}

static int resize(lua_State *L) {
  const char *call = "pool:resize";
  fo_pool *pool = check_pool(L, call);
  if (lua_istable(L, 2))
    configure(L, pool, fo_check_options(L, 2, option_names, MAX_QUEUE, call), call);
  else
    pool->limit = fo_check_count(L, 2, 1, call, "the limit");
  return changed(pool);
}

static int pause_starts(lua_State *L) {
  const char *call = "pool:pause";
  fo_pool *pool = check_pool(L, call);
  fo_time until = fo_after(fo_now(pool->engine), fo_check_duration(L, 2, call, "the time"));
  if (until == FO_NEVER)
    fo_expected(L, 2, call, "the time", "finite");
  pool->rate.paused_until = fo_later(pool->rate.paused_until, until);
  return changed(pool);
}

static int stats(lua_State *L) {
  fo_pool *pool = fo_check_object(L, 1, &fo_pool_class, "pool:stats", "self");
  lua_createtable(L, 0, 4);
  fo_set_count(L, "limit", pool->limit);
  fo_set_count(L, "active", pool->active);
  fo_set_count(L, "queued", pool->queued);
  fo_set_count(L, "peak", pool->peak);
  return 1;
}

/* Returns nothing for an adaptive pool, which is a policy. */
static int new_pool(lua_State *L) {
  const char *call = "fanout.pool";
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 1);
  fo_pool *pool = fo_object_new(L, &fo_pool_class, sizeof *pool);
  fo_pool_init(L, engine, pool);
  if (!lua_istable(L, 1)) {
    pool->limit = fo_check_count(L, 1, 1, call, "the limit");
    return 1;
  }
  int first = fo_check_options(L, 1, option_names, OPTIONS, call);
  if (!lua_isnil(L, first + ADAPTIVE) && !lua_isboolean(L, first + ADAPTIVE))
    fo_expected(L, first + ADAPTIVE, call, "adaptive", "a boolean");
  configure(L, pool, first, call);
  if (!lua_isnil(L, first + MAX_QUEUE))
    pool->max_queue = fo_check_count(L, first + MAX_QUEUE, 0, call, "max_queue");
  lua_pushvalue(L, 2);
  return !lua_toboolean(L, first + ADAPTIVE);
}

/* A deferred function asks about the task that it cleans up after. */
static int queued_time(lua_State *L) {
  fo_task *task = fo_task_current(L, fo_engine_of(L));
  if (task && task->parent && task->parent->state == FO_TASK_DEFERRING)
    task = task->parent;
  lua_pushnumber(L, task ? fo_seconds(fo_task_queued_time(task)) : 0);
  return 1;
}

const fo_class fo_pool_class = {.name = "fanout.pool",
                                .methods = (const fo_function[]){{"run", fo_pool_run, true},
                                                                 {"map", fo_pool_map, true},
                                                                 {"resize", resize, false},
                                                                 {"pause", pause_starts, false},
                                                                 {"stats", stats, false},
                                                                 {0}}};

void fo_pool_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"pool", new_pool, false}, {"queued", queued_time, false}, {0}};
  fo_class_define(L, engine, &fo_pool_class);
  fo_bind(L, engine, functions);
}

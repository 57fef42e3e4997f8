/* Sleeping, yielding and reading the clock. */
#include "sched/task.h"
#include "task/features.h"

static int collect_true(lua_State *L, void *subject) {
  (void)subject;
  lua_pushboolean(L, true);
  return 1;
}

static const fo_wait_kind sleep_kind = {.name = "fanout.sleep", .collect = collect_true};
static const fo_wait_kind yield_kind = {.name = "fanout.yield", .collect = collect_true};

static int sleep_for(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_time duration = fo_check_duration(L, 1, sleep_kind.name, "the time");
  fo_task *task = fo_wait_prepare(L, engine, sleep_kind.name);
  fo_wait_complete_after(task, duration);
  return fo_wait_park(L, task, &sleep_kind, NULL);
}

static int yield(lua_State *L) {
  fo_task *task = fo_wait_prepare(L, fo_engine_of(L), yield_kind.name);
  fo_wait_complete(task);
  return fo_wait_park(L, task, &yield_kind, NULL);
}

static int now(lua_State *L) {
  lua_pushnumber(L, fo_seconds(fo_now(fo_engine_of(L))));
  return 1;
}

static int epoch(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  if (fo_clock_virtual(engine)) {
    lua_pushnumber(L, fo_seconds(engine->clock.epoch));
    return 1;
  }
  uv_timeval64_t wall;
  uv_gettimeofday(&wall);
  lua_pushnumber(L, fo_seconds(fo_now(engine)) - ((double)wall.tv_sec + wall.tv_usec / 1e6));
  return 1;
}

static int is_virtual(lua_State *L) {
  lua_pushboolean(L, fo_clock_virtual(fo_engine_of(L)));
  return 1;
}

static int draw_random(lua_State *L) {
  lua_pushnumber(L, fo_clock_random(fo_engine_of(L)));
  return 1;
}

void fo_time_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"sleep", sleep_for, true},
                                          {"yield", yield, true},
                                          {"now", now, false},
                                          {"epoch", epoch, false},
                                          {"is_virtual", is_virtual, false},
                                          {"random", draw_random, false},
                                          {0}};
  fo_bind(L, engine, functions);
}

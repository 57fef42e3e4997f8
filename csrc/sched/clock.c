/* The clock and its timers. A timer's memory belongs to whoever armed it. */
#include "sched/host.h"

/* How far behind the coarse clock can be. */
#define COARSE_LAG (50 * FO_MILLISECOND)

fo_time fo_roughly_now(const fo_engine *engine) {
  const fo_clock *clock = &engine->clock;
  return clock->virtual_runs ? clock->frozen : fo_system_time_coarse() + clock->offset;
}

inline bool fo_clock_due(const fo_engine *engine) {
  fo_time next = fo_clock_next(engine);
  return next != FO_NEVER && next - COARSE_LAG <= fo_roughly_now(engine) && next <= fo_now(engine);
}

fo_time fo_now(const fo_engine *engine) {
  const fo_clock *clock = &engine->clock;
  return clock->virtual_runs ? clock->frozen : fo_system_time() + clock->offset;
}

void fo_timer_stop(fo_engine *engine, fo_timer *timer) {
  if (timer->state == FO_TIMER_IDLE)
    return;
  fo_heap_remove(&engine->clock.timers, &timer->node);
  if (timer->state != FO_TIMER_BACKGROUND)
    engine->clock.foreground--;
  timer->state = FO_TIMER_IDLE;
}

inline void fo_timer_start_background(fo_engine *engine, fo_timer *timer, fo_time deadline,
                                      fo_timer_callback *fire) {
  fo_timer_stop(engine, timer);
  if (deadline == FO_NEVER)
    return;
  timer->node.key = deadline;
  timer->node.order = ++engine->sequence;
  timer->fire = fire;
  timer->state = FO_TIMER_BACKGROUND;
  fo_heap_insert(&engine->clock.timers, &timer->node);
}

void fo_timer_start(fo_engine *engine, fo_timer *timer, fo_time deadline, fo_timer_callback *fire) {
  fo_timer_start_background(engine, timer, deadline, fire);
  if (fo_timer_armed(timer)) {
    timer->state = FO_TIMER_FOREGROUND;
    engine->clock.foreground++;
  }
}

fo_time fo_clock_idle(fo_engine *engine, bool busy) {
  fo_clock *clock = &engine->clock;
  fo_time next = fo_clock_next(engine);
  if (clock->virtual_runs && busy && !clock->idle_since)
    clock->idle_since = fo_system_time();
  if (next == FO_NEVER)
    return FO_NEVER;
  if (clock->virtual_runs && !busy && next > clock->frozen)
    clock->frozen = next;
  fo_time now = fo_now(engine);
  return next > now ? next - now : 0;
}

void fo_clock_wake(fo_engine *engine) {
  fo_clock *clock = &engine->clock;
  if (!clock->idle_since)
    return;
  fo_time reached = fo_after(clock->frozen, fo_system_time() - clock->idle_since);
  fo_time next = fo_clock_next(engine);
  if (next > clock->frozen)
    clock->frozen = fo_earlier(reached, next);
  clock->idle_since = 0;
}

void fo_clock_enter_virtual(fo_engine *engine) {
  fo_clock *clock = &engine->clock;
  if (!clock->virtual_runs) {
    /* A start that a Lua number holds exactly makes whole-second differences exact too. */
    const fo_time step = FO_SECOND / 512;
    fo_time now = fo_now(engine);
    clock->epoch = clock->frozen = fo_after(now, step - now % step);
    clock->random = clock->virtual_steps = 0;
  }
  clock->virtual_runs++;
}

void fo_clock_leave_virtual(fo_engine *engine) {
  fo_clock *clock = &engine->clock;
  assert(clock->virtual_runs > 0);
  if (--clock->virtual_runs)
    return;
  clock->offset = clock->frozen - fo_system_time();
  clock->epoch = clock->idle_since = 0;
}

double fo_clock_random(fo_engine *engine) {
  uint64_t bits = 0;
  if (fo_clock_virtual(engine)) {
    /* Multiples of the golden ratio spread evenly, however few are drawn. */
    engine->clock.random += UINT64_C(0x9E3779B97F4A7C15);
    bits = engine->clock.random;
  } else {
    uv_random(NULL, NULL, &bits, sizeof bits, 0, NULL);
  }
  return (double)(bits >> 11) * 0x1p-53;
}

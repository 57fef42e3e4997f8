#include "sched/idle.h"

#define PERIOD (2 * FO_SECOND)

static void check(fo_engine *engine, fo_timer *timer) {
  fo_idle *idle = FO_CONTAINER(timer, fo_idle, timer);
  if (idle->used)
    fo_timer_start_background(engine, timer, fo_now(engine) + PERIOD, check);
  else
    idle->release(idle);
  idle->used = false;
}

bool fo_idle_note_use(fo_engine *engine, fo_idle *idle) {
  bool starts = !fo_timer_armed(&idle->timer);
  idle->used = true;
  if (starts)
    check(engine, &idle->timer);
  return starts;
}

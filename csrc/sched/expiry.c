/* Firing the timers that are due.
 *
 * When the thread has been held, a deadline is overdue although the answer that it guards may have
 * come in time. So an overdue timer first lets the loop be polled, and what that or an earlier
 * timer woke may run before it fires. GRACE bounds the wait, since some tasks are always ready. */
#include "sched/host.h"

#define OVERDUE FO_MILLISECOND
#define GRACE (20 * FO_MILLISECOND)

static bool is_due(const fo_engine *engine, fo_time now, uint64_t horizon) {
  const fo_heap_node *first = engine->clock.timers.least;
  return first && first->key <= now && first->order <= horizon;
}

/* An answer may take several polls to read. */
static bool has_more_to_read(const fo_engine *engine) {
  return engine->io_waits && engine->loop && fo_sys_wait_readable(uv_backend_fd(engine->loop), 0);
}

static void fire_due(fo_engine *engine, uint64_t horizon, bool answered) {
  fo_clock *clock = &engine->clock;
  fo_time now = fo_now(engine);
  /* Tasks that are ready for no reason but their own have had their time. */
  size_t unfavoured = clock->grace_ends || answered ? 0 : engine->ready_tasks;
  bool lenient = !fo_clock_virtual(engine) && (!clock->grace_ends || now < clock->grace_ends);
  bool polled = !engine->io_waits;
  while (is_due(engine, now, horizon)) {
    fo_timer *timer = FO_CONTAINER(clock->timers.least, fo_timer, node);
    /* A grace that ran out before this timer was due was another's, so this one starts afresh. */
    if (clock->grace_ends && timer->node.key > clock->grace_ends) {
      clock->grace_ends = 0;
      unfavoured = answered ? 0 : engine->ready_tasks;
      lenient = !fo_clock_virtual(engine);
    }
    bool overdue = lenient && timer->state != FO_TIMER_SLEEP && now - timer->node.key > OVERDUE;
    if (overdue && !polled) {
      polled = true;
      clock->grace_polls++;
      fo_loop_check_fork(engine);
      fo_loop_turn(engine, true);
    } else if (overdue && (engine->ready_tasks > unfavoured || has_more_to_read(engine))) {
      if (!clock->grace_ends)
        clock->grace_ends = now + GRACE;
      return;
    } else {
      fo_timer_stop(engine, timer);
      timer->fire(engine, timer);
    }
  }
  clock->grace_ends = 0;
}

inline void fo_clock_fire(fo_engine *engine, uint64_t horizon) {
  bool answered = engine->clock.answered;
  engine->clock.answered = false;
  if (fo_clock_due(engine))
    fire_due(engine, horizon, answered);
  else
    engine->clock.grace_ends = 0;
}

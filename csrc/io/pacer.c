#include "io/pacer.h"

#include <stdlib.h>

#include "sched/host.h"

enum { TRAFFIC_SHARE = 4 }; /* to one of new connections */

/* So many, a default batch, run at once even if the process was preempted among them. */
enum { ALWAYS_HURRIED = 64 };

#define SLICE (3 * FO_MILLISECOND / 2)

static void on_next_slice(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_pacer *pacer = FO_CONTAINER(timer, fo_pacer, next_slice);
  pacer->state = FO_PACER_IDLE;
  pacer->spent = 0;
  fo_pacer_run(pacer);
}

static fo_queue choose_queue(const fo_pacer *pacer) {
  bool owed = pacer->credit > 0 && !fo_list_empty(&pacer->queues[FO_QUEUE_CONNECTS]);
  return owed || fo_list_empty(&pacer->queues[FO_QUEUE_TRAFFIC]) ? FO_QUEUE_CONNECTS
                                                                 : FO_QUEUE_TRAFFIC;
}

static void run_first(fo_pacer *pacer, fo_queue queue) {
  bool contested = !fo_list_empty(&pacer->queues[FO_QUEUE_TRAFFIC]) &&
                   !fo_list_empty(&pacer->queues[FO_QUEUE_CONNECTS]);
  fo_action *action = FO_CONTAINER(fo_list_shift(&pacer->queues[queue]), fo_action, link);
  action->run(action);
  fo_time taken = fo_system_time() - pacer->now;
  pacer->now += taken;
  pacer->spent += taken;
  if (contested)
    pacer->credit += queue == FO_QUEUE_TRAFFIC ? taken : -TRAFFIC_SHARE * taken;
}

void fo_pacer_run(fo_pacer *pacer) {
  assert(pacer->state != FO_PACER_RUNNING);
  fo_list_remove(&pacer->start.link);
  /* Its timer is behind an overdue deadline, which waits for the answers that are queued here. */
  if (pacer->state == FO_PACER_YIELDING && pacer->grace_polls != pacer->engine->clock.grace_polls) {
    fo_timer_stop(pacer->engine, &pacer->next_slice);
    pacer->state = FO_PACER_IDLE;
    pacer->spent = 0;
  }
  if (pacer->state != FO_PACER_IDLE)
    return;
  fo_time stopped_at = pacer->now;
  pacer->now = fo_system_time();
  if (pacer->now - stopped_at > SLICE)
    pacer->spent = 0;
  pacer->state = FO_PACER_RUNNING;
  for (fo_queue queue; queue = choose_queue(pacer), !fo_list_empty(&pacer->queues[queue]);) {
    if (pacer->spent >= SLICE) {
      /* A host polls for its other work before it fires a timer that was set in a timer. */
      pacer->state = FO_PACER_YIELDING;
      pacer->grace_polls = pacer->engine->clock.grace_polls;
      fo_timer_start_background(pacer->engine, &pacer->next_slice, fo_now(pacer->engine),
                                on_next_slice);
      return;
    }
    run_first(pacer, queue);
  }
  pacer->state = FO_PACER_IDLE;
}

static void on_start(fo_immediate *start) {
  fo_pacer_run(FO_CONTAINER(start, fo_pacer, start));
}

void fo_pacer_add(fo_pacer *pacer, fo_queue queue, fo_action *action) {
  if (!fo_action_queued(action))
    fo_list_append(&pacer->queues[queue], &action->link);
  if (pacer->state == FO_PACER_IDLE)
    fo_immediate_schedule(pacer->engine, &pacer->start);
}

void fo_pacer_foresee(fo_pacer *pacer, fo_time traffic) {
  if (!fo_list_empty(&pacer->queues[FO_QUEUE_TRAFFIC]))
    pacer->credit -= traffic;
}

void fo_pacer_hurry(fo_pacer *pacer, fo_action *action) {
  fo_time began = fo_system_time();
  if (began - pacer->hurried_until > SLICE)
    pacer->hurried = pacer->hurried_actions = 0;
  bool loop_goes_on = pacer->engine->host->nudge && pacer->state != FO_PACER_CLOSED;
  if (loop_goes_on && pacer->hurried >= SLICE && pacer->hurried_actions >= ALWAYS_HURRIED) {
    fo_pacer_add(pacer, FO_QUEUE_TRAFFIC, action);
    pacer->hurried_until = began;
    return;
  }
  pacer->hurried_actions += pacer->hurried_actions < ALWAYS_HURRIED;
  fo_action_cancel(action);
  action->run(action);
  pacer->hurried_until = fo_system_time();
  pacer->hurried += pacer->hurried_until - began;
}

fo_pacer *fo_pacer_retain(fo_pacer *pacer) {
  pacer->users++;
  return pacer;
}

void fo_pacer_release(fo_pacer *pacer) {
  if (--pacer->users > 0)
    return;
  for (int queue = 0; queue < FO_QUEUE_COUNT; queue++) {
    while (fo_list_shift(&pacer->queues[queue]))
      continue;
  }
  free(pacer);
}

static void close_pacer(fo_service *service) {
  fo_pacer *pacer = FO_CONTAINER(service, fo_pacer, service);
  pacer->state = FO_PACER_CLOSED;
  fo_list_remove(&pacer->start.link);
  fo_timer_stop(pacer->engine, &pacer->next_slice);
  fo_pacer_release(pacer);
}

fo_pacer *fo_pacer_of(fo_engine *engine) {
  static const fo_service_kind kind = {.close = close_pacer};
  fo_pacer *pacer = (fo_pacer *)fo_service_find(engine, &kind);
  if (pacer || !(pacer = malloc(sizeof *pacer)))
    return pacer;
  *pacer = (fo_pacer){.users = 1, .engine = engine, .start.run = on_start};
  fo_list_init(&pacer->start.link);
  for (int queue = 0; queue < FO_QUEUE_COUNT; queue++)
    fo_list_init(&pacer->queues[queue]);
  fo_service_add(engine, &pacer->service, &kind);
  return pacer;
}

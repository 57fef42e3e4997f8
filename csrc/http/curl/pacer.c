#include "http/curl/pacer.h"

#include <assert.h>

#define SLICE (3 * FO_MILLISECOND / 2)

static void begin_slice(fo_pacer *pacer) {
  pacer->spent[FO_QUEUE_TRAFFIC] = pacer->spent[FO_QUEUE_CONNECTS] = 0;
}

static void on_next_slice(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_pacer *pacer = FO_CONTAINER(timer, fo_pacer, next_slice);
  pacer->state = FO_PACER_IDLE;
  begin_slice(pacer);
  fo_pacer_run(pacer);
}

static fo_queue choose_queue(const fo_pacer *pacer) {
  bool connects_due = fo_list_empty(&pacer->queues[FO_QUEUE_TRAFFIC]) ||
                      (!fo_list_empty(&pacer->queues[FO_QUEUE_CONNECTS]) &&
                       pacer->spent[FO_QUEUE_CONNECTS] < pacer->spent[FO_QUEUE_TRAFFIC]);
  return connects_due ? FO_QUEUE_CONNECTS : FO_QUEUE_TRAFFIC;
}

void fo_pacer_run(fo_pacer *pacer) {
  assert(pacer->state != FO_PACER_RUNNING);
  fo_list_remove(&pacer->start.link);
  if (pacer->state == FO_PACER_YIELDING)
    return;
  fo_time stopped_at = pacer->now;
  pacer->now = fo_system_time();
  if (pacer->now - stopped_at > SLICE)
    begin_slice(pacer);
  pacer->state = FO_PACER_RUNNING;
  for (fo_queue queue; queue = choose_queue(pacer), !fo_list_empty(&pacer->queues[queue]);) {
    if (pacer->spent[FO_QUEUE_TRAFFIC] + pacer->spent[FO_QUEUE_CONNECTS] >= SLICE) {
      /* A host polls for its other work before it fires a timer that was set in a timer. */
      pacer->state = FO_PACER_YIELDING;
      fo_timer_start_background(pacer->engine, &pacer->next_slice, fo_now(pacer->engine),
                                on_next_slice);
      return;
    }
    fo_action *action = FO_CONTAINER(fo_list_shift(&pacer->queues[queue]), fo_action, link);
    action->run(action);
    fo_time began = pacer->now;
    pacer->now = fo_system_time();
    pacer->spent[queue] += pacer->now - began;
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

void fo_pacer_init(fo_pacer *pacer, fo_engine *engine) {
  *pacer = (fo_pacer){.engine = engine, .start.run = on_start};
  fo_list_init(&pacer->start.link);
  for (int queue = 0; queue < FO_QUEUE_COUNT; queue++)
    fo_list_init(&pacer->queues[queue]);
}

void fo_pacer_close(fo_pacer *pacer) {
  fo_list_remove(&pacer->start.link);
  fo_timer_stop(pacer->engine, &pacer->next_slice);
}

#include "io/net/paced.h"

#include <stdlib.h>

#define SLICE (2 * FO_MILLISECOND)

typedef struct pacer {
  fo_service service;
  fo_engine *engine;
  fo_link queue;
  fo_timer timer;
} pacer;

static void run_slice(fo_engine *engine, fo_timer *timer) {
  pacer *self = FO_CONTAINER(timer, pacer, timer);
  fo_time end = fo_system_time() + SLICE;
  for (fo_link *link; fo_system_time() < end && (link = fo_list_shift(&self->queue));) {
    fo_paced *work = FO_CONTAINER(link, fo_paced, link);
    work->run(work);
  }
  if (!fo_list_empty(&self->queue))
    fo_timer_start_background(engine, timer, fo_now(engine), run_slice);
}

static void pacer_close(fo_service *service) {
  pacer *self = FO_CONTAINER(service, pacer, service);
  while (fo_list_shift(&self->queue))
    continue;
  fo_timer_stop(self->engine, &self->timer);
  free(self);
}

static const fo_service_kind pacer_kind = {.close = pacer_close};

int fo_paced_queue(fo_engine *engine, fo_paced *work) {
  pacer *self = (pacer *)fo_service_find(engine, &pacer_kind);
  if (!self) {
    if (!(self = calloc(1, sizeof *self)))
      return UV_ENOMEM;
    self->engine = engine;
    fo_list_init(&self->queue);
    fo_service_add(engine, &self->service, &pacer_kind);
  }
  assert(!fo_list_linked(&work->link));
  fo_list_append(&self->queue, &work->link);
  if (!fo_timer_armed(&self->timer))
    fo_timer_start_background(engine, &self->timer, fo_now(engine), run_slice);
  return 0;
}

#include "io/loop_resource.h"

#include <stdlib.h>

#include "sched/loop.h"

typedef struct owner {
  fo_service service;
  fo_link resources;
} owner;

static void owner_close(fo_service *service) {
  owner *self = FO_CONTAINER(service, owner, service);
  fo_resources_close(&self->resources);
  free(self);
}

static const fo_service_kind owner_kind = {.close = owner_close};

int fo_loop_own(fo_engine *engine, fo_resource *resource) {
  uv_loop_t *loop;
  int status = fo_engine_loop(engine, &loop);
  if (status < 0)
    return status;
  owner *self = (owner *)fo_service_find(engine, &owner_kind);
  if (!self) {
    if (!(self = malloc(sizeof *self)))
      return UV_ENOMEM;
    fo_list_init(&self->resources);
    fo_service_add(engine, &self->service, &owner_kind);
  }
  fo_list_append(&self->resources, &resource->link);
  return 0;
}

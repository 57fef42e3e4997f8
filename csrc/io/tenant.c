#include "io/tenant.h"

#include <stdlib.h>

#include "sched/sched.h"

typedef struct tenancy {
  fo_service service;
  fo_link tenants;
} tenancy;

static void tenancy_close(fo_service *service) {
  tenancy *self = FO_CONTAINER(service, tenancy, service);
  for (fo_link *link; (link = fo_list_shift(&self->tenants));) {
    fo_tenant *tenant = FO_CONTAINER(link, fo_tenant, link);
    tenant->evict(tenant);
  }
  free(self);
}

static const fo_service_kind tenancy_kind = {.close = tenancy_close};

int fo_tenant_join(fo_engine *engine, fo_tenant *tenant, void (*evict)(fo_tenant *tenant),
                   uv_loop_t **loop) {
  int status = fo_engine_loop(engine, loop);
  if (status < 0)
    return status;
  tenancy *self = (tenancy *)fo_service_find(engine, &tenancy_kind);
  if (!self) {
    if (!(self = malloc(sizeof *self)))
      return UV_ENOMEM;
    fo_list_init(&self->tenants);
    fo_service_add(engine, &self->service, &tenancy_kind);
  }
  tenant->evict = evict;
  fo_list_append(&self->tenants, &tenant->link);
  return 0;
}

void fo_tenant_check(fo_engine *engine, const fo_tenant *tenant) {
  uv_loop_t *loop;
  if (fo_list_linked(&tenant->link))
    fo_engine_loop(engine, &loop);
}

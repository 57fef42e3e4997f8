#include "io/tls_cache.h"

#include <stdlib.h>

#include "base/lru.h"
#include "io/offload.h"
#include "sched/sched.h"

typedef struct cache {
  fo_service service;
  fo_lru entries;
} cache;

typedef struct entry {
  fo_lru_entry base;
  fo_tls *loaded;
  struct load *load; /* counts as a user */
  fo_link requests;
} entry;

/* It frees itself, since it may outlast the engine. */
typedef struct load {
  uv_work_t work;
  cache *cache;
  entry *entry; /* NULL once the cache has closed */
  fo_tls *tls;
} load;

static void init_entry(fo_lru_entry *base) {
  fo_list_init(&((entry *)base)->requests);
}

static void clear_entry(fo_lru_entry *base) {
  entry *self = (entry *)base;
  while (fo_list_shift(&self->requests))
    continue;
  if (self->load)
    self->load->entry = NULL;
  fo_tls_release(&self->loaded);
}

static void close_cache(fo_service *service) {
  cache *self = FO_CONTAINER(service, cache, service);
  fo_lru_free(&self->entries);
  free(self);
}

static cache *cache_of(fo_engine *engine) {
  static const fo_service_kind service_kind = {.close = close_cache};
  static const fo_lru_kind entry_kind = {sizeof(entry), 16, init_entry, clear_entry};
  cache *self = (cache *)fo_service_find(engine, &service_kind);
  if (!self && (self = calloc(1, sizeof *self))) {
    fo_lru_init(&self->entries, &entry_kind);
    fo_service_add(engine, &self->service, &service_kind);
  }
  return self;
}

static void run_load(uv_work_t *work) {
  fo_tls_load(FO_CONTAINER(work, load, work)->tls);
}

static void end_load(uv_work_t *work, int status) {
  (void)status;
  load *self = FO_CONTAINER(work, load, work);
  entry *target = self->entry;
  if (target) {
    target->load = NULL;
    target->loaded = fo_tls_problem(self->tls) ? NULL : fo_tls_retain(self->tls);
    /* An answer may ask again, and must then wait for another load. */
    fo_link requests;
    fo_list_init(&requests);
    fo_list_splice(&requests, &target->requests);
    fo_lru_release(&self->cache->entries, &target->base);
    for (fo_link *link; (link = fo_list_shift(&requests));) {
      fo_tls_request *request = FO_CONTAINER(link, fo_tls_request, link);
      request->answer(request, self->tls);
    }
  }
  fo_tls_release(&self->tls);
  free(self);
}

static int start_load(fo_engine *engine, cache *owner, entry *target, const fo_bytes *options) {
  load *self = malloc(sizeof *self);
  if (!self || !(self->tls = fo_tls_new(options))) {
    free(self);
    return UV_ENOMEM;
  }
  self->cache = owner;
  self->entry = target;
  target->load = self;
  target->base.users++;
  fo_offload(engine->loop, &self->work, run_load, end_load);
  return 0;
}

int fo_tls_get(fo_engine *engine, const fo_bytes *options, fo_tls_request *request,
               fo_tls **ready) {
  *ready = NULL;
  cache *self = cache_of(engine);
  fo_bytes key = {0};
  entry *found = self && fo_tls_copy_options(&key, options)
                     ? fo_lru_acquire(&self->entries, fo_bytes_first(&key), fo_bytes_size(&key))
                     : NULL;
  fo_bytes_free(&key);
  if (!found)
    return UV_ENOMEM;
  if (found->loaded && fo_tls_outdated(found->loaded))
    fo_tls_release(&found->loaded);
  int status = found->loaded || found->load ? 0 : start_load(engine, self, found, options);
  if (found->loaded)
    *ready = fo_tls_retain(found->loaded);
  else if (status == 0)
    fo_list_append(&found->requests, &request->link);
  fo_lru_release(&self->entries, &found->base);
  return status;
}

#include "io/net/resolve.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "io/offload.h"
#include "sched/loop.h"

/* Shared by its thread and the loop; the last to let go frees it. */
typedef struct lookup {
  fo_link link, requests;
  uv_async_t finished;
  atomic_int holders;
  pthread_mutex_t lock;
  bool wanted; /* whether `finished` is still open; under the lock */
  int status;
  struct addrinfo *found;
  char name[];
} lookup;

typedef struct resolver {
  fo_service service;
  fo_link lookups;
  bool forked;
} resolver;

static void let_go(lookup *self) {
  if (atomic_fetch_sub(&self->holders, 1) > 1)
    return;
  if (self->found)
    freeaddrinfo(self->found);
  pthread_mutex_destroy(&self->lock);
  free(self);
}

static int status_of(int code) {
  switch (code) {
  case 0:
    return 0;
  case EAI_SYSTEM:
    return errno ? -errno : UV_EAI_FAIL;
  case EAI_MEMORY:
    return UV_ENOMEM;
  case EAI_AGAIN:
    return UV_EAI_AGAIN;
  default:
    return UV_EAI_NONAME;
  }
}

static void *resolve(void *argument) {
  lookup *self = argument;
  const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
  struct addrinfo *found = NULL;
  int status = status_of(getaddrinfo(self->name, NULL, &hints, &found));
  pthread_mutex_lock(&self->lock);
  self->status = status;
  self->found = status == 0 ? found : NULL;
  if (self->wanted)
    uv_async_send(&self->finished);
  pthread_mutex_unlock(&self->lock);
  let_go(self);
  return NULL;
}

static void closed(uv_handle_t *handle) {
  let_go(handle->data);
}

/* In a forked child the thread is gone, and may have taken the lock with it. */
static void withdraw(lookup *self, bool forked) {
  if (!forked) {
    pthread_mutex_lock(&self->lock);
    self->wanted = false;
    pthread_mutex_unlock(&self->lock);
  }
  fo_list_remove(&self->link);
  uv_close((uv_handle_t *)&self->finished, closed);
}

static void finished(uv_async_t *handle) {
  lookup *self = handle->data;
  withdraw(self, false);
  for (fo_link *link; (link = fo_list_shift(&self->requests));) {
    fo_lookup_request *request = FO_CONTAINER(link, fo_lookup_request, link);
    request->answer(request, self->status, self->found);
  }
}

static void resolver_close(fo_service *service) {
  resolver *self = FO_CONTAINER(service, resolver, service);
  for (fo_link *link; (link = fo_list_shift(&self->lookups));) {
    lookup *pending = FO_CONTAINER(link, lookup, link);
    while (fo_list_shift(&pending->requests)) {
    }
    withdraw(pending, self->forked);
  }
  free(self);
}

static void resolver_forked(fo_service *service) {
  FO_CONTAINER(service, resolver, service)->forked = true;
}

static const fo_service_kind resolver_kind = {.close = resolver_close, .forked = resolver_forked};

static int start_thread(lookup *self) {
  pthread_t thread;
  sigset_t before = fo_signals_block();
  int error = pthread_create(&thread, NULL, resolve, self);
  fo_signals_restore(&before);
  if (error == 0)
    pthread_detach(thread);
  return -error;
}

static int begin(resolver *owner, uv_loop_t *loop, const char *name, fo_lookup_request *request) {
  size_t size = strlen(name) + 1;
  lookup *self = calloc(1, sizeof *self + size);
  int status = self ? uv_async_init(loop, &self->finished, finished) : UV_ENOMEM;
  if (status < 0) {
    free(self);
    return status;
  }
  self->finished.data = self;
  self->wanted = true;
  self->holders = 2;
  memcpy(self->name, name, size);
  pthread_mutex_init(&self->lock, NULL);
  fo_list_init(&self->requests);
  fo_list_append(&owner->lookups, &self->link);
  status = start_thread(self);
  if (status == 0) {
    fo_list_append(&self->requests, &request->link);
  } else {
    self->holders = 1;
    withdraw(self, false);
  }
  return status;
}

int fo_lookup_start(fo_engine *engine, const char *name, fo_lookup_request *request) {
  resolver *self = (resolver *)fo_service_find(engine, &resolver_kind);
  if (!self) {
    if (!(self = calloc(1, sizeof *self)))
      return UV_ENOMEM;
    fo_list_init(&self->lookups);
    fo_service_add(engine, &self->service, &resolver_kind);
  }
  FO_EACH(link, &self->lookups) {
    lookup *pending = FO_CONTAINER(link, lookup, link);
    if (strcmp(pending->name, name) == 0) {
      fo_list_append(&pending->requests, &request->link);
      return 0;
    }
  }
  return begin(self, engine->loop, name, request);
}

/* A look-up belongs to its engine's resolver. If that closes first, the thread frees it. */
#include "io/net/resolve.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "io/offload.h"
#include "sched/sched.h"

enum { MOST_THREADS = 256, BUCKETS = 256 };

/* A thread that has run for this long is waiting for a name server, which is where getaddrinfo can
 * be cancelled and leave nothing behind. */
#define STUCK_AFTER (100 * FO_MILLISECOND)
#define RETRY_INTERVAL (10 * FO_MILLISECOND)

typedef enum lookup_state {
  QUEUED,    /* in its resolver's queue */
  RUNNING,   /* in `threads.lookups`, like the next two */
  ABANDONED, /* no request waits for it, though a new one may */
  CANCELLED, /* its thread has been told to end */
  ANSWERED   /* in its resolver's answers */
} lookup_state;

typedef struct resolver {
  fo_service service;
  fo_engine *engine;
  uv_async_t wakeup;
  fo_timer retry;
  fo_link queue, answers, by_name[BUCKETS];
} resolver;

typedef struct fo_lookup {
  fo_link link, same_hash, requests;
  resolver *owner; /* NULL once that has closed */
  lookup_state state;
  pthread_t thread;
  fo_time started;
  int status;
  struct addrinfo *found;
  char name[];
} lookup;

/* The lock also guards each resolver's `answers`, and a look-up's `link`, `owner` and `state`. */
static struct {
  pthread_mutex_t lock;
  fo_link lookups;
  int count;
} threads = {PTHREAD_MUTEX_INITIALIZER, {&threads.lookups, &threads.lookups}, 0};

static void lock(void) {
  pthread_mutex_lock(&threads.lock);
}

static void unlock(void) {
  pthread_mutex_unlock(&threads.lock);
}

static void forget_threads(void) {
  for (fo_link *link; (link = fo_list_shift(&threads.lookups));)
    FO_CONTAINER(link, lookup, link)->state = ANSWERED;
  threads.count = 0;
  unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(lock, unlock, forget_threads);
}

static void lookup_free(lookup *self) {
  fo_list_remove(&self->link);
  fo_list_remove(&self->same_hash);
  if (self->found)
    freeaddrinfo(self->found);
  free(self);
}

/* Under the lock. */
static void post_answer(lookup *self) {
  self->state = ANSWERED;
  fo_list_remove(&self->link);
  fo_list_append(&self->owner->answers, &self->link);
  uv_async_send(&self->owner->wakeup);
}

static void thread_ended(void *argument) {
  lookup *self = argument;
  lock();
  threads.count--;
  if (self->owner)
    post_answer(self);
  else
    lookup_free(self);
  unlock();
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

/* The sanitizer would not notice that a cancellation has unwound this frame. */
__attribute__((no_sanitize_address)) static void *run_thread(void *argument) {
  static const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
  lookup *self = argument;
  pthread_cleanup_push(thread_ended, self);
  self->status = status_of(getaddrinfo(self->name, NULL, &hints, &self->found));
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
  pthread_cleanup_pop(true);
  return NULL;
}

/* Under the lock, like the next. */
static void start_thread(lookup *self) {
  sigset_t before = fo_signals_block();
  int error = pthread_create(&self->thread, NULL, run_thread, self);
  fo_signals_restore(&before);
  if (error) {
    self->status = -error;
    post_answer(self);
    return;
  }
  pthread_detach(self->thread);
  self->state = RUNNING;
  self->started = fo_system_time();
  fo_list_append(&threads.lookups, &self->link);
  threads.count++;
}

static void cancel_stuck_threads(void) {
  fo_time now = fo_system_time();
  FO_EACH(link, &threads.lookups) {
    lookup *self = FO_CONTAINER(link, lookup, link);
    if (self->state == ABANDONED && now - self->started >= STUCK_AFTER) {
      self->state = CANCELLED;
      pthread_cancel(self->thread);
    }
  }
}

static void retry(fo_engine *engine, fo_timer *timer);

/* The timer is for threads that become stuck, and for those that another engine frees. */
static void start_queued(resolver *self) {
  lock();
  while (threads.count < MOST_THREADS && !fo_list_empty(&self->queue))
    start_thread(FO_CONTAINER(fo_list_shift(&self->queue), lookup, link));
  unlock();
  if (!fo_list_empty(&self->queue) && !fo_timer_armed(&self->retry))
    fo_timer_start_background(self->engine, &self->retry, fo_now(self->engine) + RETRY_INTERVAL,
                              retry);
}

static void retry(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  resolver *self = FO_CONTAINER(timer, resolver, retry);
  lock();
  if (!fo_list_empty(&self->queue))
    cancel_stuck_threads();
  unlock();
  start_queued(self);
}

static fo_resolve_request *take_request(lookup *self) {
  fo_link *link = fo_list_shift(&self->requests);
  fo_resolve_request *request = link ? FO_CONTAINER(link, fo_resolve_request, link) : NULL;
  if (request)
    request->lookup = NULL;
  return request;
}

static void deliver_answers(uv_async_t *wakeup) {
  resolver *owner = wakeup->data;
  fo_link answers;
  fo_list_init(&answers);
  lock();
  fo_list_splice(&answers, &owner->answers);
  unlock();
  for (fo_link *link; (link = fo_list_shift(&answers));) {
    lookup *self = FO_CONTAINER(link, lookup, link);
    assert(self->state == ANSWERED);
    for (fo_resolve_request *request; (request = take_request(self));)
      request->answer(request, self->status, self->found);
    lookup_free(self);
  }
  start_queued(owner);
}

static void resolver_free(uv_handle_t *wakeup) {
  free(wakeup->data);
}

static void resolver_close(fo_service *service) {
  resolver *owner = FO_CONTAINER(service, resolver, service);
  lock();
  for (int bucket = 0; bucket < BUCKETS; bucket++) {
    for (fo_link *link; (link = fo_list_shift(&owner->by_name[bucket]));) {
      lookup *self = FO_CONTAINER(link, lookup, same_hash);
      while (take_request(self))
        continue;
      self->owner = NULL;
      if (self->state == RUNNING)
        self->state = ABANDONED;
      else if (self->state == QUEUED || self->state == ANSWERED)
        lookup_free(self);
    }
  }
  unlock();
  fo_timer_stop(owner->engine, &owner->retry);
  uv_close((uv_handle_t *)&owner->wakeup, resolver_free);
}

static const fo_service_kind resolver_kind = {.close = resolver_close};

static resolver *resolver_of(fo_engine *engine) {
  resolver *self = (resolver *)fo_service_find(engine, &resolver_kind);
  if (self)
    return self;
  if (!(self = calloc(1, sizeof *self)) ||
      uv_async_init(engine->loop, &self->wakeup, deliver_answers) != 0) {
    free(self);
    return NULL;
  }
  self->engine = engine;
  self->wakeup.data = self;
  fo_list_init(&self->queue);
  fo_list_init(&self->answers);
  for (int bucket = 0; bucket < BUCKETS; bucket++)
    fo_list_init(&self->by_name[bucket]);
  fo_service_add(engine, &self->service, &resolver_kind);
  return self;
}

static fo_link *bucket_of(resolver *self, const char *name) {
  size_t hash = 0;
  for (; *name; name++)
    hash = hash * 31 + (unsigned char)*name;
  return &self->by_name[hash % BUCKETS];
}

static lookup *join_lookup(fo_link *bucket, const char *name) {
  lookup *joined = NULL;
  lock();
  FO_EACH(link, bucket) {
    lookup *self = FO_CONTAINER(link, lookup, same_hash);
    if (self->state != CANCELLED && self->state != ANSWERED && strcmp(self->name, name) == 0)
      joined = self;
  }
  if (joined && joined->state == ABANDONED)
    joined->state = RUNNING;
  unlock();
  return joined;
}

int fo_resolve_start(fo_engine *engine, const char *name, fo_resolve_request *request) {
  assert(!request->lookup);
  resolver *owner = resolver_of(engine);
  if (!owner)
    return UV_ENOMEM;
  fo_link *bucket = bucket_of(owner, name);
  lookup *self = join_lookup(bucket, name);
  if (!self) {
    size_t size = strlen(name) + 1;
    if (!(self = calloc(1, sizeof *self + size)))
      return UV_ENOMEM;
    self->owner = owner;
    memcpy(self->name, name, size);
    fo_list_init(&self->requests);
    fo_list_append(bucket, &self->same_hash);
    fo_list_append(&owner->queue, &self->link);
  }
  request->lookup = self;
  fo_list_append(&self->requests, &request->link);
  start_queued(owner);
  return 0;
}

void fo_resolve_cancel(fo_resolve_request *request) {
  lookup *self = request->lookup;
  if (!self)
    return;
  request->lookup = NULL;
  fo_list_remove(&request->link);
  if (!fo_list_empty(&self->requests))
    return;
  lock();
  if (self->state == RUNNING)
    self->state = ABANDONED;
  else if (self->state == QUEUED)
    lookup_free(self);
  unlock();
}

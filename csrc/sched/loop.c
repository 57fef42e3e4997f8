/* The loop's life: made at first use, dropped after a fork, closed with the engine. The host owns
 * the loop; each service frees itself. */
#include "sched/loop.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/sys.h"
#include "sched/host.h"

typedef struct owned_loop {
  uv_loop_t loop;
  uv_timer_t keeper; /* libuv does not poll a loop that has no active handle */
  unsigned forks;    /* the process's count when it was made */
} owned_loop;

/* Written only in a new child, which has one thread. */
static unsigned process_forks;

static void count_fork(void) {
  process_forks++;
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, count_fork);
}

static void never_called(uv_timer_t *keeper) {
  (void)keeper;
}

/* If a standard descriptor is closed, one of ours would take its number: libuv aborts on closing
 * that, and `print` would write to a connection. Opened the wrong way round, it still fails. */
static void fill_standard_descriptors(void) {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
    if (fcntl(fd, F_GETFD) < 0)
      (void)open("/dev/null", (fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
}

int fo_loop_new(uv_loop_t **made) {
  fill_standard_descriptors();
  /* libuv aborts the process if it finds no descriptors while it sets up its first loop. */
  int status = fo_sys_check_descriptors();
  if (status)
    return status;
  owned_loop *owned = calloc(1, sizeof *owned);
  status = owned ? uv_loop_init(&owned->loop) : UV_ENOMEM;
  if (status) {
    free(owned);
    return status;
  }
  uv_timer_init(&owned->loop, &owned->keeper);
  uv_timer_start(&owned->keeper, never_called, UINT64_MAX, 0);
  owned->forks = process_forks;
  *made = &owned->loop;
  return 0;
}

static bool is_inherited(uv_loop_t *loop) {
  return FO_CONTAINER(loop, owned_loop, loop)->forks != process_forks;
}

void fo_loop_free(uv_loop_t *loop) {
  owned_loop *owned = FO_CONTAINER(loop, owned_loop, loop);
  uv_close((uv_handle_t *)&owned->keeper, NULL);
  /* Thread-pool work that has started cannot be stopped, and reports to this loop. What the
   * parent's threads were doing never ends here, and then the loop is never freed. */
  uv_run(loop, is_inherited(loop) ? UV_RUN_NOWAIT : UV_RUN_DEFAULT);
  if (uv_loop_close(loop) == 0)
    free(owned);
}

int fo_engine_loop(fo_engine *engine, uv_loop_t **loop) {
  fo_loop_check_fork(engine);
  int status =
      engine->binding.closed && !engine->loop ? UV_ECANCELED : engine->host->open_loop(engine);
  *loop = engine->loop;
  return status;
}

int fo_engine_own(fo_engine *engine, fo_resource *resource) {
  uv_loop_t *loop = NULL;
  int status = fo_engine_loop(engine, &loop);
  if (status == 0) {
    fo_list_remove(&resource->link);
    fo_list_append(&engine->resources, &resource->link);
  }
  return status;
}

fo_service *fo_service_find(fo_engine *engine, const fo_service_kind *kind) {
  FO_EACH(link, &engine->services) {
    fo_service *service = FO_CONTAINER(link, fo_service, link);
    if (service->kind == kind)
      return service;
  }
  return NULL;
}

void fo_service_add(fo_engine *engine, fo_service *service, const fo_service_kind *kind) {
  service->kind = kind;
  fo_list_prepend(&engine->services, &service->link);
}

void fo_immediate_schedule(fo_engine *engine, fo_immediate *immediate) {
  if (!fo_list_linked(&immediate->link))
    fo_list_append(&engine->immediates, &immediate->link);
}

void fo_loop_close(fo_engine *engine) {
  fo_resources_close(&engine->resources);
  for (fo_link *link; (link = fo_list_shift(&engine->services));) {
    fo_service *service = FO_CONTAINER(link, fo_service, link);
    service->kind->close(service);
  }
  if (engine->loop)
    engine->host->close_loop(engine);
  engine->loop = NULL;
}

void fo_loop_nudge(fo_engine *engine) {
  if (engine->host->nudge && !engine->binding.closed)
    engine->host->nudge(engine);
}

bool fo_loop_due(const fo_engine *engine) {
  /* libuv gives no timeout while it has watchers that the kernel has yet to hear of. */
  return !fo_list_empty(&engine->immediates) ||
         (engine->loop && uv_backend_timeout(engine->loop) == 0);
}

void fo_loop_turn(fo_engine *engine, bool poll) {
  /* A loop that always has more to do must not keep the tasks from running. */
  enum { MOST_PASSES = 4 };
  for (int pass = 0; pass < MOST_PASSES; pass++) {
    for (fo_link *link; (link = fo_list_shift(&engine->immediates));) {
      fo_immediate *immediate = FO_CONTAINER(link, fo_immediate, link);
      immediate->run(immediate);
    }
    if (!engine->loop || !(poll || fo_loop_due(engine)))
      return;
    uv_run(engine->loop, UV_RUN_NOWAIT);
    poll = false;
  }
}

void fo_loop_check_fork(fo_engine *engine) {
  if (!engine->loop || !is_inherited(engine->loop))
    return;
  /* From here on, stopping a watcher leaves the parent's epoll set alone. */
  uv_loop_fork(engine->loop);
  FO_EACH(link, &engine->services) {
    fo_service *service = FO_CONTAINER(link, fo_service, link);
    if (service->kind->forked)
      service->kind->forked(service);
  }
  fo_waits_fail_io(engine);
  /* The loop's locks and wake-ups are as the parent's pool threads left them, so it gets no more
   * work: the next use makes a new one. */
  fo_loop_close(engine);
}

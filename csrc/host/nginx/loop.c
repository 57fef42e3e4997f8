/* The worker's one libuv loop, as a guest of nginx's. nginx watches the loop's descriptor, and a
 * timerfd inside the loop carries the next deadline. The loop lasts as long as the process: with
 * lua_code_cache off every request has an engine of its own, and nginx cannot be told to forget a
 * descriptor. Only nginx's own thread has requests, so only it comes here. */
#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "debug/deadlock.h"
#include "host/nginx/state.h"
#include "sched/loop.h"

#define SLICE (2 * FO_MILLISECOND)
#define LONGEST_CHECK_PERIOD FO_SECOND

static struct {
  uv_loop_t *loop;
  uv_async_t bell;
  uv_poll_t alarm;
  int alarm_fd;
  fo_time armed_for, slice_began;
  fo_link engines;
} worker;

uv_loop_t *fo_nginx_loop(void) {
  return worker.loop;
}

static void arm(fo_time deadline) {
  /* The bell costs less than a timer that is due, and nothing while it is still ringing. */
  if (deadline <= 0)
    uv_async_send(&worker.bell);
  if (deadline <= 0 || deadline >= worker.armed_for)
    return;
  worker.armed_for = deadline;
  struct itimerspec time = {.it_value = {deadline / FO_SECOND, deadline % FO_SECOND}};
  timerfd_settime(worker.alarm_fd, TFD_TIMER_ABSTIME, &time, NULL);
}

static void alarm_rang(uv_poll_t *handle, int status, int events) {
  (void)handle;
  (void)status;
  (void)events;
  uint64_t expirations = 0;
  if (read(worker.alarm_fd, &expirations, sizeof expirations) > 0)
    worker.armed_for = FO_NEVER;
}

bool fo_nginx_slice_spent(void) {
  fo_time now = fo_system_time();
  if (!worker.slice_began)
    worker.slice_began = now;
  return now - worker.slice_began > SLICE;
}

void fo_nginx_check_within(fo_nginx *nginx, fo_time period) {
  /* A virtual clock has to learn soon that a task is blocked in nginx. */
  if (fo_clock_virtual(nginx->engine))
    period = FO_MILLISECOND;
  if (period >= nginx->check_period && nginx->next_check != FO_NEVER)
    return;
  fo_time next = fo_system_time() + period;
  nginx->check_period = period;
  nginx->next_check = next < nginx->next_check ? next : nginx->next_check;
}

static bool has_work_now(const fo_nginx *nginx) {
  const fo_engine *engine = nginx->engine;
  return !fo_list_empty(&nginx->postponed) || !fo_list_empty(&engine->immediates) ||
         !fo_list_empty(&engine->callbacks) || !fo_list_empty(&engine->reports) ||
         fo_loop_changed(worker.loop);
}

/* How long a virtual clock lets nginx sleep. It jumps only when no task of any request can run. */
static fo_time virtual_wait(fo_engine *engine) {
  bool busy = engine->io_waits > 0;
  FO_EACH(link, &engine->roots) {
    fo_root *root = FO_CONTAINER(link, fo_root, link);
    fo_crew *crew = root->host_state;
    if (!fo_list_empty(&root->ready) || root->task.state == FO_TASK_ENDED)
      return FO_MILLISECOND;
    busy = busy || !fo_list_empty(&crew->running) || !fo_list_empty(&crew->suspects);
  }
  return fo_clock_idle(engine, busy);
}

/* The system time of the engine's next deadline. */
static fo_time next_deadline(fo_engine *engine, bool in_turn) {
  fo_time next = fo_clock_next(engine);
  if (!fo_clock_virtual(engine))
    return next == FO_NEVER ? FO_NEVER : next - engine->clock.offset;
  return in_turn ? fo_after(fo_system_time(), virtual_wait(engine)) : 0;
}

static void schedule(fo_nginx *nginx, bool in_turn) {
  fo_time deadline = has_work_now(nginx) ? 0 : next_deadline(nginx->engine, in_turn);
  arm(deadline < nginx->next_check ? deadline : nginx->next_check);
}

void fo_nginx_schedule(fo_nginx *nginx) {
  schedule(nginx, false);
}

void fo_nginx_upkeep(fo_nginx *nginx) {
  if (fo_list_empty(&nginx->engine->immediates) && !fo_loop_changed(worker.loop)) {
    schedule(nginx, false);
    return;
  }
  fo_loop_turn(nginx->engine, false);
  /* Running the loop may have given any engine something to do. */
  FO_EACH(link, &worker.engines) {
    schedule(FO_CONTAINER(link, fo_nginx, link), false);
  }
}

static void check_crews(fo_nginx *nginx) {
  fo_link *roots = &nginx->engine->roots;
  fo_time period = nginx->check_period * 2;
  nginx->next_check = FO_NEVER;
  for (fo_link *link = roots->next; link != roots;) {
    fo_root *root = FO_CONTAINER(link, fo_root, link);
    link = link->next;
    fo_crew_check(root->host_state);
  }
  if (!fo_list_empty(roots))
    fo_nginx_check_within(nginx, period < LONGEST_CHECK_PERIOD ? period : LONGEST_CHECK_PERIOD);
}

static void flush(fo_nginx *nginx) {
  fo_engine *engine = nginx->engine;
  if (fo_list_empty(&engine->callbacks) && fo_list_empty(&engine->reports) &&
      !fo_deadlock_suspected(engine))
    return;
  lua_pushvalue(nginx->caller, 1);
  (void)lua_pcall(nginx->caller, 0, 0, 0);
  lua_settop(nginx->caller, 1);
}

static void tend(fo_nginx *nginx) {
  fo_engine *engine = nginx->engine;
  fo_loop_turn(engine, false);
  fo_clock_fire(engine, fo_list_empty(&nginx->postponed) ? engine->sequence : nginx->horizon);
  if (nginx->next_check <= fo_system_time())
    check_crews(nginx);
  flush(nginx);
  fo_loop_turn(engine, false);
  worker.slice_began = 0;
  fo_link postponed;
  fo_list_init(&postponed);
  fo_list_splice(&postponed, &nginx->postponed);
  for (fo_link *link; (link = fo_list_shift(&postponed));) {
    fo_crew *crew = FO_CONTAINER(link, fo_crew, postponed);
    crew->owed_a_step = true;
    fo_crew_dispatch(crew);
  }
}

static void take_turn(void *event) {
  (void)event;
  worker.slice_began = 0;
  FO_EACH(link, &worker.engines) {
    fo_clock_wake(FO_CONTAINER(link, fo_nginx, link)->engine);
  }
  uv_run(worker.loop, UV_RUN_NOWAIT);
  FO_EACH(link, &worker.engines) {
    tend(FO_CONTAINER(link, fo_nginx, link));
  }
  FO_EACH(link, &worker.engines) {
    schedule(FO_CONTAINER(link, fo_nginx, link), true);
  }
  worker.slice_began = 0;
}

static int open_loop(const fo_ngx *ngx) {
  uv_loop_t *loop = NULL;
  int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
  if (fd < 0)
    return -errno;
  int status = fo_loop_new(&loop);
  if (status == 0 && !fo_ngx_watch(ngx, uv_backend_fd(loop), take_turn)) {
    fo_loop_free(loop);
    status = UV_EMFILE; /* of worker_connections */
  }
  if (status) {
    close(fd);
    return status;
  }
  worker.loop = loop;
  worker.alarm_fd = fd;
  worker.armed_for = FO_NEVER;
  fo_list_init(&worker.engines);
  uv_async_init(loop, &worker.bell, NULL);
  uv_poll_init(loop, &worker.alarm, fd);
  uv_poll_start(&worker.alarm, UV_READABLE, alarm_rang);
  uv_run(loop, UV_RUN_NOWAIT);
  return 0;
}

int fo_nginx_attach(fo_nginx *nginx) {
  if (fo_nginx_attached(nginx))
    return 0;
  int status = worker.loop ? 0 : open_loop(&nginx->ngx);
  if (status)
    return status;
  /* What init_by_lua opened is the master's. */
  fo_loop_check_fork(nginx->engine);
  fo_loop_close(nginx->engine);
  fo_list_append(&worker.engines, &nginx->link);
  return 0;
}

void fo_nginx_detach(fo_nginx *nginx) {
  if (!fo_nginx_attached(nginx))
    return;
  fo_list_remove(&nginx->link);
  arm(0); /* for the close callbacks of its handles */
}

/* The worker's one guest loop, and the turns that nginx gives it. The loop lasts as long as the
 * process: with lua_code_cache off every request has an engine of its own, and nginx cannot be told
 * to forget a descriptor. */
#include "debug/deadlock.h"
#include "host/guest.h"
#include "host/nginx/state.h"

#define SLICE (2 * FO_MILLISECOND)
#define LONGEST_CHECK_PERIOD FO_SECOND

/* Where a slice ends decides the order of tasks, which real time must not on a virtual clock. */
enum { STEPS_IN_VIRTUAL_SLICE = 512 };

fo_link fo_nginx_engines = {&fo_nginx_engines, &fo_nginx_engines};
static fo_guest guest;
static fo_time slice_began, last_step;
static bool request_came; /* since that step */

bool fo_nginx_slice_spent(const fo_engine *engine) {
  if (fo_clock_virtual(engine))
    return engine->clock.virtual_steps >= STEPS_IN_VIRTUAL_SLICE;
  fo_time now = fo_system_time();
  /* nginx does not tell of its own turns, but a pause and then a new request show one. */
  if (!slice_began || (request_came && now - last_step > SLICE))
    slice_began = now;
  request_came = false;
  last_step = now;
  return now - slice_began > SLICE;
}

void fo_nginx_request_came(void) {
  request_came = true;
}

inline void fo_nginx_check_within(fo_nginx *nginx, fo_time period) {
  /* A virtual clock has to learn soon that a task is blocked in nginx. */
  if (fo_clock_virtual(nginx->engine))
    period = FO_MILLISECOND;
  if (period >= nginx->check_period && nginx->next_check != FO_NEVER)
    return;
  fo_time next = fo_system_time() + period;
  nginx->check_period = period;
  nginx->next_check = next < nginx->next_check ? next : nginx->next_check;
}

/* A virtual clock jumps only when no task of any request can run. */
static fo_activity activity_of(fo_engine *engine) {
  fo_activity activity = FO_ACTIVITY_IDLE;
  FO_EACH(link, &engine->roots) {
    fo_root *root = FO_CONTAINER(link, fo_root, link);
    fo_executor *executor = root->host_state;
    if (fo_root_front(root) || fo_root_ended(root))
      return FO_ACTIVITY_READY;
    if (!fo_list_empty(&executor->running) || !fo_list_empty(&executor->suspects))
      activity = FO_ACTIVITY_BLOCKED;
  }
  return activity;
}

static inline void schedule_executors(const fo_nginx *nginx) {
  fo_guest_wake_by(&guest, fo_list_empty(&nginx->postponed) ? nginx->next_check : 0);
}

static void schedule(fo_nginx *nginx, fo_activity activity) {
  fo_guest_schedule(&guest, nginx->engine, activity);
  schedule_executors(nginx);
}

void fo_nginx_schedule(fo_nginx *nginx) {
  schedule(nginx, FO_ACTIVITY_UNKNOWN);
}

void fo_nginx_upkeep(fo_nginx *nginx) {
  if (!fo_loop_due(nginx->engine)) {
    fo_guest_schedule_quiet(&guest, nginx->engine, FO_ACTIVITY_UNKNOWN);
    schedule_executors(nginx);
    return;
  }
  fo_loop_turn(nginx->engine, false);
  /* Running the loop may have given any engine something to do. */
  FO_EACH(link, &fo_nginx_engines) {
    fo_nginx_schedule(FO_CONTAINER(link, fo_nginx, link));
  }
}

static void check_executors(fo_nginx *nginx) {
  fo_link *roots = &nginx->engine->roots;
  fo_time period = nginx->check_period * 2;
  nginx->next_check = FO_NEVER;
  for (fo_link *link = roots->next; link != roots;) {
    fo_root *root = FO_CONTAINER(link, fo_root, link);
    link = link->next;
    fo_executor_check(root->host_state);
  }
  if (fo_request_any(nginx))
    fo_executors_retry_timers(fo_request_any(nginx));
  if (!fo_list_empty(roots))
    fo_nginx_check_within(nginx, period < LONGEST_CHECK_PERIOD ? period : LONGEST_CHECK_PERIOD);
}

static int call_callbacks(lua_State *L) {
  fo_deadlock_check_pools(L, fo_engine_of(L));
  fo_flush(L, fo_engine_of(L));
  return 0;
}

static void fire_timers(fo_nginx *nginx) {
  fo_engine *engine = nginx->engine;
  bool postponed = !fo_list_empty(&nginx->postponed);
  /* A turn may come by chance in the middle of a virtual slice, and must then change nothing. */
  if (fo_clock_virtual(engine) && engine->ready_tasks && !postponed)
    return;
  engine->clock.virtual_steps = 0;
  fo_clock_fire(engine, postponed ? nginx->horizon : engine->sequence);
}

/* An overdue deadline spares the answers that came in time only if it is what polls for them. */
static void catch_up(fo_nginx *nginx) {
  fo_engine *engine = nginx->engine;
  fo_clock_wake(engine);
  if (fo_clock_next(engine) < fo_now(engine) - FO_MILLISECOND)
    fire_timers(nginx);
}

static void tend(fo_nginx *nginx) {
  fo_engine *engine = nginx->engine;
  fo_loop_turn(engine, false);
  fire_timers(nginx);
  if (nginx->next_check <= fo_system_time())
    check_executors(nginx);
  if (fo_callbacks_due(engine) || fo_deadlock_suspected(engine))
    fo_nginx_call(nginx, NULL, NULL, call_callbacks, NULL);
  fo_loop_turn(engine, false);
  slice_began = 0;
  fo_link postponed;
  fo_list_init(&postponed);
  fo_list_splice(&postponed, &nginx->postponed);
  for (fo_link *link; (link = fo_list_shift(&postponed));) {
    fo_executor *executor = FO_CONTAINER(link, fo_executor, postponed);
    executor->steps_owed = FO_STEPS_OWED;
    fo_executor_dispatch(executor);
  }
}

static void take_turn(void *event) {
  (void)event;
  slice_began = 0;
  FO_EACH(link, &fo_nginx_engines) {
    catch_up(FO_CONTAINER(link, fo_nginx, link));
  }
  uv_run(guest.loop, UV_RUN_NOWAIT);
  FO_EACH(link, &fo_nginx_engines) {
    tend(FO_CONTAINER(link, fo_nginx, link));
  }
  FO_EACH(link, &fo_nginx_engines) {
    fo_nginx *nginx = FO_CONTAINER(link, fo_nginx, link);
    bool is_virtual = fo_clock_virtual(nginx->engine);
    schedule(nginx, is_virtual ? activity_of(nginx->engine) : FO_ACTIVITY_UNKNOWN);
  }
  slice_began = 0;
}

static int open_guest(void) {
  uv_loop_t *loop = NULL;
  int status = fo_loop_new(&loop);
  if (status)
    return status;
  status = fo_guest_open(&guest, loop);
  if (status) {
    fo_loop_free(loop);
    return status;
  }
  if (fo_ngx_watch(fo_guest_fd(&guest), take_turn))
    return 0;
  fo_guest_close(&guest);
  return UV_EMFILE; /* of worker_connections */
}

int fo_nginx_attach(fo_nginx *nginx) {
  if (fo_nginx_attached(nginx))
    return 0;
  int status = guest.loop ? 0 : open_guest();
  if (status)
    return status;
  /* What init_by_lua opened is the master's. */
  fo_loop_check_fork(nginx->engine);
  if (nginx->engine->loop)
    fo_loop_close(nginx->engine);
  nginx->engine->loop = guest.loop;
  fo_list_append(&fo_nginx_engines, &nginx->link);
  return 0;
}

void fo_nginx_detach(fo_nginx *nginx) {
  if (!fo_nginx_attached(nginx))
    return;
  fo_list_remove(&nginx->link);
  fo_guest_wake_by(&guest, 0); /* for the close callbacks of its handles */
}

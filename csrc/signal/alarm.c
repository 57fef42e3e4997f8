/* Signals that abort by themselves: after a time, or on a process signal. An alarm stops when it
 * fires or its signal is collected. Its libuv handles live apart, until their close callbacks. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "sched/host.h"
#include "signal/state.h"

static const struct {
  const char *name;
  int number;
} process_signals[] = {{"SIGINT", SIGINT},   {"SIGTERM", SIGTERM},  {"SIGHUP", SIGHUP},
                       {"SIGQUIT", SIGQUIT}, {"SIGUSR1", SIGUSR1},  {"SIGUSR2", SIGUSR2},
                       {"SIGALRM", SIGALRM}, {"SIGWINCH", SIGWINCH}};

enum { PROCESS_SIGNALS = sizeof process_signals / sizeof process_signals[0] };

typedef struct fo_process_watch {
  fo_service service;
  fo_alarm *alarm;
  int open;
  uv_signal_t handles[PROCESS_SIGNALS];
} fo_process_watch;

static void handle_closed(uv_handle_t *handle) {
  fo_process_watch *watch = handle->data;
  if (--watch->open == 0)
    free(watch);
}

static void close_process_watch(fo_service *service) {
  fo_process_watch *watch = FO_CONTAINER(service, fo_process_watch, service);
  fo_list_remove(&service->link);
  watch->alarm->process = NULL;
  watch->alarm->signal->engine->process_signals--;
  for (int i = 0; i < watch->open; i++)
    uv_close((uv_handle_t *)&watch->handles[i], handle_closed);
}

static const fo_service_kind process_watch_kind = {.close = close_process_watch};

void fo_alarm_stop(fo_alarm *alarm) {
  fo_engine *engine = alarm->signal->engine;
  if (alarm->signal->soonest && fo_list_linked(&alarm->link) && alarm->run == engine->runs)
    fo_signal_counts_of(engine)->timeouts--;
  fo_list_remove(&alarm->link);
  fo_timer_stop(engine, &alarm->timer);
  if (alarm->process)
    close_process_watch(&alarm->process->service);
}

static void go_off(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_signal_fire(FO_CONTAINER(timer, fo_alarm, timer)->signal);
}

/* Firing cancels tasks, which a libuv callback must not do: a timer does it next. */
static void arrived(uv_signal_t *handle, int number) {
  fo_alarm *alarm = ((fo_process_watch *)handle->data)->alarm;
  fo_engine *engine = alarm->signal->engine;
  for (int i = 0; i < PROCESS_SIGNALS; i++)
    if (process_signals[i].number == number)
      alarm->process_signal = process_signals[i].name;
  close_process_watch(&alarm->process->service);
  fo_timer_start_background(engine, &alarm->timer, 0, go_off);
}

/* The system resets a one-shot handler as it delivers the signal, and keeps its flags. That shows
 * an arrival at once, even to code that never lets the loop turn. */
static bool has_arrived(fo_alarm *alarm) {
  for (int i = 0; alarm->process && i < alarm->process->open; i++) {
    uv_signal_t *handle = &alarm->process->handles[i];
    struct sigaction action;
    if (sigaction(handle->signum, NULL, &action) == 0 && action.sa_handler == SIG_DFL &&
        (action.sa_flags & SA_RESETHAND))
      arrived(handle, handle->signum);
  }
  return alarm->process_signal != NULL;
}

static fo_alarm *find_arrived(fo_signal *signal) {
  fo_loop_check_fork(signal->engine);
  if (signal->alarm)
    return has_arrived(signal->alarm) ? signal->alarm : NULL;
  for (int i = 0; i < signal->edge_count; i++) {
    fo_alarm *alarm = signal->edges[i].source->alarm;
    if (alarm && has_arrived(alarm))
      return alarm;
  }
  return NULL;
}

void fo_alarm_catch_up(lua_State *L, fo_signal *signal) {
  fo_engine *engine = signal->engine;
  fo_alarm *due = signal->polled ? find_arrived(signal) : NULL;
  /* A zero timeout is due at once, but on a clock that stands still it has not passed yet. */
  fo_alarm *soonest = signal->soonest;
  if (!due && soonest && soonest->timer.node.key < fo_now(engine))
    due = soonest;
  if (due)
    fo_signal_abort(L, due->signal);
}

bool fo_alarms_observed(fo_engine *engine) {
  FO_EACH(link, &engine->signals->alarms) {
    if (fo_signal_observed(FO_CONTAINER(link, fo_alarm, link)->signal)) {
      /* The next search is likely to want the same one. */
      fo_list_remove(link);
      fo_list_prepend(&engine->signals->alarms, link);
      return true;
    }
  }
  return false;
}

static fo_alarm *push_alarm(lua_State *L, fo_engine *engine) {
  fo_signal *signal = fo_signal_new(L, engine, 0, sizeof(fo_alarm));
  fo_alarm *alarm = (fo_alarm *)(void *)signal->edges;
  alarm->signal = signal;
  signal->alarm = alarm;
  fo_list_prepend(&engine->signals->alarms, &alarm->link);
  return alarm;
}

static int timeout_signal(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_time duration = fo_check_duration(L, 1, "fanout.signal.timeout", "the time");
  fo_time deadline = fo_after(fo_now(engine), duration);
  if (deadline == FO_NEVER) {
    fo_signal_new(L, engine, 0, 0);
    return 1;
  }
  fo_alarm *alarm = push_alarm(L, engine);
  alarm->duration = duration;
  alarm->signal->soonest = alarm;
  fo_timer_start_background(engine, &alarm->timer, deadline, go_off);
  alarm->run = engine->runs;
  fo_signal_counts_of(engine)->timeouts++;
  fo_loop_nudge(engine);
  return 1;
}

static unsigned check_names(lua_State *L, const char *call) {
  unsigned wanted = 0;
  for (int index = 1; index == 1 || index <= lua_gettop(L); index++) {
    const char *name = lua_type(L, index) == LUA_TSTRING ? lua_tostring(L, index) : "";
    int i = 0;
    while (i < PROCESS_SIGNALS && strcmp(name, process_signals[i].name) != 0)
      i++;
    if (i == PROCESS_SIGNALS)
      fo_misuse(L,
                "%s: expected SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM or "
                "SIGWINCH, got %s",
                call, lua_isnone(L, index) ? "nothing" : fo_push_text(L, index));
    wanted |= 1U << i;
  }
  return wanted;
}

static int os_signal(lua_State *L) {
  const char *call = "fanout.signal.os";
  fo_engine *engine = fo_engine_of(L);
  if (!engine->host->process_signals)
    fo_misuse(L, "%s: nginx handles process signals itself; see ngx.worker.exiting", call);
  unsigned wanted = check_names(L, call);
  fo_alarm *alarm = push_alarm(L, engine);
  uv_loop_t *loop = NULL;
  int status = fo_engine_loop(engine, &loop);
  if (status) {
    fo_error_push_io(L, engine, status, "%s", call);
    return lua_error(L);
  }
  fo_process_watch *watch = calloc(1, sizeof *watch);
  if (!watch)
    return fo_raise_no_memory(L);
  watch->alarm = alarm;
  alarm->process = watch;
  alarm->signal->polled = true;
  engine->process_signals++;
  fo_service_add(engine, &watch->service, &process_watch_kind);
  for (int i = 0; i < PROCESS_SIGNALS; i++) {
    if (wanted & (1U << i)) {
      uv_signal_t *handle = &watch->handles[watch->open++];
      uv_signal_init(loop, handle);
      handle->data = watch;
      /* The system restores the default action, so a second signal kills even a busy script. */
      uv_signal_start_oneshot(handle, arrived, process_signals[i].number);
    }
  }
  return 1;
}

void fo_alarm_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"timeout_signal", timeout_signal, false}, {"os_signal", os_signal, false}, {0}};
  fo_bind(L, engine, functions);
}

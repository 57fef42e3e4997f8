/* Cutoffs. One lives in the memory of the call that it guards. */
#include "signal/cutoff.h"

#include <stdio.h>
#include <string.h>

fo_cutoff_options fo_check_cutoff(lua_State *L, int first, const char *call) {
  fo_cutoff_options options = FO_NO_CUTOFF;
  if (!lua_isnil(L, first))
    options.timeout = fo_check_duration(L, first, call, "timeout");
  if (!lua_isnil(L, first + 1)) {
    fo_check_signal(L, first + 1, call, "signal");
    options.signal = first + 1;
  }
  return options;
}

fo_cutoff_options fo_check_cutoff_table(lua_State *L, int index, const char *call) {
  static const char *const names[] = {"timeout", "signal"};
  if (lua_isnoneornil(L, index))
    return FO_NO_CUTOFF;
  return fo_check_cutoff(L, fo_check_options(L, index, names, 2, call), call);
}

bool fo_cutoff_passed(lua_State *L, fo_cutoff_options options) {
  bool passed = options.signal && fo_signal_aborted(lua_touserdata(L, options.signal));
  if (passed)
    fo_signal_push_error(L, options.signal);
  return passed;
}

void fo_cutoff_disarm(fo_engine *engine, fo_cutoff *cutoff) {
  fo_timer_stop(engine, &cutoff->timer);
  if (cutoff->watch.signal)
    fo_list_remove(&cutoff->watch.link);
}

void fo_cutoff_stop(fo_engine *engine, fo_cutoff *cutoff) {
  fo_timer_stop(engine, &cutoff->timer);
  fo_watch_stop(&cutoff->watch);
}

static void come(fo_engine *engine, fo_cutoff *cutoff, fo_cutoff_state state) {
  assert(cutoff->state == FO_CUTOFF_PENDING);
  fo_cutoff_disarm(engine, cutoff);
  cutoff->state = state;
  cutoff->fire(cutoff);
}

static void timed_out(fo_engine *engine, fo_timer *timer) {
  come(engine, FO_CONTAINER(timer, fo_cutoff, timer), FO_CUTOFF_TIMED_OUT);
}

static void signalled(fo_watch *watch) {
  come(fo_signal_engine(watch->signal), FO_CONTAINER(watch, fo_cutoff, watch), FO_CUTOFF_SIGNALLED);
}

inline bool fo_cutoff_start(lua_State *L, fo_engine *engine, fo_cutoff *cutoff,
                            fo_cutoff_options options, void (*fire)(fo_cutoff *cutoff)) {
  cutoff->fire = fire;
  cutoff->timeout = options.timeout;
  if (options.signal) {
    fo_watch_start(L, &cutoff->watch, options.signal, signalled);
    if (fo_signal_aborted(cutoff->watch.signal)) {
      cutoff->state = FO_CUTOFF_SIGNALLED;
      return false;
    }
  }
  if (options.timeout != FO_NEVER)
    fo_timer_start(engine, &cutoff->timer, fo_after(fo_now(engine), options.timeout), timed_out);
  return true;
}

fo_time fo_cutoff_deadline(const fo_cutoff *cutoff) {
  fo_time own = fo_timer_armed(&cutoff->timer) ? cutoff->timer.node.key : FO_NEVER;
  return fo_earlier(own, fo_watch_deadline(&cutoff->watch));
}

void fo_cutoff_push_error(lua_State *L, fo_engine *engine, const fo_cutoff *cutoff,
                          const char *what) {
  assert(cutoff->state != FO_CUTOFF_PENDING);
  if (cutoff->state == FO_CUTOFF_SIGNALLED)
    fo_watch_push_error(L, &cutoff->watch);
  else
    fo_error_push_deadline(L, engine, cutoff->timeout, what);
}

static void give_up(fo_cutoff *cutoff) {
  fo_waiter *waiter = &FO_CONTAINER(cutoff, fo_queue_wait, cutoff)->waiter;
  if (!fo_list_linked(&waiter->link))
    cutoff->state = FO_CUTOFF_PENDING; /* its turn came first */
  fo_list_remove(&waiter->link);
  fo_wait_complete(waiter->task);
}

void *fo_queue_wait_new(lua_State *L, fo_task *task, size_t size, int index, fo_link *queue,
                        fo_cutoff_options options, const char *call) {
  fo_engine *engine = fo_task_engine(task);
  fo_queue_wait *wait = fo_alloc(engine, size);
  if (!wait)
    return NULL;
  memset(wait, 0, size);
  fo_list_init(&wait->waiter.link);
  wait->waiter.task = task;
  wait->call = call;
  wait->object = lua_touserdata(L, index);
  wait->object_ref = fo_ref_take(L, engine, index);
  if (fo_cutoff_start(L, engine, &wait->cutoff, options, give_up) && queue)
    fo_list_append(queue, &wait->waiter.link);
  else
    fo_wait_complete(task);
  return wait;
}

void fo_queue_wait_free(fo_queue_wait *wait, size_t size) {
  fo_engine *engine = fo_task_engine(wait->waiter.task);
  fo_list_remove(&wait->waiter.link);
  fo_cutoff_stop(engine, &wait->cutoff);
  fo_ref_drop(engine, &wait->object_ref);
  fo_free(engine, wait, size);
}

int fo_queue_wait_fail(lua_State *L, void *subject) {
  const fo_queue_wait *wait = subject;
  fo_cutoff_push_error(L, fo_task_engine(wait->waiter.task), &wait->cutoff, wait->call);
  return fo_return_failure(L);
}

void fo_queue_wait_describe(void *subject, char *text, size_t size) {
  (void)snprintf(text, size, "%s", ((fo_queue_wait *)subject)->call);
}

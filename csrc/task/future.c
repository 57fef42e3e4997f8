/* Futures, and waiting for them. A wait owns its own record. */
#include "task/future.h"

#include <stdio.h>
#include <stdlib.h>

#include "bind/error.h"
#include "sched/root.h"
#include "signal/signal.h"
#include "task/spawn.h"

typedef enum wait_end { SETTLED, TIMED_OUT, SIGNALLED } wait_end;

typedef struct future_wait {
  fo_waiter waiter;
  fo_watch watch;
  fo_time timeout;
  const char *call;
  fo_ref future;
  wait_end end;
} future_wait;

static const fo_class future_class;

fo_future *fo_future_new(lua_State *L, const fo_class *class) {
  fo_future *future = fo_object_new(L, class, sizeof *future);
  fo_list_init(&future->waiters);
  return future;
}

fo_future *fo_future_test(lua_State *L, int index) {
  fo_future *future = fo_object_test(L, index, &fo_task_class);
  return future ? future : fo_object_test(L, index, &future_class);
}

void fo_future_store(lua_State *L, int index, int count) {
  fo_future *future = lua_touserdata(L, index);
  if (count)
    fo_pack(L, lua_gettop(L) - count + 1, count);
  /* A finalizer may have settled it while the table was made. */
  bool open = future->outcome == FO_UNDECIDED;
  if (open)
    future->count = count;
  if (count && open)
    fo_set_user_table(L, index);
  else if (count)
    lua_pop(L, 1);
  lua_pop(L, count);
}

void fo_future_settle(fo_future *future, fo_outcome outcome) {
  if (future->outcome == FO_UNDECIDED)
    future->outcome = outcome;
  for (fo_link *link; (link = fo_list_shift(&future->waiters));)
    fo_wait_complete(FO_CONTAINER(link, fo_waiter, link)->task);
}

int fo_future_collect(lua_State *L, fo_engine *engine) {
  int index = lua_gettop(L);
  fo_future *future = lua_touserdata(L, index);
  int count = future->count;
  if (count) {
    fo_push_user_table(L, index);
    fo_unpack(L, count);
  }
  if (future->outcome == FO_CANCELLED) {
    lua_settop(L, index + 1);
    fo_error_wrap_reason(L, engine, "aborted", "the task was aborted");
    count = fo_return_failure(L);
  }
  if (future->task)
    fo_spawn_collected(future->task);
  if (future->outcome == FO_RAISED)
    count = FO_RAISE;
  lua_remove(L, index);
  return count;
}

void fo_waiter_start(fo_waiter *waiter, fo_task *task, fo_future *future) {
  waiter->task = task;
  waiter->future = future;
  fo_list_init(&waiter->link);
  if (future->outcome == FO_UNDECIDED)
    fo_list_append(&future->waiters, &waiter->link);
  else
    fo_wait_complete(task);
}

static int collect(lua_State *L, void *subject) {
  future_wait *wait = subject;
  fo_task *task = wait->waiter.task;
  if (wait->end == TIMED_OUT) {
    fo_error_push_timeout(L, fo_task_engine(task), wait->timeout, wait->call);
    return fo_return_failure(L);
  }
  if (wait->end == SIGNALLED) {
    fo_watch_push_error(L, &wait->watch);
    return fo_return_failure(L);
  }
  fo_ref_push(L, wait->future);
  int count = fo_future_collect(L, fo_task_engine(task));
  if (count == FO_RAISE)
    fo_traceback_pass(L, task);
  return count;
}

static void release(void *subject) {
  future_wait *wait = subject;
  fo_list_remove(&wait->waiter.link);
  fo_watch_stop(&wait->watch);
  fo_ref_drop(fo_task_engine(wait->waiter.task), &wait->future);
  free(wait);
}

static void describe(void *subject, char *text, size_t size) {
  (void)snprintf(text, size, "%s", ((future_wait *)subject)->call);
}

static const fo_wait_kind wait_kind = {
    .name = "a future", .collect = collect, .release = release, .describe = describe};

static void give_up(future_wait *wait, wait_end end) {
  if (!fo_list_linked(&wait->waiter.link))
    return;
  fo_list_remove(&wait->waiter.link);
  wait->end = end;
  fo_wait_complete(wait->waiter.task);
}

static void time_out(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  give_up(FO_CONTAINER(timer, fo_task, timer)->wait_subject, TIMED_OUT);
}

static void signalled(fo_watch *watch) {
  give_up(FO_CONTAINER(watch, future_wait, watch), SIGNALLED);
}

int fo_future_wait(lua_State *L, fo_future *future, const char *call) {
  enum { TIMEOUT, SIGNAL, OPTIONS };
  static const char *const names[] = {"timeout", "signal"};
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 2);
  int first = fo_check_options(L, 2, names, OPTIONS, call);
  fo_time timeout = FO_NEVER;
  if (!lua_isnil(L, first + TIMEOUT))
    timeout = fo_check_duration(L, first + TIMEOUT, call, "timeout");
  fo_signal *signal = NULL;
  if (!lua_isnil(L, first + SIGNAL))
    signal = fo_check_signal(L, first + SIGNAL, call, "signal");

  fo_task *task = fo_wait_prepare(L, engine, call);
  if (signal && fo_signal_aborted(signal)) {
    fo_signal_push_error(L, first + SIGNAL);
    return fo_return_failure(L);
  }
  future_wait *wait = calloc(1, sizeof *wait);
  if (!wait)
    return fo_raise_no_memory(L);
  wait->call = call;
  wait->timeout = timeout;
  wait->future = fo_ref_take(L, engine, 1);
  fo_waiter_start(&wait->waiter, task, future);
  if (signal)
    fo_watch_start(L, &wait->watch, first + SIGNAL, signalled);
  if (timeout != FO_NEVER) {
    task->wait_since = fo_now(engine);
    fo_timer_start(engine, &task->timer, fo_after(task->wait_since, timeout), time_out);
  }
  return fo_wait_park(L, task, &wait_kind, wait);
}

fo_task *fo_future_awaited(fo_task *task) {
  if (task->wait != &wait_kind || fo_timer_armed(&task->timer))
    return NULL;
  future_wait *wait = task->wait_subject;
  return fo_watch_has_deadline(&wait->watch) ? NULL : wait->waiter.future->task;
}

/* Returns whether this was the first settlement. */
static int settle(lua_State *L, fo_future *future) {
  int count = lua_gettop(L) - 1;
  bool failed = fo_is_failure(L, 2, count);
  fo_future_store(L, 1, count);
  lua_pushboolean(L, future->outcome == FO_UNDECIDED);
  fo_future_settle(future, failed ? FO_RETURNED_FAILURE : FO_SUCCEEDED);
  return 1;
}

static int resolve(lua_State *L) {
  fo_engine_of(L);
  return settle(L, fo_check_object(L, 1, &future_class, "future:resolve", "self"));
}

static int reject(lua_State *L) {
  fo_engine_of(L);
  fo_future *future = fo_check_object(L, 1, &future_class, "future:reject", "self");
  if (lua_isnoneornil(L, 2))
    fo_expected(L, 2, "future:reject", "the error", "a value");
  lua_settop(L, 2);
  fo_return_failure(L);
  return settle(L, future);
}

static int wait_for_future(lua_State *L) {
  const char *call = "future:wait";
  return fo_future_wait(L, fo_check_object(L, 1, &future_class, call, "self"), call);
}

static int new_future(lua_State *L) {
  fo_future_new(L, &future_class);
  return 1;
}

static const fo_class future_class = {.name = "fanout.future",
                                      .methods =
                                          (const fo_function[]){{"resolve", resolve, false},
                                                                {"reject", reject, false},
                                                                {"wait", wait_for_future, true},
                                                                {0}}};

void fo_future_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"future", new_future, false}, {0}};
  fo_class_define(L, engine, &future_class);
  fo_bind(L, engine, functions);
}

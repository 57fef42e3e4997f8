/* Orphans: roots whose driver has died without unwinding, with its request or by ngx.exit, ngx.exec
 * or ngx.thread.kill. The root is cancelled and its threads count as killed. If that leaves work,
 * such as deferred functions, a timer becomes its driver and it ends as any root does. */
#include "host/nginx/state.h"

/* A timer that has not started by now was refused, or dropped at lua_max_running_timers. */
#define TIMER_PATIENCE FO_SECOND

static void abort_task(lua_State *L, fo_task *task) {
  lua_pushliteral(L, "the request ended");
  fo_task_abort(L, task);
}

static void lose_tasks(lua_State *L, fo_executor *executor) {
  /* Nobody is to be posted meanwhile. */
  executor->serving = true;
  fo_root_disown(executor->root);
  abort_task(L, &executor->root->task);
  FO_EACH(link, &executor->threads) {
    fo_thread *thread = FO_CONTAINER(link, fo_thread, member);
    if (thread->task) {
      /* The root's cancellation does not reach a deferred function, nor pass a shield. */
      abort_task(L, thread->task);
      fo_task_lost(L, fo_thread_take_task(thread), NULL);
    }
  }
}

static int start_timer(lua_State *L) {
  fo_executor *executor = lua_touserdata(L, 1);
  fo_executor_await_timer(executor);
  fo_nginx_push(L, executor->nginx, "start_timer");
  lua_pushvalue(L, 1);
  lua_pushinteger(L, executor->nginx->callerless);
  lua_call(L, 2, 0);
  return 0;
}

static int keep_context(lua_State *L) {
  fo_nginx_push(L, fo_nginx_of(fo_engine_of(L)), "keep_context");
  lua_pushvalue(L, 1);
  lua_call(L, 1, 0);
  return 0;
}

bool fo_executor_start_timer(fo_executor *executor, fo_request_record *record) {
  return fo_nginx_call(executor->nginx, record, record->context, start_timer, executor);
}

/* Leaves the root ended, or in need of a driver. */
static int unwind(lua_State *L) {
  fo_executor *executor = lua_touserdata(L, 1);
  fo_root *root = executor->root;
  lose_tasks(L, executor);
  fo_executor_let_threads_go(executor);
  fo_list_remove(&executor->postponed);
  if (fo_executor_serve(L, executor) == &root->task)
    fo_root_collect(L, root);
  return 0;
}

static int report_lost_cleanup(lua_State *L) {
  fo_nginx_push(L, fo_nginx_of(fo_engine_of(L)), "report_lost_cleanup");
  lua_call(L, 0, 0);
  return 0;
}

void fo_executor_orphan(fo_executor *executor) {
  fo_nginx *nginx = executor->nginx;
  fo_root *root = executor->root;
  fo_request_record *record = executor->record;
  fo_ngx_context *context = executor->context;
  fo_list_remove(&executor->link);
  if (nginx->engine->binding.closed || !fo_nginx_call(nginx, record, context, unwind, executor)) {
    fo_root_abandon(root);
  } else if (fo_root_ended(root)) {
    fo_root_close(root, NULL);
  } else if (fo_ngx_closures_survive(&nginx->ngx, record->request)) {
    /* The stream module has let go of ngx.ctx by the time it tells us. */
    if (!nginx->ngx.stream)
      fo_nginx_call(nginx, record, context, keep_context, executor);
    fo_nginx_call(nginx, record, context, start_timer, executor);
  } else {
    fo_nginx_call(nginx, record, context, report_lost_cleanup, NULL);
    fo_root_abandon(root);
  }
}

/* If a driver was asleep when it died, its semaphore has lost its waiter. */
static bool driver_is_gone(const fo_executor *executor) {
  const fo_ngx *ngx = &executor->nginx->ngx;
  const fo_thread *driver = executor->driver;
  if (*fo_ngx_context_of(ngx, executor->record->request) != executor->context)
    return true;
  int expected = driver->state == FO_THREAD_POSTED ? 0 : -1;
  return driver->state != FO_THREAD_AWAKE && ngx->semaphore_count(driver->semaphore) != expected;
}

void fo_executors_check_request(fo_request_record *record) {
  while (!fo_list_empty(&record->executors)) {
    fo_executor *newest = FO_CONTAINER(record->executors.next, fo_executor, link);
    if (!driver_is_gone(newest))
      return;
    fo_executor_orphan(newest);
  }
}

void fo_executor_check(fo_executor *executor) {
  if (!executor->driver)
    return;
  /* No Lua is running, so a driver that lives is asleep, or waits for a thread to return. */
  const fo_thread *leaving = executor->leaving;
  bool waits = leaving && executor->nginx->ngx.semaphore_count(leaving->semaphore) == 0;
  if (driver_is_gone(executor) || (executor->driver->state == FO_THREAD_AWAKE && !waits)) {
    fo_executor_orphan(executor);
    return;
  }
  fo_list_splice(&executor->suspects, &executor->running);
  fo_executor_dispatch(executor);
}

void fo_executors_retry_timers(fo_request_record *record) {
  fo_link *undriven = &record->nginx->undriven;
  fo_time overdue = fo_list_empty(undriven) ? 0 : fo_system_time() - TIMER_PATIENCE;
  while (!fo_list_empty(undriven)) {
    fo_executor *oldest = FO_CONTAINER(undriven->next, fo_executor, link);
    if (oldest->undriven_since > overdue || !fo_executor_start_timer(oldest, record))
      return;
  }
}

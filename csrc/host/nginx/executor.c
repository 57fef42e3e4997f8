/* Executors and the records of their threads. A record is kept for reuse for as long as the engine,
 * because nginx reads a semaphore again after the thread that it woke has run. */
#include <limits.h>
#include <stdlib.h>

#include "debug/deadlock.h"
#include "host/nginx/state.h"

/* Returning is cheaper than sleeping and being woken to return, but ngx_lua keeps some memory for
 * each thread until the request ends, so a root that goes on for long must reuse them. */
enum { MOST_EARLY_RETURNS = 32 };

static fo_thread *take_record(fo_nginx *nginx) {
  fo_link *link = fo_list_shift(&nginx->spare_threads);
  if (link)
    return FO_CONTAINER(link, fo_thread, member);
  char *error = NULL;
  fo_thread *thread = calloc(1, sizeof *thread);
  if (thread && nginx->ngx.semaphore_new(&thread->semaphore, 0, &error) == FO_NGX_OK)
    return thread;
  free(thread);
  return NULL;
}

static bool is_light_thread(lua_State *L, fo_nginx *nginx, lua_State *coroutine) {
  luaL_checkstack(L, 3, NULL);
  fo_nginx_push(L, nginx, "is_light_thread");
  lua_pushthread(coroutine);
  lua_xmove(coroutine, L, 1);
  lua_call(L, 1, 1);
  bool answer = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return answer;
}

/* The light thread that the running coroutine is, or that has resumed it. */
static fo_ngx_coroutine *light_thread_of(lua_State *L, fo_nginx *nginx,
                                         fo_ngx_coroutine *coroutine) {
  while (fo_ngx_parent(coroutine) && !is_light_thread(L, nginx, fo_ngx_thread(coroutine)))
    coroutine = fo_ngx_parent(coroutine);
  return coroutine;
}

fo_thread *fo_thread_new(lua_State *L, fo_executor *executor) {
  fo_nginx *nginx = executor->nginx;
  fo_thread *thread = take_record(nginx);
  if (!thread)
    fo_raise_no_memory(L);
  *thread = (fo_thread){.executor = executor, .L = L, .semaphore = thread->semaphore};
  thread->coroutine = fo_ngx_running(&nginx->ngx, nginx->ngx.request_of(L));
  fo_list_init(&thread->duty);
  fo_list_append(&executor->threads, &thread->member);
  lua_pushthread(L);
  thread->ref = fo_ref_pop(L, nginx->engine);
  fo_index_add(&nginx->threads_by_address, &thread->entry, L);
  return thread;
}

void fo_thread_free(fo_nginx *nginx, fo_thread *thread) {
  fo_index_remove(&nginx->threads_by_address, &thread->entry);
  fo_ref_drop(nginx->engine, &thread->ref);
  fo_ref_drop(nginx->engine, &thread->nested_ref);
  fo_list_remove(&thread->duty);
  fo_list_remove(&thread->member);
  fo_list_prepend(&nginx->spare_threads, &thread->member);
}

void fo_threads_free_spare(fo_nginx *nginx) {
  for (fo_link *link; (link = fo_list_shift(&nginx->spare_threads));) {
    fo_thread *thread = FO_CONTAINER(link, fo_thread, member);
    nginx->ngx.semaphore_free(thread->semaphore);
    free(thread);
  }
}

/* The nearest stray or thread with a task among those that spawned or resumed the coroutine, or
 * NULL. */
static fo_thread *enclosing_thread(fo_nginx *nginx, const fo_ngx_coroutine *coroutine) {
  while ((coroutine = fo_ngx_parent(coroutine))) {
    fo_thread *thread = fo_thread_find(nginx, fo_ngx_thread(coroutine));
    if (thread && (thread->task || !thread->executor))
      return thread;
  }
  return NULL;
}

fo_thread *fo_thread_of(lua_State *L, fo_nginx *nginx) {
  fo_thread *thread = fo_thread_find(nginx, L);
  if (thread)
    return thread;
  fo_ngx_coroutine *coroutine = fo_ngx_running(&nginx->ngx, nginx->ngx.request_of(L));
  if (!coroutine || fo_ngx_thread(coroutine) != L)
    return NULL;
  /* A light thread runs beside the task that spawned it, so it is no part of that task. */
  thread = enclosing_thread(nginx, coroutine);
  return thread && thread->coroutine == light_thread_of(L, nginx, coroutine) ? thread : NULL;
}

fo_task *fo_thread_take_task(fo_thread *thread) {
  fo_task *task = thread->task;
  thread->task = NULL;
  task->thread = NULL;
  fo_task_engine(task)->current = NULL;
  thread->executor->serving = true;
  return task;
}

void fo_thread_assign(fo_thread *thread, fo_link *duty) {
  fo_list_remove(&thread->duty);
  if (duty)
    fo_list_append(duty, &thread->duty);
}

void fo_thread_post(fo_thread *thread) {
  if (thread->state == FO_THREAD_AWAKE || thread->state == FO_THREAD_POSTED)
    return;
  thread->state = FO_THREAD_POSTED;
  thread->executor->nginx->ngx.semaphore_post(thread->semaphore, 1);
}

void fo_thread_sleep(lua_State *L, fo_thread *thread, fo_thread_state state) {
  assert(thread->state == FO_THREAD_AWAKE);
  fo_executor *executor = thread->executor;
  const fo_ngx *ngx = &executor->nginx->ngx;
  fo_ngx_request *request = ngx->request_of(L);
  char error[128];
  size_t size = sizeof error;
  int status = FO_NGX_OK;
  /* The semaphore may still have a post for a thread that died before it came. */
  while (status == FO_NGX_OK)
    status = ngx->semaphore_wait(request, thread->semaphore, INT_MAX, error, &size);
  if (status == FO_NGX_ERROR) {
    lua_pushlstring(L, error, size);
    lua_error(L);
  }
  thread->state = state;
  fo_ngx_coroutine *sleeper = fo_ngx_running(ngx, request);
  if (sleeper != thread->coroutine)
    fo_ngx_tie_wait(thread->coroutine, sleeper);
  fo_ngx_watch_client(ngx, request);
  fo_executor_dispatch(executor);
  fo_nginx_upkeep(executor->nginx);
}

fo_executor *fo_executor_new(lua_State *L, fo_nginx *nginx, fo_root *root) {
  fo_executor *executor = fo_alloc(nginx->engine, sizeof *executor);
  if (!executor) {
    fo_root_abandon(root);
    fo_raise_no_memory(L);
  }
  *executor = (fo_executor){.nginx = nginx, .root = root};
  fo_link *lists[] = {&executor->link,  &executor->postponed, &executor->threads, &executor->idle,
                      &executor->ended, &executor->running,   &executor->suspects};
  for (size_t i = 0; i < sizeof lists / sizeof(fo_link *); i++)
    fo_list_init(lists[i]);
  root->host_state = executor;
  return executor;
}

void fo_executor_set_driver(lua_State *L, fo_executor *executor) {
  assert(!executor->driver);
  fo_nginx *nginx = executor->nginx;
  fo_request_record *record = fo_request_record_of(L, nginx);
  executor->driver = fo_thread_new(L, executor);
  fo_list_remove(&executor->driver->member);
  executor->record = record;
  executor->context = record->context;
  fo_list_remove(&executor->link);
  fo_list_prepend(&record->executors, &executor->link);

  fo_ngx_coroutine *coroutine = executor->driver->coroutine;
  executor->driver->coroutine = light_thread_of(L, nginx, coroutine);
  /* A thread that has returned would hang the request if its parent were then killed, and the only
   * parent that cannot be killed is the handler's own thread. */
  executor->early_returns = fo_ngx_parent(coroutine) ? 0 : MOST_EARLY_RETURNS;
  if (executor->caller == FO_CALLER_HANDLER && enclosing_thread(nginx, coroutine))
    executor->caller = FO_CALLER_IN_TASK;
  fo_nginx_check_within(nginx, FO_CHECK_PERIOD);
}

void fo_executor_await_timer(fo_executor *executor) {
  assert(!executor->driver);
  fo_nginx *nginx = executor->nginx;
  nginx->callerless += executor->caller != FO_CALLER_NONE;
  executor->caller = FO_CALLER_NONE;
  executor->undriven_since = fo_system_time();
  fo_list_remove(&executor->link);
  fo_list_append(&nginx->undriven, &executor->link);
  fo_nginx_check_within(nginx, FO_CHECK_PERIOD);
  fo_nginx_schedule(nginx);
}

void fo_executor_let_threads_go(fo_executor *executor) {
  if (!executor->driver)
    return;
  for (fo_link *link; (link = fo_list_shift(&executor->threads));) {
    fo_thread *thread = FO_CONTAINER(link, fo_thread, member);
    fo_thread_assign(thread, NULL);
    fo_list_append(&executor->record->strays, link);
    if (!executor->nginx->engine->binding.closed) {
      fo_thread_post(thread);
      /* ngx_lua takes a coroutine of a killed thread for alive, and would keep its children. */
      fo_ngx_set_parent(thread->coroutine, executor->driver->coroutine);
    }
    thread->executor = NULL;
    thread->task = NULL;
  }
  fo_thread_free(executor->nginx, executor->driver);
  executor->driver = executor->leaving = NULL;
  executor->record = NULL;
}

void fo_executor_free(fo_executor *executor) {
  fo_nginx *nginx = executor->nginx;
  fo_executor_let_threads_go(executor);
  if (nginx->spawning == executor)
    nginx->spawning = NULL;
  nginx->callerless -= executor->caller == FO_CALLER_NONE;
  fo_list_remove(&executor->link);
  fo_list_remove(&executor->postponed);
  fo_free(nginx->engine, executor, sizeof *executor);
}

inline bool fo_executor_may_go_on(fo_executor *executor) {
  if (!executor->steps_owed && !fo_list_linked(&executor->postponed) &&
      fo_nginx_slice_spent(executor->root->engine)) {
    /* The executor that spent the slice comes here first, and so goes last. */
    fo_list_prepend(&executor->nginx->postponed, &executor->postponed);
    fo_nginx_schedule(executor->nginx);
  }
  return !fo_list_linked(&executor->postponed);
}

void fo_executor_went_on(fo_executor *executor) {
  executor->steps_owed = 0;
  executor->root->engine->clock.virtual_steps++;
  executor->nginx->horizon = executor->root->engine->sequence;
}

static fo_thread *thread_for(fo_executor *executor, fo_task *task) {
  if (task == &executor->root->task)
    return executor->driver;
  if (task->state == FO_TASK_WOKEN && task->thread)
    return task->host_data;
  return fo_list_empty(&executor->idle) ? executor->driver
                                        : FO_CONTAINER(executor->idle.next, fo_thread, duty);
}

void fo_executor_dispatch(fo_executor *executor) {
  fo_root *root = executor->root;
  if (!executor->driver || executor->serving || root->dead)
    return;
  fo_task *task = fo_root_front(root);
  fo_thread *thread = task ? thread_for(executor, task) : NULL;
  if (thread && thread->state == FO_THREAD_ASLEEP && fo_executor_may_go_on(executor))
    fo_thread_post(thread);
  if (!fo_list_empty(&executor->suspects) || fo_root_ended(root))
    fo_thread_post(executor->driver);
}

/* It runs Lua as any task does, and so has to let nginx take its turns. */
static bool step_direct(lua_State *L, fo_executor *executor, fo_task *task) {
  if (!fo_executor_may_go_on(executor))
    return false;
  int still_owed = executor->steps_owed ? executor->steps_owed - 1 : 0;
  fo_executor_went_on(executor);
  executor->steps_owed = still_owed;
  if (!fo_task_steps_inline(task))
    return fo_task_launch_direct(L, task);
  fo_task_step_inline(L, task);
  return true;
}

static bool step_without_thread(lua_State *L, fo_executor *executor, fo_task *task) {
  if (task->direct || (task->state == FO_TASK_QUEUED && fo_task_starts_direct(task)))
    return step_direct(L, executor, task);
  if (!fo_task_steps_inline(task))
    return false;
  fo_task_step_inline(L, task);
  return true;
}

fo_task *fo_executor_serve(lua_State *L, fo_executor *executor) {
  fo_engine *engine = executor->root->engine;
  fo_task *task = NULL;
  executor->serving = true;
  while ((task = fo_root_front(executor->root)) && step_without_thread(L, executor, task))
    continue;
  if (!task && fo_deadlock_suspected(engine))
    fo_deadlock_check_pools(L, engine);
  fo_flush(L, engine);
  executor->serving = false;
  return fo_root_front(executor->root);
}

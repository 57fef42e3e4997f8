/* What an executor's threads do. Spawning, killing and yielding take Lua, so each thread runs a
 * loop of the host's Lua half, which asks the functions here for its next move. */
#include "host/coroutines.h"
#include "host/nginx/state.h"

/* A kill that nginx refused is tried again this soon. */
#define RETRY_PERIOD (5 * FO_MILLISECOND)

/* What the Lua half is told to do, besides the FO_PARK values. */
enum { RUN_TASK = 1, RETURN, SPAWN, INSPECT, JOIN, FINISH, EXIT };

static int tell(lua_State *L, int command) {
  lua_pushinteger(L, command);
  return 1;
}

int fo_thread_suspend(lua_State *L, fo_thread *thread) {
  fo_executor *executor = thread->executor;
  fo_task *task = thread->task;
  fo_engine *engine = executor->root->engine;
  engine->current = NULL;
  /* A task that is still running here has swallowed too many cancellations, and is to be killed. */
  fo_thread_assign(thread, task->state == FO_TASK_RUNNING ? &executor->suspects : NULL);
  if (fo_executor_serve(L, executor) == task && fo_executor_may_go_on(executor))
    return FO_PARK_COLLECT;
  if (L != thread->L) {
    lua_pushthread(L);
    fo_ref_set(L, engine, &thread->nested_ref, -1);
    lua_pop(L, 1);
  }
  fo_thread_sleep(L, thread, FO_THREAD_ASLEEP);
  return FO_PARK_YIELD;
}

/* The calling thread's record, or NULL for a driver that was taken for dead. */
static inline fo_thread *wake_up(lua_State *L) {
  fo_thread *thread = fo_thread_of(L, fo_nginx_of(fo_engine_of(L)));
  if (thread) {
    thread->state = FO_THREAD_AWAKE;
    fo_ngx_untie_wait(thread->coroutine);
  }
  return thread;
}

/* The task's own code runs next, and may block in nginx without a word to us. */
static void hand_over(fo_thread *thread) {
  fo_executor *executor = thread->executor;
  executor->root->engine->current = thread->task;
  fo_executor_went_on(executor);
  fo_thread_assign(thread,
                   fo_task_cancelled(thread->task) ? &executor->suspects : &executor->running);
  fo_executor_dispatch(executor);
  fo_nginx_check_within(executor->nginx, FO_CHECK_PERIOD);
  fo_nginx_upkeep(executor->nginx);
}

static int raise_orphaned(lua_State *L) {
  fo_error_push(L, fo_engine_of(L), "cancelled", "the thread that made the call was killed");
  return lua_error(L);
}

void fo_thread_refuse_stray(lua_State *L, fo_nginx *nginx) {
  fo_thread *thread = fo_thread_of(L, nginx);
  /* One that swallows these for ever cannot be killed, and would never let the worker go on. */
  if (thread && !thread->executor && thread->refusals < FO_MOST_SWALLOWED) {
    thread->refusals++;
    raise_orphaned(L);
  }
}

/* In ngx_lua an error inside coroutine.wrap passes every pcall and is logged, so a task that is
 * cancelled in a coroutine of its own does not raise there. It stops until its driver kills it. */
static int stop(lua_State *L, fo_thread *thread) {
  fo_thread_assign(thread, &thread->executor->suspects);
  fo_thread_sleep(L, thread, FO_THREAD_STOPPED);
  return tell(L, FO_PARK_YIELD);
}

/* Answers as a waiting function does. */
static int return_results(lua_State *L, int count) {
  if (count == FO_RAISE)
    return lua_error(L);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, -count - 1);
  return count + 1;
}

static int collect(lua_State *L) {
  if (!fo_nginx_attached(fo_nginx_of(fo_engine_of(L))))
    return return_results(L, fo_coroutines_collect(L));
  fo_thread *thread = wake_up(L);
  fo_task *task = thread ? thread->task : NULL;
  if (!task)
    return raise_orphaned(L);
  /* A semaphore's timeout is finite, and it may have had a post meant for its last user. */
  if (task->state != FO_TASK_WOKEN)
    return tell(L, fo_thread_suspend(L, thread));
  if (L != thread->L && fo_task_cancelled(task))
    return stop(L, thread);
  fo_ref_drop(fo_task_engine(task), &thread->nested_ref);
  fo_task_resume(task);
  int count = fo_wait_collect(L, task);
  hand_over(thread);
  return return_results(L, count);
}

/* Whether a task that will need a thread has just been queued, as when one entry makes room for the
 * next. */
static bool has_successor(const fo_root *root) {
  return !fo_list_empty(&root->ready) &&
         FO_CONTAINER(root->ready.previous, fo_task, queue)->state == FO_TASK_QUEUED;
}

static int find_work(lua_State *L, fo_thread *thread) {
  if (!thread)
    return tell(L, RETURN);
  fo_executor *executor = thread->executor;
  if (!executor || executor->leaving == thread) {
    if (executor)
      executor->leaving = NULL;
    fo_thread_free(fo_nginx_of(fo_engine_of(L)), thread);
    return tell(L, RETURN);
  }
  fo_thread_assign(thread, NULL);
  fo_task *task = fo_executor_serve(L, executor);
  bool queued = task && task->state == FO_TASK_QUEUED;
  if (queued && fo_executor_may_go_on(executor))
    return tell(L, RUN_TASK);
  if (!queued && executor->early_returns > 0 && !has_successor(executor->root)) {
    executor->early_returns--;
    fo_thread_assign(thread, &executor->ended);
    fo_executor_dispatch(executor);
    fo_nginx_upkeep(executor->nginx);
    return tell(L, RETURN);
  }
  fo_thread_assign(thread, &executor->idle);
  fo_thread_sleep(L, thread, FO_THREAD_ASLEEP);
  return tell(L, FO_PARK_YIELD);
}

static int next_task(lua_State *L) {
  return find_work(L, wake_up(L));
}

/* Gives the thread the task at the front, and returns the arguments of xpcall. */
static int launch_on(lua_State *L, fo_thread *thread) {
  thread->task = fo_root_front(thread->executor->root);
  assert(thread->task->state == FO_TASK_QUEUED);
  thread->task->thread = L;
  thread->task->host_data = thread;
  int count = fo_task_launch(L, thread->task);
  hand_over(thread);
  return count;
}

static int launch(lua_State *L) {
  return launch_on(L, wake_up(L));
}

/* Makes `L` a thread of the executor that is spawning, if that is still there. */
static fo_thread *take_spawned(lua_State *L) {
  fo_nginx *nginx = fo_nginx_of(fo_engine_of(L));
  fo_executor *executor = nginx->spawning;
  nginx->spawning = NULL;
  return executor ? fo_thread_new(L, executor) : NULL;
}

/* For a new thread that must let its driver go first. */
static int enlist(lua_State *L) {
  fo_thread *thread = take_spawned(L);
  if (thread)
    fo_thread_assign(thread, &thread->executor->idle);
  return 0;
}

static int do_nothing(lua_State *L) {
  (void)L;
  return 0;
}

/* For one that starts at once, with the task that its driver has just let go on. */
static int enlist_and_launch(lua_State *L) {
  fo_thread *thread = take_spawned(L);
  fo_task *task = thread ? fo_root_front(thread->executor->root) : NULL;
  if (task && task->state == FO_TASK_QUEUED && !fo_task_steps_inline(task))
    return launch_on(L, thread);
  /* A finalizer has cancelled it meanwhile. */
  lua_pushcfunction(L, do_nothing);
  lua_pushvalue(L, -1);
  return 2;
}

static int task_returned(lua_State *L) {
  fo_thread *thread = fo_thread_find(fo_nginx_of(fo_engine_of(L)), L);
  if (thread && thread->task)
    fo_task_returned(L, fo_thread_take_task(thread), lua_gettop(L));
  return find_work(L, thread);
}

static int inspect(lua_State *L, fo_thread *suspect) {
  fo_thread_assign(suspect, &suspect->executor->running);
  lua_pushinteger(L, INSPECT);
  fo_ref_push(L, suspect->ref);
  lua_pushboolean(L, fo_task_cancelled(suspect->task));
  lua_pushboolean(L, suspect->state == FO_THREAD_STOPPED);
  return 4;
}

/* Waiting for a thread that has returned does not yield, so C can do it. */
static void join_ended(lua_State *L, fo_executor *executor) {
  while (!fo_list_empty(&executor->ended)) {
    fo_thread *thread = FO_CONTAINER(executor->ended.next, fo_thread, duty);
    fo_ref_push(L, executor->nginx->wait);
    fo_ref_push(L, thread->ref);
    fo_thread_free(executor->nginx, thread);
    lua_call(L, 1, 0);
  }
}

/* An idle thread returns, because killing it would strand any light threads of its own. */
static int join_idle(lua_State *L, fo_executor *executor) {
  executor->leaving = FO_CONTAINER(executor->idle.next, fo_thread, duty);
  fo_thread_post(executor->leaving);
  lua_pushinteger(L, JOIN);
  fo_ref_push(L, executor->leaving->ref);
  return 2;
}

static fo_executor *executor_of_driver(lua_State *L) {
  fo_thread *driver = wake_up(L);
  if (!driver)
    raise_orphaned(L);
  assert(driver == driver->executor->driver);
  return driver->executor;
}

/* A handler may loop over calls that end at once, so those too must let nginx take its turn. */
static bool is_finished(fo_executor *executor) {
  fo_root *root = executor->root;
  return fo_root_ended(root) ||
         (fo_root_front(root) == &root->task && fo_executor_may_go_on(executor));
}

static int drive(lua_State *L) {
  fo_executor *executor = executor_of_driver(L);
  join_ended(L, executor);
  fo_task *task = fo_executor_serve(L, executor);
  if (!fo_list_empty(&executor->suspects))
    return inspect(L, FO_CONTAINER(executor->suspects.next, fo_thread, duty));
  bool has_idle = !fo_list_empty(&executor->idle);
  if (is_finished(executor))
    return has_idle ? join_idle(L, executor)
                    : tell(L, executor->caller == FO_CALLER_DISCONNECTED ? EXIT : FINISH);
  if (task && task->state == FO_TASK_QUEUED && !has_idle && fo_executor_may_go_on(executor)) {
    executor->nginx->spawning = executor;
    return tell(L, SPAWN);
  }
  fo_thread_sleep(L, executor->driver, FO_THREAD_ASLEEP);
  return tell(L, FO_PARK_YIELD);
}

/* thread_gone(thread, died): the driver killed it, or found it dead. Returns what take_zombies
 * needs, if it has left any. */
static int thread_gone(lua_State *L) {
  fo_thread *thread = fo_thread_find(executor_of_driver(L)->nginx, lua_tothread(L, 1));
  fo_task *task = fo_thread_take_task(thread);
  fo_ngx_coroutine *gone = thread->coroutine;
  fo_thread_free(thread->executor->nginx, thread);
  fo_task_lost(L, task,
               lua_toboolean(L, 2) ? "fanout: an error inside coroutine.wrap ended the task's "
                                     "light thread; nginx's error log has the message"
                                   : NULL);
  lua_pushlightuserdata(L, gone);
  return fo_ngx_has_zombies(gone);
}

/* For a new light thread, which frees them by returning. */
static int take_zombies(lua_State *L) {
  const fo_ngx *ngx = &fo_nginx_of(fo_engine_of(L))->ngx;
  fo_ngx_move_zombies(fo_ngx_running(ngx, ngx->request_of(L)), lua_touserdata(L, 1));
  return 0;
}

static int retry_kill(lua_State *L) {
  fo_nginx_check_within(fo_nginx_of(fo_engine_of(L)), RETRY_PERIOD);
  return 0;
}

/* Closes the root. Returns or raises what its wait does, if there is a caller to hear. */
static int finish(lua_State *L) {
  fo_executor *executor = executor_of_driver(L);
  fo_nginx *nginx = executor->nginx;
  fo_root *root = executor->root;
  nginx->engine->clock.virtual_steps++; /* a call may end without a step of any task */
  int count = fo_root_ended(root) ? 0 : fo_root_collect(L, root);
  assert(fo_root_ended(root) && fo_list_empty(&executor->threads));
  if (executor->caller == FO_CALLER_NONE || executor->caller == FO_CALLER_DISCONNECTED)
    count = 0;
  if (count == FO_RAISE || fo_is_failure(L, lua_gettop(L) - count + 1, count))
    fo_request_watch_raiser(L, nginx, L);
  fo_root_close(root, &executor->record->resources);
  fo_flush(L, nginx->engine);
  fo_nginx_upkeep(nginx);
  return count == FO_RAISE ? lua_error(L) : count;
}

void fo_nginx_open_threads(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"collect", collect, false},
                                          {"enlist", enlist, false},
                                          {"enlist_and_launch", enlist_and_launch, false},
                                          {"next_task", next_task, false},
                                          {"launch", launch, false},
                                          {"drive", drive, false},
                                          {"task_returned", task_returned, false},
                                          {"thread_gone", thread_gone, false},
                                          {"retry_kill", retry_kill, false},
                                          {"take_zombies", take_zombies, false},
                                          {"finish", finish, false},
                                          {0}};
  static const struct {
    const char *name;
    int value;
  } commands[] = {{"YIELD", FO_PARK_YIELD}, {"DRIVE", FO_PARK_DRIVE}, {"RUN_TASK", RUN_TASK},
                  {"RETURN", RETURN},       {"SPAWN", SPAWN},         {"INSPECT", INSPECT},
                  {"JOIN", JOIN},           {"FINISH", FINISH},       {"EXIT", EXIT}};
  fo_bind(L, engine, functions);
  for (size_t i = 0; i < sizeof commands / sizeof commands[0]; i++) {
    lua_pushinteger(L, commands[i].value);
    lua_setfield(L, -2, commands[i].name);
  }
}

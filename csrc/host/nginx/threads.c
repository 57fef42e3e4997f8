/* What a crew's threads do. Spawning, killing and yielding take Lua, so each thread runs a loop of
 * the host's Lua half, which asks the functions here for its next move. */
#include "bind/bind.h"
#include "bind/error.h"
#include "host/nginx/state.h"
#include "host/standalone.h"
#include "sched/host.h"

/* A kill that nginx refused is tried again this soon. */
#define RETRY_PERIOD (5 * FO_MILLISECOND)

/* What the Lua half is told to do, besides the FO_PARK values. */
enum { RUN_TASK = 1, QUIT, SPAWN, INSPECT, AWAIT, FINISH };

int fo_worker_suspend(lua_State *L, fo_worker *worker) {
  fo_crew *crew = worker->crew;
  fo_task *task = worker->task;
  worker->state = FO_AWAKE;
  crew->root->engine->current = NULL;
  /* A task that is still running here has deserted, and stays asleep until it is killed. */
  fo_worker_assign(worker, task->state == FO_TASK_RUNNING ? &crew->suspects : NULL);
  if (fo_crew_serve(L, crew) == task && fo_crew_may_go_on(crew))
    return FO_PARK_COLLECT;
  fo_worker_sleep(L, worker);
  return FO_PARK_YIELD;
}

/* The calling thread's record, or NULL if its root has been abandoned. */
static fo_worker *wake_up(lua_State *L) {
  fo_worker *worker = fo_nginx_find(fo_nginx_of(fo_engine_of(L)), L);
  if (worker)
    worker->state = FO_AWAKE;
  return worker;
}

static int tell(lua_State *L, int command) {
  lua_pushinteger(L, command);
  return 1;
}

/* The task's own code runs next, and may block in nginx without a word to us. */
static void hand_over(fo_worker *worker) {
  fo_crew *crew = worker->crew;
  fo_engine *engine = crew->root->engine;
  engine->current = worker->task;
  crew->owed_a_step = false;
  crew->nginx->horizon = engine->sequence;
  fo_worker_assign(worker, fo_task_cancelled(worker->task) ? &crew->suspects : &crew->running);
  fo_crew_dispatch(crew);
  fo_nginx_check_within(crew->nginx, FO_CHECK_PERIOD);
  fo_nginx_upkeep(crew->nginx);
}

static int raise_abandoned(lua_State *L) {
  fo_error_push(L, fo_engine_of(L), "cancelled", "the thread that made the call was killed");
  return lua_error(L);
}

static int collect(lua_State *L) {
  if (!fo_nginx_attached(fo_nginx_of(fo_engine_of(L))))
    return fo_standalone_collect(L);
  fo_worker *worker = wake_up(L);
  if (!worker || !worker->task || worker->task->state != FO_TASK_WOKEN)
    return raise_abandoned(L);
  fo_task_resume(worker->task);
  int count = fo_wait_collect(L, worker->task);
  hand_over(worker);
  return count == FO_RAISE ? lua_error(L) : count;
}

/* For a wait that outlasts the longest timeout of a semaphore. */
static int sleep_again(lua_State *L) {
  fo_worker *worker = wake_up(L);
  return tell(L, worker && worker->task ? fo_worker_suspend(L, worker) : FO_PARK_COLLECT);
}

/* A handler may loop over calls that end at once, so those too must let nginx take its turn. */
static bool is_finished(fo_crew *crew) {
  fo_root *root = crew->root;
  return root->task.state == FO_TASK_ENDED ||
         (fo_root_front(root) == &root->task && fo_crew_may_go_on(crew));
}

static int find_work(lua_State *L, fo_worker *worker) {
  if (!worker)
    return tell(L, QUIT);
  fo_crew *crew = worker->crew;
  if (crew->leaving == worker) {
    crew->leaving = NULL;
    fo_crew_dismiss(worker);
    return tell(L, QUIT);
  }
  fo_worker_assign(worker, NULL);
  fo_task *task = fo_crew_serve(L, crew);
  if (task && task->state == FO_TASK_QUEUED && fo_crew_may_go_on(crew))
    return tell(L, RUN_TASK);
  fo_worker_assign(worker, &crew->idle);
  fo_worker_sleep(L, worker);
  return tell(L, FO_PARK_YIELD);
}

/* The new thread takes no task yet. nginx has its driver queued to go on, and would resume the
 * request's next handler in its place if that task left by ngx.exit or ngx.exec. */
static int join(lua_State *L) {
  fo_nginx *nginx = fo_nginx_of(fo_engine_of(L));
  fo_crew *crew = nginx->hiring;
  nginx->hiring = NULL;
  if (crew) {
    fo_worker *worker = fo_crew_join(L, crew);
    worker->state = FO_POSTED;
    fo_worker_assign(worker, &crew->idle);
  }
  return 0;
}

static int next_task(lua_State *L) {
  return find_work(L, wake_up(L));
}

static int launch(lua_State *L) {
  fo_worker *worker = wake_up(L);
  worker->task = fo_root_front(worker->crew->root);
  worker->task->thread = L;
  int count = fo_task_launch(L, worker->task);
  hand_over(worker);
  return count;
}

static fo_task *take_task(fo_worker *worker) {
  fo_task *task = worker->task;
  worker->task = NULL;
  task->thread = NULL;
  fo_task_engine(task)->current = NULL;
  worker->crew->serving = true;
  return task;
}

static int task_returned(lua_State *L) {
  fo_worker *worker = wake_up(L);
  if (worker)
    fo_task_returned(L, take_task(worker), lua_gettop(L));
  return find_work(L, worker);
}

static int inspect(lua_State *L, fo_worker *suspect) {
  fo_worker_assign(suspect, &suspect->crew->running);
  lua_pushinteger(L, INSPECT);
  fo_ref_push(L, suspect->thread_ref);
  lua_pushboolean(L, fo_task_cancelled(suspect->task));
  return 3;
}

static fo_crew *crew_of_driver(lua_State *L) {
  fo_worker *driver = wake_up(L);
  if (!driver)
    raise_abandoned(L);
  return driver->crew;
}

/* An idle worker returns, because killing it would strand any light threads of its own. It does so
 * only while the driver waits for it: one that returned sooner would hang the request if the driver
 * were then killed. */
static int send_home(lua_State *L, fo_crew *crew) {
  crew->leaving = FO_CONTAINER(crew->idle.next, fo_worker, duty);
  fo_worker_post(crew->leaving);
  lua_pushinteger(L, AWAIT);
  fo_ref_push(L, crew->leaving->thread_ref);
  return 2;
}

static int drive(lua_State *L) {
  fo_crew *crew = crew_of_driver(L);
  fo_task *task = fo_crew_serve(L, crew);
  if (!fo_list_empty(&crew->suspects))
    return inspect(L, FO_CONTAINER(crew->suspects.next, fo_worker, duty));
  if (is_finished(crew))
    return fo_list_empty(&crew->idle) ? tell(L, FINISH) : send_home(L, crew);
  if (task && task->state == FO_TASK_QUEUED && fo_list_empty(&crew->idle) &&
      fo_crew_may_go_on(crew)) {
    crew->nginx->hiring = crew;
    return tell(L, SPAWN);
  }
  fo_worker_sleep(L, crew->driver);
  return tell(L, FO_PARK_YIELD);
}

/* thread_gone(thread, died): the driver killed it, or found it dead. */
static int thread_gone(lua_State *L) {
  fo_crew *crew = crew_of_driver(L);
  fo_worker *worker = fo_nginx_find(crew->nginx, lua_tothread(L, 1));
  fo_task *task = take_task(worker);
  fo_crew_dismiss(worker);
  fo_task_lost(L, task,
               lua_toboolean(L, 2) ? "fanout: an error inside coroutine.wrap ended the task's "
                                     "light thread; nginx's error log has the message"
                                   : NULL);
  return 0;
}

static int retry_kill(lua_State *L) {
  fo_nginx_check_within(fo_nginx_of(fo_engine_of(L)), RETRY_PERIOD);
  return 0;
}

/* Closes the root, and returns or raises what its wait does. */
static int finish(lua_State *L) {
  fo_crew *crew = crew_of_driver(L);
  fo_nginx *nginx = crew->nginx;
  fo_root *root = crew->root;
  int count = root->task.state == FO_TASK_ENDED ? 0 : fo_root_collect(L, root);
  if (count == FO_RAISE || fo_is_failure(L, lua_gettop(L) - count + 1, count))
    fo_request_explain(L, nginx, L);
  fo_root_close(root, crew->heir);
  fo_flush(L, nginx->engine);
  fo_nginx_upkeep(nginx);
  return count == FO_RAISE ? lua_error(L) : count;
}

void fo_nginx_open_threads(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"collect", collect, false},
                                          {"sleep_again", sleep_again, false},
                                          {"join", join, false},
                                          {"next_task", next_task, false},
                                          {"launch", launch, false},
                                          {"task_returned", task_returned, false},
                                          {"drive", drive, false},
                                          {"thread_gone", thread_gone, false},
                                          {"retry_kill", retry_kill, false},
                                          {"finish", finish, false},
                                          {0}};
  static const struct {
    const char *name;
    int value;
  } commands[] = {{"YIELD", FO_PARK_YIELD}, {"DRIVE", FO_PARK_DRIVE}, {"RUN_TASK", RUN_TASK},
                  {"QUIT", QUIT},           {"SPAWN", SPAWN},         {"INSPECT", INSPECT},
                  {"AWAIT", AWAIT},         {"FINISH", FINISH}};
  fo_bind(L, engine, functions);
  for (size_t i = 0; i < sizeof commands / sizeof commands[0]; i++) {
    lua_pushinteger(L, commands[i].value);
    lua_setfield(L, -2, commands[i].name);
  }
}

/* The nginx host as the core sees it, and detached tasks. The engine owns its state. */
#include "host/nginx/host.h"

#include <stdlib.h>

#include "bind/bind.h"
#include "bind/error.h"
#include "debug/deadlock.h"
#include "host/nginx/state.h"
#include "host/standalone.h"
#include "task/spawn.h"

/* Whether `L` runs before the worker's loop exists: in init_by_lua, or on a worker thread. */
static bool is_standalone(lua_State *L, fo_nginx *nginx) {
  return !fo_nginx_attached(nginx) && !fo_nginx_request(L, nginx);
}

static fo_task *current(lua_State *L, fo_engine *engine) {
  fo_nginx *nginx = fo_nginx_of(engine);
  if (!fo_nginx_attached(nginx))
    return fo_standalone_host.current(L, engine);
  fo_worker *worker = fo_nginx_find(nginx, L);
  fo_task *task = worker ? worker->task : NULL;
  return task && task->state == FO_TASK_RUNNING ? task : NULL;
}

/* The first call in a request moves the engine to the worker's loop. */
static void attach(lua_State *L, fo_engine *engine) {
  fo_nginx *nginx = fo_nginx_of(engine);
  int status = fo_nginx_attached(nginx) || is_standalone(L, nginx) ? 0 : fo_nginx_attach(nginx);
  if (status) {
    fo_error_push_io(L, engine, status, "fanout cannot join nginx's event loop");
    lua_error(L);
  }
}

static void enter(lua_State *L, fo_engine *engine) {
  if (engine->current && engine->current->thread == L)
    return;
  attach(L, engine);
  /* After ngx.exec, the request's next handler may need what its last one held. */
  fo_link *resources = lua_isyieldable(L) ? fo_request_find(L, fo_nginx_of(engine)) : NULL;
  if (resources)
    fo_crews_bury(resources);
}

/* A wait of no length asks nginx whether the phase may yield. */
static bool phase_can_wait(lua_State *L, fo_nginx *nginx) {
  char *reason = NULL;
  if (!nginx->probe && nginx->ngx.semaphore_new(&nginx->probe, 0, &reason) != FO_NGX_OK)
    fo_raise_no_memory(L);
  char error[128];
  size_t size = sizeof error;
  fo_ngx_request *request = nginx->ngx.request_of(L);
  return request &&
         nginx->ngx.semaphore_wait(request, nginx->probe, 0, error, &size) != FO_NGX_ERROR;
}

static void check_wait(lua_State *L, fo_engine *engine, fo_task *task, const char *call) {
  fo_nginx *nginx = fo_nginx_of(engine);
  if (is_standalone(L, nginx)) {
    fo_standalone_host.check_wait(L, engine, task, call);
    return;
  }
  if (task && !lua_isyieldable(L))
    fo_misuse(L, "%s: " FO_CANNOT_YIELD, call);
  if (task)
    return;
  if (!lua_isyieldable(L) || !phase_can_wait(L, nginx))
    fo_misuse(L,
              "%s: cannot wait in this nginx phase, nor inside require, table.sort, gsub or a "
              "finalizer; start the work with fanout.detach",
              call);
}

static void pursue(fo_task *task) {
  fo_crew *crew = task->root->host_state;
  if (!task->parent || !task->thread)
    return;
  fo_worker_assign(fo_nginx_find(crew->nginx, task->thread), &crew->suspects);
  fo_crew_dispatch(crew);
}

static int park(lua_State *L, fo_task *task) {
  fo_nginx *nginx = fo_nginx_of(fo_task_engine(task));
  if (!fo_nginx_attached(nginx))
    return fo_standalone_host.park(L, task);
  if (task->parent)
    return fo_worker_suspend(L, fo_nginx_find(nginx, L));
  fo_crew_lead(L, fo_crew_open(L, nginx, task->root));
  fo_nginx_check_within(nginx, FO_CHECK_PERIOD);
  return FO_PARK_DRIVE;
}

static int open_loop(fo_engine *engine) {
  if (!fo_nginx_attached(fo_nginx_of(engine)))
    return fo_standalone_host.open_loop(engine);
  engine->loop = fo_nginx_loop();
  return 0;
}

static void close_loop(fo_engine *engine) {
  if (!fo_nginx_attached(fo_nginx_of(engine)))
    fo_standalone_host.close_loop(engine);
}

static void close_host(fo_engine *engine) {
  fo_nginx *nginx = fo_nginx_of(engine);
  if (nginx) {
    fo_requests_forget(nginx);
    fo_nginx_detach(nginx);
    fo_workers_free(nginx);
    if (nginx->probe)
      nginx->ngx.semaphore_free(nginx->probe);
    free(nginx);
  }
  fo_standalone_host.close(engine);
}

static void ready(fo_root *root) {
  fo_crew_dispatch(root->host_state);
}

static void close_root(fo_root *root) {
  fo_crew_free(root->host_state);
}

static void nudge(fo_engine *engine) {
  if (fo_nginx_attached(fo_nginx_of(engine)))
    fo_nginx_schedule(fo_nginx_of(engine));
}

/* nginx has cleaned a request up before its log phase, and init_worker has only a stand-in. */
static bool in_live_request(lua_State *L, fo_nginx *nginx) {
  if (!fo_nginx_request(L, nginx))
    return false;
  fo_ref_push(L, nginx->in_live_request);
  lua_call(L, 0, 1);
  bool live = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return live;
}

static fo_link *request_resources(lua_State *L, fo_engine *engine) {
  fo_nginx *nginx = fo_nginx_of(engine);
  /* A timeout signal may be all that there is to wake for. */
  attach(L, engine);
  nudge(engine);
  return in_live_request(L, nginx) ? fo_request_resources(L, nginx) : NULL;
}

static void error_made(lua_State *L, fo_engine *engine) {
  fo_nginx *nginx = fo_nginx_of(engine);
  if (!nginx->ngx.request_of(L) || !lua_isyieldable(L))
    return;
  fo_worker *worker = fo_nginx_find(nginx, L);
  bool in_task = worker && worker != worker->crew->driver;
  fo_request_explain(L, nginx, in_task ? worker->crew->driver->thread : L);
}

/* A callback runs in no request. It may be another request's, and a cosocket or a coroutine that it
 * used would set nginx up for a yield that cannot happen, which crashes the worker later. */
static int call_back(lua_State *L, fo_engine *engine, int arguments, int handler) {
  fo_nginx *nginx = fo_nginx_of(engine);
  fo_ngx_request *own = nginx->ngx.request_of(L);
  fo_ngx_request *outer = nginx->hidden;
  nginx->hidden = own ? own : outer;
  nginx->ngx.set_request(L, NULL);
  int status = lua_pcall(L, arguments, 0, handler);
  nginx->ngx.set_request(L, own);
  nginx->hidden = outer;
  return status;
}

/* in_request(fn, ...) calls a function of fanout's own in the request, even from a callback. */
static int in_request(lua_State *L) {
  fo_nginx *nginx = fo_nginx_of(fo_engine_of(L));
  fo_ngx_request *own = nginx->ngx.request_of(L);
  nginx->ngx.set_request(L, fo_nginx_request(L, nginx));
  int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
  nginx->ngx.set_request(L, own);
  return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

const fo_host fo_nginx_host = {.current = current,
                               .check_wait = check_wait,
                               .park = park,
                               .open_loop = open_loop,
                               .close_loop = close_loop,
                               .close = close_host,
                               .enter = enter,
                               .ready = ready,
                               .interrupt = pursue,
                               .close_root = close_root,
                               .nudge = nudge,
                               .request_resources = request_resources,
                               .call_back = call_back,
                               .error_made = error_made};

/* nginx drops timers past lua_max_running_timers, 256 by default, so beyond a share of those
 * detached tasks join the roots that are there, in turn. */
static fo_root *root_to_share(fo_nginx *nginx) {
  enum { MOST_TIMERS = 64 };
  if (nginx->detached_count < MOST_TIMERS)
    return NULL;
  fo_link *link = fo_list_shift(&nginx->detached);
  fo_list_append(&nginx->detached, link);
  fo_root *root = FO_CONTAINER(link, fo_crew, detached)->root;
  return root->task.state == FO_TASK_JOINING ? root : NULL;
}

/* detach(fn, ...) returns the task, and whether it has a new root for a timer to lead; or nothing
 * when the standalone host is in charge. */
static int detach(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_nginx *nginx = fo_nginx_of(engine);
  if (is_standalone(L, nginx))
    return 0;
  if (!fo_nginx_request(L, nginx))
    fo_misuse(L, "fanout.detach: nginx cannot start a timer outside a request, as in a listener "
                 "that a timeout called");
  attach(L, engine);
  fo_root *root = fo_detach(L, engine, root_to_share(nginx));
  lua_pushboolean(L, !root->host_state);
  if (!root->host_state) {
    fo_list_append(&nginx->detached, &fo_crew_open(L, nginx, root)->detached);
    nginx->detached_count++;
  }
  return 2;
}

/* The crew of the detached task at index 1, if no timer leads it yet. */
static fo_crew *leaderless_crew(lua_State *L) {
  fo_future *handle = fo_check_object(L, 1, &fo_task_class, "fanout.detach", "the task");
  fo_crew *crew = handle->task ? handle->task->root->host_state : NULL;
  return crew && !crew->driver ? crew : NULL;
}

static int lead(lua_State *L) {
  fo_crew *crew = leaderless_crew(L);
  if (crew)
    fo_crew_lead(L, crew);
  lua_pushboolean(L, crew != NULL);
  return 1;
}

static int give_up(lua_State *L) {
  fo_crew *crew = leaderless_crew(L);
  if (crew)
    fo_root_abandon(crew->root);
  return 0;
}

static int flush(lua_State *L) {
  fo_deadlock_check_pools(L, fo_engine_of(L));
  fo_flush(L, fo_engine_of(L));
  return 0;
}

/* set_up(in_live_request) */
static int set_up(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_ref_set(L, engine, &fo_nginx_of(engine)->in_live_request, 1);
  return 0;
}

static void create(lua_State *L, fo_engine *engine) {
  fo_nginx made = {.engine = engine, .next_check = FO_NEVER};
  fo_ngx_load(L, &made.ngx);
  lua_newtable(L);
  made.caller = lua_newthread(L);
  made.ngx.set_request(made.caller, NULL);
  fo_push_engine_upvalue(L, engine);
  lua_pushcclosure(L, flush, 1);
  lua_xmove(L, made.caller, 1);
  made.index = fo_ref_take(L, engine, -2);
  made.caller_ref = fo_ref_take(L, engine, -1);
  lua_pop(L, 2);
  fo_nginx *nginx = malloc(sizeof *nginx);
  if (!nginx)
    fo_raise_no_memory(L);
  *nginx = made;
  fo_list_init(&nginx->link);
  fo_list_init(&nginx->requests);
  fo_list_init(&nginx->postponed);
  fo_list_init(&nginx->spare_workers);
  fo_list_init(&nginx->detached);
  engine->host_state = nginx;
}

void fo_nginx_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"set_up", set_up, false}, {"in_request", in_request, false}, {"detach", detach, false},
      {"lead", lead, false},     {"give_up", give_up, false},       {0}};
  if (!engine->host_state)
    create(L, engine);
  lua_newtable(L);
  fo_bind(L, engine, functions);
  fo_nginx_open_threads(L, engine);
  lua_setfield(L, -2, "nginx");
}

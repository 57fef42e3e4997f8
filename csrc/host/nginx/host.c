/* The nginx host as the kernel sees it, and what its Lua half needs for timers and disconnects. */
#include "host/nginx/host.h"

#include <stdlib.h>

#include "host/nginx/state.h"
#include "host/standalone.h"
#include "task/spawn.h"

/* Whether the process has no event loop yet, as in init_by_lua. */
static bool is_standalone(const fo_nginx *nginx) {
  return !fo_nginx_attached(nginx) && !fo_ngx_has_loop();
}

static fo_task *current(lua_State *L, fo_engine *engine) {
  fo_nginx *nginx = fo_nginx_of(engine);
  if (!fo_nginx_attached(nginx))
    return engine->current;
  fo_thread *thread = fo_thread_of(L, nginx);
  fo_task *task = thread ? thread->task : NULL;
  return task && task->state == FO_TASK_RUNNING ? task : NULL;
}

static void attach(lua_State *L, fo_nginx *nginx) {
  int status = is_standalone(nginx) ? 0 : fo_nginx_attach(nginx);
  if (status) {
    fo_error_push_io(L, nginx->engine, status, "fanout cannot join nginx's event loop");
    lua_error(L);
  }
}

static void enter(lua_State *L, fo_engine *engine) {
  if (engine->current && engine->current->thread == L)
    return;
  fo_nginx *nginx = fo_nginx_of(engine);
  attach(L, nginx);
  /* After ngx.exec, the request's next handler may need what its last one held. */
  fo_request_record *record =
      lua_isyieldable(L) ? fo_request_find(nginx, nginx->ngx.request_of(L)) : NULL;
  if (record)
    fo_executors_check_request(record);
  if (record && !fo_list_empty(&record->strays))
    fo_thread_refuse_stray(L, nginx);
}

/* ngx_lua knows nothing of a coroutine that was made behind its back, and cannot resume it. */
static bool resumed_by_nginx(lua_State *L, const fo_nginx *nginx) {
  const fo_ngx_coroutine *running = fo_ngx_running(&nginx->ngx, nginx->ngx.request_of(L));
  return running && fo_ngx_thread(running) == L && lua_isyieldable(L);
}

/* A wait of no length asks nginx whether the phase may yield. */
static bool phase_can_wait(lua_State *L, fo_nginx *nginx) {
  char *reason = NULL;
  if (!nginx->probe && nginx->ngx.semaphore_new(&nginx->probe, 0, &reason) != FO_NGX_OK)
    fo_raise_no_memory(L);
  char error[128];
  size_t size = sizeof error;
  fo_ngx_request *request = nginx->ngx.request_of(L);
  return nginx->ngx.semaphore_wait(request, nginx->probe, 0, error, &size) != FO_NGX_ERROR;
}

static void check_wait(lua_State *L, fo_engine *engine, fo_task *task, const char *call) {
  fo_nginx *nginx = fo_nginx_of(engine);
  if (is_standalone(nginx))
    fo_standalone_host.check_wait(L, engine, task, call);
  else if (task && !lua_isyieldable(L))
    fo_misuse(L, "%s: " FO_CANNOT_YIELD, call);
  else if (!task && !(resumed_by_nginx(L, nginx) && phase_can_wait(L, nginx)))
    fo_misuse(L,
              "%s: cannot wait in this nginx phase, nor inside require, table.sort, gsub or a "
              "finalizer; start the work with fanout.detach",
              call);
}

static void interrupt(fo_task *task) {
  fo_executor *executor = task->root->host_state;
  if (!task->parent || !task->thread)
    return;
  fo_thread_assign(task->host_data, &executor->suspects);
  fo_executor_dispatch(executor);
}

static int park(lua_State *L, fo_task *task) {
  fo_nginx *nginx = fo_nginx_of(fo_task_engine(task));
  if (!fo_nginx_attached(nginx))
    return fo_standalone_host.park(L, task);
  if (task->parent)
    return fo_thread_suspend(L, task->host_data);
  if (!fo_request_find(nginx, nginx->ngx.request_of(L)))
    fo_nginx_request_came();
  fo_root_open(task->root, L);
  fo_executor_set_driver(L, fo_executor_new(L, nginx, task->root));
  return FO_PARK_DRIVE;
}

static int open_loop(fo_engine *engine) {
  fo_nginx *nginx = fo_nginx_of(engine);
  return is_standalone(nginx) ? fo_standalone_host.open_loop(engine) : fo_nginx_attach(nginx);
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
    fo_threads_free_spare(nginx);
    if (nginx->probe)
      nginx->ngx.semaphore_free(nginx->probe);
    fo_index_free(&nginx->threads_by_address);
    fo_index_free(&nginx->requests_by_address);
    free(nginx);
  }
}

static void ready(fo_root *root) {
  fo_executor_dispatch(root->host_state);
}

static void close_root(fo_root *root) {
  fo_executor_free(root->host_state);
}

static void nudge(fo_engine *engine) {
  if (fo_nginx_attached(fo_nginx_of(engine)))
    fo_nginx_schedule(fo_nginx_of(engine));
}

/* nginx has cleaned a request up before its log phase, and init_worker has only a stand-in. */
static bool in_live_request(lua_State *L, fo_nginx *nginx) {
  if (!fo_nginx_request(L, nginx))
    return false;
  fo_nginx_push(L, nginx, "in_live_request");
  lua_call(L, 0, 1);
  bool live = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return live;
}

static fo_link *request_resources(lua_State *L, fo_engine *engine) {
  fo_nginx *nginx = fo_nginx_of(engine);
  /* A timeout signal may be all that there is to wake for. */
  attach(L, nginx);
  nudge(engine);
  return in_live_request(L, nginx) ? &fo_request_record_of(L, nginx)->resources : NULL;
}

static void error_made(lua_State *L, fo_engine *engine) {
  fo_nginx *nginx = fo_nginx_of(engine);
  if (!resumed_by_nginx(L, nginx) || fo_nginx_attach(nginx) != 0)
    return;
  /* A task's errors are caught, and its root's driver is noted if one gets that far. */
  if (!fo_task_current(L, engine))
    fo_request_watch_raiser(L, nginx, L);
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

const fo_host fo_nginx_host = {.current = current,
                               .check_wait = check_wait,
                               .park = park,
                               .open_loop = open_loop,
                               .close_loop = close_loop,
                               .close = close_host,
                               .waits_in_coroutines = true,
                               .enter = enter,
                               .ready = ready,
                               .interrupt = interrupt,
                               .close_root = close_root,
                               .nudge = nudge,
                               .request_resources = request_resources,
                               .call_back = call_back,
                               .error_made = error_made};

/* in_request(fn, ...) calls a function of fanout's own in the request, even from a callback. */
static int in_request(lua_State *L) {
  fo_nginx *nginx = fo_nginx_of(fo_engine_of(L));
  fo_ngx_request *own = nginx->ngx.request_of(L);
  nginx->ngx.set_request(L, fo_nginx_request(L, nginx));
  int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
  nginx->ngx.set_request(L, own);
  return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

/* detach(fn, ...) returns the task, and if that needs a timer its executor and how many have no
 * caller; or nothing when the standalone host is in charge. */
static int detach(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_nginx *nginx = fo_nginx_of(engine);
  if (is_standalone(nginx))
    return 0;
  fo_ngx_request *request = fo_nginx_request(L, nginx);
  /* A callback that a timeout led to has no request, and nginx starts a timer only for one. */
  fo_request_record *lender = request ? NULL : fo_request_any(nginx);
  if (!request && !lender)
    fo_misuse(L, "fanout.detach: nginx cannot start a timer while no request uses fanout");
  if (!fo_ngx_closures_survive(&nginx->ngx, request ? request : lender->request))
    fo_misuse(L, "fanout.detach: in this nginx a closure can read another request's locals; put "
                 "`lua_thread_cache_max_entries 0;` in the http block");
  attach(L, nginx);
  fo_executor *executor = fo_executor_new(L, nginx, fo_detach(L, engine, NULL));
  fo_executor_await_timer(executor);
  if (lender) {
    fo_executor_start_timer(executor, lender);
    return 1;
  }
  lua_pushlightuserdata(L, executor);
  lua_pushinteger(L, nginx->callerless);
  return 3;
}

/* The next three take an executor, which the Lua half holds only while its root is open. */

static int become_driver(lua_State *L) {
  fo_executor_set_driver(L, lua_touserdata(L, 1));
  return 0;
}

static int abandon(lua_State *L) {
  fo_root_abandon(((fo_executor *)lua_touserdata(L, 1))->root);
  return 0;
}

/* abort(executor, reason) */
static int abort_root(lua_State *L) {
  fo_task_abort(L, &((fo_executor *)lua_touserdata(L, 1))->root->task);
  fo_flush(L, fo_engine_of(L));
  return 0;
}

/* Cancels the calls that the request's handler has open, and returns whether there are any. */
static int disconnect(lua_State *L) {
  fo_nginx *nginx = fo_nginx_of(fo_engine_of(L));
  bool any = false;
  FO_EACH(link, &fo_request_record_of(L, nginx)->executors) {
    fo_executor *executor = FO_CONTAINER(link, fo_executor, link);
    if (executor->caller == FO_CALLER_HANDLER) {
      executor->caller = FO_CALLER_DISCONNECTED;
      lua_pushliteral(L, "the client left");
      fo_task_abort(L, &executor->root->task);
      fo_root_disown(executor->root);
    }
    any = any || executor->caller == FO_CALLER_DISCONNECTED;
  }
  fo_flush(L, nginx->engine);
  fo_nginx_upkeep(nginx);
  lua_pushboolean(L, any);
  return 1;
}

/* Returns a key that requests with the same directives share. */
static int configuration(lua_State *L) {
  fo_nginx *nginx = fo_nginx_of(fo_engine_of(L));
  lua_pushlightuserdata(L, fo_ngx_configuration(&nginx->ngx, fo_nginx_request(L, nginx)));
  return 1;
}

/* Returns a key for the child of the handler's own thread that the running code descends from. */
static int branch(lua_State *L) {
  fo_nginx *nginx = fo_nginx_of(fo_engine_of(L));
  fo_ngx_coroutine *child = NULL;
  fo_ngx_coroutine *coroutine = fo_ngx_running(&nginx->ngx, nginx->ngx.request_of(L));
  for (; coroutine && fo_ngx_parent(coroutine); coroutine = fo_ngx_parent(coroutine))
    child = coroutine;
  lua_pushlightuserdata(L, child);
  return 1;
}

/* set_up(functions, wait) */
static int set_up(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_ref_set(L, engine, &fo_nginx_of(engine)->lua_half, 1);
  fo_ref_set(L, engine, &fo_nginx_of(engine)->wait, 2);
  return 0;
}

static void create(lua_State *L, fo_engine *engine) {
  fo_nginx made = {.engine = engine, .next_check = FO_NEVER};
  fo_ngx_load(L, &made.ngx, &fo_request_hooks);
  made.own_thread = lua_newthread(L);
  made.ngx.set_request(made.own_thread, NULL);
  made.own_thread_ref = fo_ref_take(L, engine, -1);
  lua_pop(L, 1);
  fo_nginx *nginx = malloc(sizeof *nginx);
  if (!nginx)
    fo_raise_no_memory(L);
  *nginx = made;
  fo_list_init(&nginx->link);
  fo_list_init(&nginx->requests);
  fo_list_init(&nginx->postponed);
  fo_list_init(&nginx->undriven);
  fo_list_init(&nginx->spare_threads);
  engine->host_state = nginx;
}

void fo_nginx_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"set_up", set_up, false},         {"in_request", in_request, false},
      {"detach", detach, false},         {"become_driver", become_driver, false},
      {"abandon", abandon, false},       {"abort", abort_root, false},
      {"disconnect", disconnect, false}, {"configuration", configuration, false},
      {"branch", branch, false},         {0}};
  if (!engine->host_state)
    create(L, engine);
  lua_newtable(L);
  fo_bind(L, engine, functions);
  fo_nginx_open_threads(L, engine);
  lua_setfield(L, -2, "nginx");
}

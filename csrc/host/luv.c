/* Each detached task has a background root, whose tasks run in the turns that the other loop gives
 * us. Any other call outside a task blocks, as in the standalone host, and serves them meanwhile.
 */
#include "host/luv.h"

#include <stdlib.h>

#include "debug/deadlock.h"
#include "host/coroutines.h"
#include "host/guest.h"
#include "host/standalone.h"
#include "task/spawn.h"

/* Once tasks have run for this long, the other loop has a turn. */
#define SLICE (2 * FO_MILLISECOND)

/* A root takes this many steps before the next one does. */
enum { BATCH = 16 };

/* What is on the C stack. No turn may begin beneath any of these. */
typedef enum luv_state { IDLE, IN_TURN, IN_BLOCKING_CALL, IN_LISTENER } luv_state;

/* The engine owns it. */
typedef struct luv_host {
  fo_guest guest;
  fo_link ready; /* background roots that have a task to run, or have ended */
  int roots;     /* in the background */
  fo_ref watch;  /* watch(live) has the other loop poll us, and keeps it going if `live` */
  fo_root *stepping;
  luv_state state;
  bool watched; /* the other loop polls us */
  bool live;    /* and is kept going */
} luv_host;

/* Freed with its root. */
typedef struct background_root {
  fo_link link; /* among the ready */
  fo_root *root;
} background_root;

static const fo_host host;

static luv_host *luv_of(fo_engine *engine) {
  return engine->host_state;
}

static void schedule(fo_engine *engine, fo_activity activity) {
  luv_host *luv = luv_of(engine);
  if (luv->state != IDLE || !luv->guest.loop)
    return;
  if (fo_list_empty(&luv->ready))
    fo_guest_schedule(&luv->guest, engine, activity);
  else
    fo_guest_wake_by(&luv->guest, 0);
}

static void nudge(fo_engine *engine) {
  schedule(engine, FO_ACTIVITY_UNKNOWN);
}

static void ready(fo_root *root) {
  background_root *background = root->host_state;
  if (!fo_list_linked(&background->link))
    fo_list_append(&luv_of(root->engine)->ready, &background->link);
  nudge(root->engine);
}

/* A running task meets its cancellation at its next wait, since it can block nowhere else. */
static void interrupt(fo_task *task) {
  (void)task;
}

static void close_root(fo_root *root) {
  background_root *background = root->host_state;
  fo_list_remove(&background->link);
  free(background);
  luv_of(root->engine)->roots--;
}

static void update_watch(lua_State *L, luv_host *luv) {
  if (luv->watched && luv->live == (luv->roots > 0))
    return;
  luv->watched = true;
  luv->live = luv->roots > 0;
  fo_ref_push(L, luv->watch);
  lua_pushboolean(L, luv->live);
  lua_call(L, 1, 0);
}

/* Where a batch ends decides the order of tasks, which real time must not on a virtual clock. */
static bool is_late(const fo_engine *engine, fo_time until) {
  return !fo_clock_virtual(engine) && fo_system_time() >= until;
}

static void serve_root(lua_State *L, luv_host *luv, fo_root *root, fo_time until) {
  fo_engine *engine = root->engine;
  fo_time epoch = engine->clock.epoch; /* a virtual run begins with a whole batch */
  luv->stepping = root;
  for (int steps = 0; steps < BATCH && fo_root_front(root) && epoch == engine->clock.epoch &&
                      !is_late(engine, until);
       steps++)
    fo_coroutines_step(L, fo_root_front(root));
  luv->stepping = NULL;
  if (fo_root_ended(root))
    fo_root_close(root, NULL);
  else if (fo_root_front(root))
    ready(root);
}

/* Serves each root that is ready now, once. */
static void serve_roots(lua_State *L, fo_engine *engine, fo_time until) {
  luv_host *luv = luv_of(engine);
  fo_link *last = luv->ready.previous;
  for (bool more = last != &luv->ready; more && !is_late(engine, until);) {
    fo_link *link = fo_list_shift(&luv->ready);
    more = link != last;
    serve_root(L, luv, FO_CONTAINER(link, background_root, link)->root, until);
  }
}

static void serve_in_background(lua_State *L, fo_engine *engine) {
  serve_roots(L, engine, FO_NEVER);
}

/* Returns to IDLE. An error in a step leaves its root beyond repair. */
static void leave(lua_State *L, fo_engine *engine, fo_activity activity) {
  luv_host *luv = luv_of(engine);
  if (luv->stepping)
    fo_root_abandon(luv->stepping);
  luv->stepping = NULL;
  luv->state = IDLE;
  engine->current = NULL;
  schedule(engine, activity);
  update_watch(L, luv);
}

static int run_slice(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  luv_host *luv = luv_of(engine);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  fo_time until = fo_system_time() + SLICE;
  fo_loop_check_fork(engine);
  fo_clock_wake(engine);
  fo_loop_turn(engine, true);
  /* However long the loop took, some task goes on. */
  fo_time least = fo_system_time() + SLICE / 2;
  until = until > least ? until : least;
  do {
    uint64_t horizon = engine->sequence;
    serve_roots(L, engine, until);
    fo_loop_turn(engine, false);
    fo_clock_fire(engine, engine->ready_tasks ? horizon : engine->sequence);
    fo_flush(L, engine);
  } while (!fo_list_empty(&luv->ready) && fo_system_time() < until);
  fo_deadlock_check_pools(L, engine);
  fo_flush(L, engine);
  return 0;
}

/* turn(stopped) is called when our descriptor is readable; `stopped` says that the other loop has
 * stopped polling it. Returns false if a task is running that loop from within one of our turns.
 * It must then stop polling until `watch` is next called. */
static int turn(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  luv_host *luv = luv_of(engine);
  bool nested = luv->state != IDLE;
  luv->watched = luv->watched && !nested && !lua_toboolean(L, 1);
  if (!nested) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushcclosure(L, run_slice, 1);
    luv->state = IN_TURN;
    int status = lua_pcall(L, 0, 0, 0);
    leave(L, engine, FO_ACTIVITY_IDLE);
    if (status != LUA_OK)
      return lua_error(L);
  }
  lua_pushboolean(L, !nested);
  return 1;
}

static int park(lua_State *L, fo_task *task) {
  if (task->parent)
    return fo_coroutines_suspend(L, fo_task_engine(task));
  fo_engine *engine = task->root->engine;
  luv_of(engine)->state = IN_BLOCKING_CALL;
  int results = fo_standalone_serve(L, task->root, serve_in_background);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  leave(L, engine, FO_ACTIVITY_UNKNOWN);
  return results == FO_RAISE ? lua_error(L) : results;
}

static void check_wait(lua_State *L, fo_engine *engine, fo_task *task, const char *call) {
  if (!task && luv_of(engine)->state != IDLE)
    fo_misuse(L, "%s: " FO_CANNOT_YIELD, call);
  fo_standalone_host.check_wait(L, engine, task, call);
}

/* A listener may run the other loop, as vim.wait does, and no task may go on beneath it. */
static int call_back(lua_State *L, fo_engine *engine, int arguments, int handler) {
  luv_host *luv = luv_of(engine);
  luv_state outer = luv->state;
  luv->state = IN_LISTENER;
  int status = lua_pcall(L, arguments, 0, handler);
  luv->state = outer;
  if (outer == IDLE)
    leave(L, engine, FO_ACTIVITY_UNKNOWN);
  return status;
}

static int open_loop(fo_engine *engine) {
  return fo_standalone_host.open_loop(engine);
}

static void close_loop(fo_engine *engine) {
  if (luv_of(engine)->guest.loop)
    fo_guest_close(&luv_of(engine)->guest);
  else
    fo_standalone_host.close_loop(engine);
}

static const fo_host host = {.current = fo_coroutines_current,
                             .check_wait = check_wait,
                             .park = park,
                             .open_loop = open_loop,
                             .close_loop = close_loop,
                             .process_signals = true,
                             .ready = ready,
                             .interrupt = interrupt,
                             .close_root = close_root,
                             .nudge = nudge,
                             .call_back = call_back};

/* attach(watch) returns the descriptor to poll. */
static int attach(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  if (engine->host != &host) {
    if (!fo_list_empty(&engine->roots))
      fo_misuse(L, "fanout.luv.attach: call it outside any task");
    luv_host *made = fo_engine_new_state(L, engine, sizeof *made);
    uv_loop_t *loop = NULL;
    int status = fo_engine_loop(engine, &loop);
    status = status ? status : fo_guest_open(&made->guest, loop);
    if (status) {
      fo_error_push_io(L, engine, status, "fanout cannot join the event loop");
      return lua_error(L);
    }
    fo_list_init(&made->ready);
    engine->host_state = made;
    engine->host = &host;
  }
  luv_host *luv = luv_of(engine);
  if (!luv->guest.loop)
    fo_misuse(L, "fanout.luv.attach: a libuv loop cannot be used after a fork");
  fo_ref_set(L, engine, &luv->watch, 1);
  luv->watched = false;
  nudge(engine);
  lua_pushinteger(L, fo_guest_fd(&luv->guest));
  return 1;
}

/* Returns nothing unless the engine is attached. */
static int detach(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  if (engine->host != &host)
    return 0;
  luv_host *luv = luv_of(engine);
  fo_root *root = fo_detach(L, engine, NULL);
  background_root *background = malloc(sizeof *background);
  if (!background) {
    fo_root_abandon(root);
    fo_raise_no_memory(L);
  }
  *background = (background_root){.root = root};
  fo_list_init(&background->link);
  root->host_state = background;
  root->closes_resources = true;
  luv->roots++;
  ready(root);
  /* The program may have closed the other loop's handle while there were no tasks. */
  luv->watched = luv->watched && luv->live;
  if (luv->state == IDLE)
    update_watch(L, luv);
  return 1;
}

/* quit(reason) aborts every detached task, and returns whether turns can now unwind them. The
 * process must exit without returning to a task that is running, which counts as killed. */
static int quit(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  luv_host *luv = luv_of(engine);
  fo_task *running = engine->current;
  if (luv->state != IDLE && !(luv->state == IN_TURN && running))
    return 0;
  FO_EACH(link, &engine->roots) {
    lua_pushvalue(L, 1);
    fo_task_abort(L, &FO_CONTAINER(link, fo_root, link)->task);
  }
  if (running) {
    lua_pushvalue(L, 1);
    fo_task_abort(L, running);
    running->thread = NULL;
    running->thread_ref = 0; /* its coroutine is this one, and stays anchored */
    engine->current = NULL;
    luv->stepping = NULL;
    fo_task_lost(L, running, NULL);
  }
  leave(L, engine, FO_ACTIVITY_UNKNOWN);
  lua_pushboolean(L, true);
  return 1;
}

void fo_luv_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"attach", attach, false},
                                          {"detach", detach, false},
                                          {"turn", turn, false},
                                          {"quit", quit, false},
                                          {0}};
  lua_newtable(L);
  fo_bind(L, engine, functions);
  lua_setfield(L, -2, "luv");
}

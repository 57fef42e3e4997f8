/* The standalone host. A call outside any task runs the scheduler on its own thread until its root
 * ends. */
#include "host/standalone.h"

#include "base/sys.h"
#include "debug/deadlock.h"
#include "host/coroutines.h"
#include "task/spawn.h"

enum {
  /* Timers are looked at after this many steps at the latest. */
  BATCH = 64,
  /* A pool deadlock is looked for when idle, and this often by a scheduler that never is. */
  BATCHES_PER_CHECK = 256
};

/* While tasks are ready, the loop is polled this often. */
#define POLL_INTERVAL (FO_MILLISECOND / 2)

/* A Ctrl-C that comes just before the poll, or goes to another thread, is noticed by then. */
#define LONGEST_POLL (FO_SECOND / 2)

/* The engine owns it. */
typedef struct fo_standalone {
  fo_ref serve;
  fo_time polled_at;
  unsigned busy_batches;
  /* Of the call that is blocked. Not arguments, since on LuaJIT pushing a pointer can raise. */
  fo_root *root;
  fo_background *background;
  lua_State *hooked; /* where Ctrl-C shows */
  int results;       /* of the root's wait */
  bool interrupted;
} fo_standalone;

static int do_nothing(lua_State *L) {
  (void)L;
  return 0;
}

/* The interpreter's Ctrl-C handler sets a hook that raises at the next call. The error then waits
 * at index 1 while the tasks unwind. */
static void check_interrupt(lua_State *L, fo_standalone *self) {
  lua_State *hooked = self->hooked;
  if (!lua_gethook(hooked) || self->interrupted || !lua_checkstack(hooked, 2))
    return;
  lua_pushcfunction(hooked, do_nothing);
  if (lua_pcall(hooked, 0, 0, 0) == LUA_OK)
    return;
  lua_xmove(hooked, L, 1);
  lua_pushvalue(L, -1);
  lua_replace(L, 1);
  self->interrupted = true;
  fo_task_abort(L, &self->root->task);
}

static void poll_loop(fo_engine *engine) {
  fo_loop_turn(engine, true);
  engine->standalone->polled_at = fo_system_time();
}

/* uv_run would sit through Ctrl-C. */
static void block(fo_engine *engine) {
  fo_time wait = fo_clock_idle(engine, engine->io_waits > 0);
  if (wait > LONGEST_POLL)
    wait = LONGEST_POLL;
  if (fo_loop_due(engine))
    wait = 0;
  bool events = wait ? fo_sys_wait_readable(engine->loop ? uv_backend_fd(engine->loop) : -1, wait)
                     : engine->io_waits || engine->process_signals;
  fo_clock_wake(engine);
  if (events)
    poll_loop(engine);
}

static void idle(lua_State *L, fo_root *root) {
  fo_engine *engine = root->engine;
  fo_loop_check_fork(engine);
  fo_loop_turn(engine, false);
  fo_clock_fire(engine, engine->sequence);
  fo_flush(L, engine);
  if (!engine->ready_tasks)
    fo_deadlock_check_pools(L, engine);
  if (engine->ready_tasks || fo_deadlock_check_root(L, root))
    return;
  block(engine);
  fo_clock_fire(engine, engine->sequence);
}

static bool poll_due(const fo_engine *engine) {
  return (engine->io_waits || engine->process_signals) &&
         fo_system_time() - engine->standalone->polled_at >= POLL_INTERVAL;
}

static void between_batches(lua_State *L, fo_standalone *self, uint64_t horizon) {
  fo_engine *engine = self->root->engine;
  if (self->background)
    self->background(L, engine);
  if (!engine->ready_tasks) {
    idle(L, self->root);
  } else {
    if (poll_due(engine)) {
      fo_loop_check_fork(engine);
      poll_loop(engine);
    }
    fo_clock_fire(engine, horizon);
    if (++self->busy_batches % BATCHES_PER_CHECK == 0)
      fo_deadlock_check_pools(L, engine);
  }
  check_interrupt(L, self);
  fo_flush(L, engine);
}

static void step(lua_State *L, fo_standalone *self, fo_task *task) {
  if (task != &self->root->task) {
    fo_coroutines_step(L, task);
    return;
  }
  self->results = fo_root_collect(L, self->root);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
}

/* Runs protected. A generation is the tasks that are ready at one time: timers that they set fire
 * no sooner than after the next one. */
static int serve(lua_State *L) {
  fo_standalone *self = lua_touserdata(L, lua_upvalueindex(1));
  fo_root *root = self->root;
  lua_settop(L, 1);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  for (;;) {
    uint64_t horizon = root->engine->sequence;
    fo_link *last = root->ready.previous;
    for (int steps = 1; last != &root->ready; steps++) {
      fo_task *task = fo_root_front(root);
      if (&task->queue == last)
        last = &root->ready;
      step(L, self, task);
      if (steps % BATCH == 0 && last != &root->ready)
        between_batches(L, self, horizon);
    }
    if (fo_root_ended(root))
      break;
    between_batches(L, self, horizon);
  }
  if (self->interrupted)
    lua_settop(L, 1);
  if (self->interrupted || self->results == FO_RAISE) {
    self->results = FO_RAISE;
    return 1;
  }
  return self->results;
}

int fo_standalone_serve(lua_State *L, fo_root *root, fo_background *background) {
  fo_engine *engine = root->engine;
  fo_standalone *self = engine->standalone;
  assert(!self->root);
  self->hooked = fo_hooked_thread(L);
  self->root = root;
  self->background = background;
  self->interrupted = false;
  lua_settop(L, 0);
  fo_root_open(root, L);
  fo_ref_push(L, self->serve);
  int status = lua_pcall(L, 0, LUA_MULTRET, 0);
  int results = status == LUA_OK ? self->results : FO_RAISE;
  self->root = NULL;
  engine->current = NULL;
  if (status == LUA_OK)
    fo_root_close(root, NULL);
  else
    fo_root_abandon(root);
  fo_loop_check_fork(engine);
  fo_loop_turn(engine, false);
  /* Closing the root's streams has queued their hooks. */
  if (status == LUA_OK)
    fo_flush(L, engine);
  return results;
}

/* Whether the scheduler would do nothing but resume the task. */
static bool is_next(fo_engine *engine, fo_task *task) {
  return fo_root_front(task->root) == task && fo_list_empty(&engine->immediates) &&
         !fo_deadlock_suspected(engine) && !fo_clock_due(engine) && !poll_due(engine) &&
         !lua_gethook(engine->standalone->hooked);
}

static int park(lua_State *L, fo_task *task) {
  if (task->parent && is_next(task->root->engine, task)) {
    fo_task_resume(task);
    return fo_wait_return(L, task);
  }
  if (task->parent)
    return fo_coroutines_suspend(L, fo_task_engine(task));
  int results = fo_standalone_serve(L, task->root, NULL);
  return results == FO_RAISE ? lua_error(L) : results;
}

static void check_wait(lua_State *L, fo_engine *engine, fo_task *task, const char *call) {
  if (task && task->thread != L)
    fo_misuse(L,
              "%s: cannot wait inside a coroutine of your own within a task; use fanout.spawn. For "
              "a generator, make `ch = fanout.channel()`, spawn a task that calls "
              "`ch:send(value)` for each value and then `ch:close()`, and read them with "
              "`for value in ch:items() do`",
              call);
  if (task ? !lua_isyieldable(L) : engine->standalone->root != NULL)
    fo_misuse(L, "%s: " FO_CANNOT_YIELD, call);
}

static int open_loop(fo_engine *engine) {
  return engine->loop ? 0 : fo_loop_new(&engine->loop);
}

static void close_loop(fo_engine *engine) {
  fo_loop_free(engine->loop);
}

const fo_host fo_standalone_host = {.current = fo_coroutines_current,
                                    .check_wait = check_wait,
                                    .park = park,
                                    .open_loop = open_loop,
                                    .close_loop = close_loop,
                                    .process_signals = true};

/* Returns nothing when no root is open. */
static int detach(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_root *root = engine->standalone->root;
  if (!root || fo_task_decided(&root->task)) {
    fo_check_callable(L, 1, "fanout.detach", "fn");
    return 0;
  }
  fo_detach(L, engine, root);
  return 1;
}

void fo_standalone_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"detach_here", detach, false}, {0}};
  fo_coroutines_open(L, engine);
  fo_bind(L, engine, functions);
  if (!engine->standalone)
    engine->standalone = fo_engine_new_state(L, engine, sizeof *engine->standalone);
  lua_pushlightuserdata(L, engine->standalone);
  lua_pushcclosure(L, serve, 1);
  fo_ref_set(L, engine, &engine->standalone->serve, -1);
  lua_pop(L, 1);
}

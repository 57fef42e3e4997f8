/* The standalone host. A call outside any task runs the scheduler on its own thread until its root
 * ends. Tasks run on coroutines, which this file owns and reuses. */
#include "host/standalone.h"

#include <poll.h>
#include <stdlib.h>

#include "bind/bind.h"
#include "bind/error.h"
#include "debug/deadlock.h"
#include "sched/host.h"
#include "sched/loop.h"
#include "task/spawn.h"

enum {
  MOST_SPARE_THREADS = 1024,
  /* Timers are looked at after this many steps at the latest. */
  BATCH = 64,
  /* A pool deadlock is looked for when idle, and this often by a scheduler that never is. */
  BATCHES_PER_CHECK = 256
};

/* While tasks are ready, the loop is polled this often. */
#define POLL_INTERVAL (FO_MILLISECOND / 2)

/* A Ctrl-C that comes just before the poll, or goes to another thread, is noticed by then. */
#define LONGEST_POLL (FO_SECOND / 2)

typedef struct fo_threads {
  fo_root *root;           /* being served */
  struct service *service; /* not an argument, since on LuaJIT pushing a pointer can raise */
  lua_State *hooked;       /* where Ctrl-C shows */
  fo_ref xpcall, serve;
  fo_time polled_at;
  int spare_count;
  struct {
    lua_State *thread;
    fo_ref ref;
  } spare[MOST_SPARE_THREADS];
} fo_threads;

typedef struct service {
  fo_root *root;
  int results; /* of the root's wait */
  unsigned busy_batches;
  bool interrupted;
} service;

static void take_thread(lua_State *L, fo_engine *engine, fo_task *task) {
  fo_threads *threads = engine->threads;
  if (threads->spare_count) {
    threads->spare_count--;
    task->thread = threads->spare[threads->spare_count].thread;
    task->thread_ref = threads->spare[threads->spare_count].ref;
    return;
  }
  lua_State *thread = lua_newthread(L);
  task->thread_ref = fo_ref_take(L, engine, -1);
  task->thread = thread;
  lua_pop(L, 1);
}

static void give_thread(fo_engine *engine, fo_task *task, bool reusable) {
  fo_threads *threads = engine->threads;
  if (reusable && threads->spare_count < MOST_SPARE_THREADS) {
    threads->spare[threads->spare_count].thread = task->thread;
    threads->spare[threads->spare_count++].ref = task->thread_ref;
    task->thread_ref = 0;
  }
  fo_ref_drop(engine, &task->thread_ref);
  task->thread = NULL;
}

static void yielded(lua_State *L, fo_engine *engine, fo_task *task) {
  if (task->state != FO_TASK_RUNNING)
    return;
  if (fo_task_runaway(task)) {
    give_thread(engine, task, false);
    fo_task_lost(L, task, NULL);
  } else {
    /* The task called coroutine.yield itself, which lets others run, as it does under nginx. */
    fo_wait_release(task);
    fo_wait_complete(task);
  }
}

static void resume(lua_State *L, fo_engine *engine, fo_task *task, int arguments) {
  lua_State *thread = task->thread;
  engine->current = task;
  int status = fo_resume(thread, L, arguments);
  engine->current = NULL;
  if (status == LUA_YIELD) {
    yielded(L, engine, task);
    return;
  }
  /* xpcall catches everything, unless it could not even be called. */
  if (status != LUA_OK)
    lua_pushboolean(L, false);
  int count = status == LUA_OK ? lua_gettop(thread) : 1;
  if (count > 4 && !lua_checkstack(L, count + 4 * LUA_MINSTACK)) {
    give_thread(engine, task, false);
    fo_task_lost(L, task, "fanout: a task returned more values than Lua's stack limit allows");
    return;
  }
  lua_xmove(thread, L, count);
  /* LuaJIT reports a thread's second stack overflow as "error in error handling". */
  give_thread(engine, task, status == LUA_OK && !(task->extras && task->extras->traceback));
  fo_task_returned(L, task, count + (status != LUA_OK));
}

/* Whether raising in the suspended thread would run none of its code. LuaJIT has no <close>, so
 * only a pcall could, and it raises through the C++ unwinder, at ten times the cost of a new
 * thread. */
static bool nothing_to_unwind(lua_State *thread) {
  enum { DEEPEST = 16 };
  lua_Debug frame;
  /* Level 0 is the yield, and the last is our own xpcall. */
  for (int level = 1; FO_LUAJIT && level < DEEPEST && lua_getstack(thread, level, &frame);
       level++) {
    lua_getinfo(thread, "f", &frame);
    bool is_c = lua_iscfunction(thread, -1);
    lua_pop(thread, 1);
    if (is_c)
      return !lua_getstack(thread, level + 1, &frame);
  }
  return false;
}

static void run_task(lua_State *L, fo_engine *engine, fo_task *task) {
  if (task->state == FO_TASK_QUEUED) {
    take_thread(L, engine, task);
    fo_ref_push(L, engine->threads->xpcall);
    int arguments = fo_task_launch(L, task);
    if (arguments > 8 && !lua_checkstack(task->thread, arguments + 1))
      fo_raise_no_memory(L);
    lua_xmove(L, task->thread, arguments + 1);
    resume(L, engine, task, arguments);
    return;
  }
  fo_task_resume(task);
  bool intact = lua_status(task->thread) == LUA_YIELD;
  if (intact && !(fo_task_cancelled(task) && nothing_to_unwind(task->thread))) {
    resume(L, engine, task, 0);
    return;
  }
  give_thread(engine, task, false);
  fo_task_lost(L, task,
               intact ? NULL : "fanout: a task's coroutine was closed or resumed from outside");
}

static int do_nothing(lua_State *L) {
  (void)L;
  return 0;
}

/* The interpreter's Ctrl-C handler sets a hook that raises at the next call. The error then waits
 * at index 1 while the tasks unwind. */
static void check_interrupt(lua_State *L, service *self) {
  lua_State *hooked = self->root->engine->threads->hooked;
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
  engine->threads->polled_at = fo_system_time();
}

static void block(fo_engine *engine) {
  fo_time wait = fo_clock_idle(engine, engine->io_waits > 0);
  if (wait > LONGEST_POLL)
    wait = LONGEST_POLL;
  struct pollfd backend = {.fd = -1, .events = POLLIN};
  if (engine->loop) {
    backend.fd = uv_backend_fd(engine->loop);
    if (!fo_list_empty(&engine->immediates) || fo_loop_changed(engine->loop))
      wait = 0;
  }
  struct timespec time = {.tv_sec = 0, .tv_nsec = wait};
  bool events =
      wait ? ppoll(&backend, 1, &time, NULL) > 0 : engine->io_waits || engine->process_signals;
  fo_clock_wake(engine);
  if (events)
    poll_loop(engine);
}

static void idle(lua_State *L, service *self) {
  fo_root *root = self->root;
  fo_engine *engine = root->engine;
  fo_loop_check_fork(engine);
  fo_loop_turn(engine, false);
  fo_clock_fire(engine, engine->sequence);
  fo_flush(L, engine);
  if (fo_list_empty(&root->ready))
    fo_deadlock_check_pools(L, engine);
  if (!fo_list_empty(&root->ready) || fo_deadlock_check_root(L, root))
    return;
  block(engine);
  fo_clock_fire(engine, engine->sequence);
}

static bool poll_due(const fo_engine *engine) {
  return (engine->io_waits || engine->process_signals) &&
         fo_system_time() - engine->threads->polled_at >= POLL_INTERVAL;
}

static void between_batches(lua_State *L, service *self, uint64_t horizon) {
  fo_engine *engine = self->root->engine;
  if (fo_list_empty(&self->root->ready)) {
    idle(L, self);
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

static void step(lua_State *L, service *self, fo_task *task) {
  if (task == &self->root->task) {
    self->results = fo_root_collect(L, self->root);
    luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  } else if (!fo_task_step_inline(L, task)) {
    run_task(L, self->root->engine, task);
  }
}

/* Runs protected. A generation is the tasks that are ready at one time: timers that they set fire
 * no sooner than after the next one. */
static int serve(lua_State *L) {
  service *self = ((fo_threads *)lua_touserdata(L, lua_upvalueindex(1)))->service;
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
    if (root->task.state == FO_TASK_ENDED)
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

static int serve_root(lua_State *L, fo_root *root) {
  fo_engine *engine = root->engine;
  service self = {.root = root};
  engine->threads->hooked = fo_hooked_thread(L);
  lua_settop(L, 0);
  fo_root_open(root, L);
  engine->threads->root = root;
  engine->threads->service = &self;
  fo_ref_push(L, engine->threads->serve);
  int status = lua_pcall(L, 0, LUA_MULTRET, 0);
  engine->threads->root = NULL;
  engine->current = NULL;
  if (status == LUA_OK)
    fo_root_close(root, NULL);
  else
    fo_root_abandon(root);
  fo_loop_check_fork(engine);
  fo_loop_turn(engine, false);
  return status != LUA_OK || self.results == FO_RAISE ? FO_RAISE : self.results;
}

int fo_standalone_collect(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_task *task = fo_task_current(L, engine);
  if (!task || task->thread != L)
    return luaL_error(L, "fanout: a task's coroutine was resumed from outside");
  return fo_wait_return(L, task);
}

#if FO_LUAJIT

static int suspend(lua_State *L) {
  (void)L;
  return FO_PARK_YIELD;
}

#else

static int continue_task(lua_State *L, int status, lua_KContext context) {
  (void)status;
  (void)context;
  return fo_standalone_collect(L);
}

static int suspend(lua_State *L) {
  lua_settop(L, 0);
  return lua_yieldk(L, 0, 0, continue_task);
}

#endif

/* Whether the scheduler would do nothing but resume the task. */
static bool is_next(fo_engine *engine, fo_task *task) {
  return fo_root_front(task->root) == task && fo_list_empty(&engine->immediates) &&
         !fo_deadlock_suspected(engine) && !fo_clock_due(engine) && !poll_due(engine) &&
         !lua_gethook(engine->threads->hooked);
}

static int park(lua_State *L, fo_task *task) {
  if (task->parent && is_next(fo_task_engine(task), task)) {
    fo_task_resume(task);
    return fo_wait_return(L, task);
  }
  if (task->parent)
    return suspend(L);
  int results = serve_root(L, task->root);
  return results == FO_RAISE ? lua_error(L) : results;
}

static fo_task *current(lua_State *L, fo_engine *engine) {
  (void)L;
  return engine->current;
}

static void check_wait(lua_State *L, fo_engine *engine, fo_task *task, const char *call) {
  if (task && task->thread != L)
    fo_misuse(L, "%s: cannot wait inside a coroutine of your own within a task; use fanout.spawn",
              call);
  if (task ? !lua_isyieldable(L) : engine->threads->root != NULL)
    fo_misuse(L, "%s: " FO_CANNOT_YIELD, call);
}

static int open_loop(fo_engine *engine) {
  return fo_loop_new(&engine->loop);
}

static void close_loop(fo_engine *engine) {
  fo_loop_free(engine->loop);
}

static void close_host(fo_engine *engine) {
  free(engine->threads);
}

const fo_host fo_standalone_host = {.current = current,
                                    .check_wait = check_wait,
                                    .park = park,
                                    .open_loop = open_loop,
                                    .close_loop = close_loop,
                                    .close = close_host,
                                    .process_signals = true};

/* Returns nothing when no root is open. */
static int detach(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_root *root = engine->threads->root;
  if (!root || fo_task_decided(&root->task)) {
    fo_check_callable(L, 1, "fanout.detach", "fn");
    return 0;
  }
  fo_detach(L, engine, root);
  return 1;
}

void fo_standalone_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"collect", fo_standalone_collect, false}, {"detach_here", detach, false}, {0}};
  fo_bind(L, engine, functions);
  if (!engine->threads)
    engine->threads = calloc(1, sizeof *engine->threads);
  if (!engine->threads)
    fo_raise_no_memory(L);
  lua_getglobal(L, "xpcall");
  lua_pushlightuserdata(L, engine->threads);
  lua_pushcclosure(L, serve, 1);
  fo_ref_set(L, engine, &engine->threads->xpcall, -2);
  fo_ref_set(L, engine, &engine->threads->serve, -1);
  lua_pop(L, 2);
}

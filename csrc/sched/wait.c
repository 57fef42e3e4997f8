/* The wait primitive. A task owns its wait from fo_wait_begin until fo_wait_release. */
#include "sched/internal.h"

/* Pushes the error for a cancelled task to raise, and counts it. */
static void push_cancellation(lua_State *L, fo_task *task) {
  fo_engine *engine = task->root->engine;
  if (!fo_task_runaway(task) && ++task->swallowed == FO_MOST_SWALLOWED)
    engine->runaway_tasks++;
  fo_cause_push_error(L, engine, task->cause);
}

fo_task *fo_wait_prepare(lua_State *L, fo_engine *engine, const char *name) {
  if (engine->callback_depth)
    fo_misuse(L, "%s: cannot wait inside a listener, on_progress or the on_error handler", name);
  fo_task *task = fo_task_current(L, engine);
  if (task && fo_task_cancelled(task)) {
    push_cancellation(L, task);
    lua_error(L);
  }
  if (!task || !task->direct)
    engine->host->check_wait(L, engine, task, name);
  else if (!fo_collector_running(L))
    fo_misuse(L, "%s: " FO_CANNOT_YIELD, name);
  if (!task)
    task = &fo_root_spare(L, engine)->task;
  if (task->wait && !fo_wait_recover(task))
    fo_misuse(L, "%s: cannot wait, since this task's last call was interrupted", name);
  task->reraising = false;
  fo_refs_reserve(L, engine, FO_WAIT_REFS);
  return task;
}

bool fo_wait_cancelled(lua_State *L, fo_engine *engine) {
  fo_task *task = fo_task_current(L, engine);
  return task && fo_task_cancelled(task);
}

inline void fo_wait_begin(fo_task *task, const fo_wait_kind *kind, void *subject) {
  assert(!task->wait && (task->state == FO_TASK_RUNNING || task->state == FO_TASK_WOKEN));
  fo_engine *engine = task->root->engine;
  task->wait = kind;
  task->wait_subject = subject;
  if (task->state == FO_TASK_RUNNING) {
    task->state = FO_TASK_WAITING;
    task->wait_since = task->observer ? fo_now(engine) : fo_roughly_now(engine);
    fo_list_append(&task->root->waiting, &task->queue);
    engine->io_waits += kind->io;
  }
  if (kind->io || kind->traced)
    FO_OBSERVE(task, wait_began, task);
  /* Starting the work can cancel the task, by way of a signal. */
  if (fo_task_cancelled(task))
    fo_wait_interrupt(task);
}

int fo_wait_suspend(lua_State *L, fo_task *task) {
  return task->direct ? 0 : task->root->engine->host->park(L, task);
}

int fo_wait_park(lua_State *L, fo_task *task, const fo_wait_kind *kind, void *subject) {
  fo_wait_begin(task, kind, subject);
  return fo_wait_suspend(L, task);
}

void fo_wait_complete(fo_task *task) {
  if (task->state != (task->wait ? FO_TASK_WAITING : FO_TASK_RUNNING))
    return;
  if (task->wait && task->wait->io)
    task->root->engine->clock.answered = true;
  fo_task_enqueue(task, FO_TASK_WOKEN);
}

static void wake(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_wait_complete(FO_CONTAINER(timer, fo_task, sleep));
}

void fo_wait_complete_after(fo_task *task, fo_time duration) {
  fo_engine *engine = task->root->engine;
  fo_timer_start(engine, &task->sleep, fo_after(fo_now(engine), duration), wake);
  if (fo_timer_armed(&task->sleep))
    task->sleep.state = FO_TIMER_SLEEP;
}

bool fo_waiters_wake_first(fo_link *queue) {
  fo_link *link = fo_list_shift(queue);
  if (link)
    fo_wait_complete(FO_CONTAINER(link, fo_waiter, link)->task);
  return link != NULL;
}

void fo_waiters_wake(fo_link *queue) {
  while (fo_waiters_wake_first(queue))
    continue;
}

inline void fo_wait_release(fo_task *task) {
  const fo_wait_kind *kind = task->wait;
  if (!kind)
    return;
  assert(task->state != FO_TASK_WAITING);
  FO_OBSERVE(task, wait_ended, task);
  fo_timer_stop(task->root->engine, &task->sleep);
  /* `wait` stays set meanwhile, so that a completion from inside `release` is ignored. */
  if (kind->release)
    kind->release(task->wait_subject);
  task->wait = NULL;
}

bool fo_wait_recover(fo_task *task) {
  if (task->state == FO_TASK_WAITING)
    fo_wait_interrupt(task);
  if (task->wait && task->state == FO_TASK_WAITING && !task->wait->io)
    return false;
  fo_task_enter(task, FO_TASK_RUNNING);
  fo_wait_release(task);
  return true;
}

void fo_wait_interrupt(fo_task *task) {
  if (task->wait && task->wait->wind_down) {
    task->wait->wind_down(task->wait_subject);
    return;
  }
  fo_wait_complete(task);
  fo_wait_release(task);
}

void fo_wait_fail(lua_State *L, fo_task *task) {
  fo_ref_set(L, fo_task_engine(task), &fo_task_extras(L, task)->wait_error, -1);
  lua_pop(L, 1);
  fo_wait_interrupt(task);
}

static void fail_io(fo_task *top) {
  fo_task *task = top;
  do {
    if (task->wait && (task->wait->io || task->wait->served) && task->state != FO_TASK_RUNNING) {
      task->forked = true;
      fo_wait_complete(task);
      fo_wait_release(task);
    }
  } while ((task = fo_task_next(top, task, true)));
}

void fo_waits_fail_io(fo_engine *engine) {
  FO_EACH(link, &engine->roots) {
    fail_io(&FO_CONTAINER(link, fo_root, link)->task);
  }
}

/* Pushes the results of a wait that was ended by something other than its own work. */
static int collect_interrupted(lua_State *L, fo_task *task) {
  fo_engine *engine = fo_task_engine(task);
  fo_ref none = 0;
  fo_ref *error = task->extras ? &task->extras->wait_error : &none;
  int count = FO_RAISE;
  if (fo_task_cancelled(task)) {
    push_cancellation(L, task);
  } else if (task->forked) {
    fo_error_push_io(L, engine, UV_ECANCELED, "the wait belongs to the process that forked");
    count = fo_return_failure(L);
  } else {
    fo_ref_push(L, *error);
  }
  fo_ref_drop(engine, error);
  task->forked = false;
  return count;
}

int fo_wait_collect(lua_State *L, fo_task *task) {
  bool interrupted =
      fo_task_cancelled(task) || task->forked || (task->extras && task->extras->wait_error);
  int count =
      interrupted ? collect_interrupted(L, task) : task->wait->collect(L, task->wait_subject);
  fo_wait_release(task);
  fo_flush(L, fo_task_engine(task));
  return count;
}

int fo_wait_return(lua_State *L, fo_task *task) {
  int count = fo_wait_collect(L, task);
  return count == FO_RAISE ? lua_error(L) : count;
}

const char *fo_wait_describe(fo_task *task, fo_wait_text *text) {
  if (!task->wait->describe)
    return task->wait->name;
  task->wait->describe(task->wait_subject, text->text, sizeof text->text);
  return text->text;
}

/* The wait primitive. A task owns its wait from fo_wait_begin until fo_wait_release. */
#include "sched/wait.h"

#include "bind/bind.h"
#include "bind/error.h"
#include "debug/trace.h"
#include "sched/host.h"
#include "sched/root.h"

fo_task *fo_wait_prepare(lua_State *L, fo_engine *engine, const char *name) {
  if (engine->callback_depth)
    fo_misuse(L, "%s: cannot wait inside a listener, on_progress or the on_error handler", name);
  fo_task *task = fo_task_current(L, engine);
  if (task && fo_task_cancelled(task)) {
    fo_task_push_cancellation(L, task);
    lua_error(L);
  }
  engine->host->check_wait(L, engine, task, name);
  if (!task)
    task = &fo_root_spare(L, engine)->task;
  if (task->wait && !fo_wait_forsake(task))
    fo_misuse(L, "%s: cannot wait, since this task's last call was interrupted", name);
  task->passing = false;
  fo_refs_reserve(L, engine, FO_WAIT_REFS);
  return task;
}

bool fo_wait_cancelled(lua_State *L, fo_engine *engine) {
  fo_task *task = fo_task_current(L, engine);
  return task && fo_task_cancelled(task);
}

void fo_wait_begin(fo_task *task, const fo_wait_kind *kind, void *subject) {
  fo_engine *engine = fo_task_engine(task);
  task->wait = kind;
  task->wait_subject = subject;
  if (task->state != FO_TASK_WOKEN) {
    task->state = FO_TASK_WAITING;
    if (!fo_timer_armed(&task->timer)) {
      task->wait_since = fo_span_of(task) ? fo_now(engine) : fo_roughly_now(engine);
      task->timer.node.order = ++engine->sequence;
    }
    engine->io_waits += kind->io;
  }
  if ((kind->io || kind->traced) && fo_span_of(task))
    fo_span_wait(task);
  /* Starting the work can cancel the task, by way of a signal. */
  if (fo_task_cancelled(task))
    fo_wait_interrupt(task);
}

int fo_wait_park(lua_State *L, fo_task *task, const fo_wait_kind *kind, void *subject) {
  fo_wait_begin(task, kind, subject);
  return fo_task_engine(task)->host->park(L, task);
}

void fo_wait_complete(fo_task *task) {
  if (task->state != (task->wait ? FO_TASK_WAITING : FO_TASK_RUNNING))
    return;
  if (task->wait)
    fo_task_engine(task)->io_waits -= task->wait->io;
  task->state = FO_TASK_WOKEN;
  fo_task_enqueue(task);
}

void fo_wait_release(fo_task *task) {
  const fo_wait_kind *kind = task->wait;
  if (!kind)
    return;
  if (fo_span_of(task))
    fo_span_wait_end(task);
  if (fo_timer_armed(&task->timer))
    fo_timer_stop(fo_task_engine(task), &task->timer);
  /* `wait` stays set meanwhile, so that a completion from inside `release` is ignored. */
  if (kind->release)
    kind->release(task->wait_subject);
  task->wait = NULL;
}

bool fo_wait_forsake(fo_task *task) {
  if (task->state == FO_TASK_WAITING)
    fo_wait_interrupt(task);
  if (task->wait && task->state == FO_TASK_WAITING && !task->wait->io)
    return false;
  fo_wait_complete(task);
  fo_task_resume(task);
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
    fo_task_push_cancellation(L, task);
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

/* fanout.signal.current: a signal that aborts when its task is cancelled. The task anchors it. */
#include "signal/state.h"

typedef struct task_signal {
  fo_hook hook;
  fo_signal *signal;
  fo_ref ref;
} task_signal;

static void cancelled(fo_hook *hook) {
  fo_signal_fire(((task_signal *)hook)->signal);
}

/* The reason comes from the task's cause, so it is made while that still exists. */
static void decided(lua_State *L, fo_hook *hook) {
  task_signal *self = (task_signal *)hook;
  if (self->signal->aborted) {
    fo_ref_push(L, self->ref);
    fo_signal_push_reason(L, -1);
    lua_pop(L, 2);
  }
}

static void release(fo_hook *hook) {
  task_signal *self = (task_signal *)hook;
  fo_engine *engine = self->signal->engine;
  self->signal->task = NULL;
  fo_ref_drop(engine, &self->ref);
  fo_free(engine, self, sizeof *self);
}

int fo_current_signal(lua_State *L) {
  static const fo_hook_kind kind = {.cancelled = cancelled, .decided = decided, .release = release};
  fo_engine *engine = fo_engine_of(L);
  fo_task *task = fo_task_check_current(L, engine, "fanout.signal.current");
  fo_signal *signal = fo_hook_find(task, &kind) ? NULL : fo_signal_new(L, engine, 0, 0);
  fo_refs_reserve(L, engine, 1);
  /* A finalizer may have asked for it meanwhile. */
  task_signal *self = fo_hook_find(task, &kind);
  if (signal && !self) {
    if (!(self = fo_hook_add(task, &kind, sizeof *self)))
      fo_raise_no_memory(L);
    self->ref = fo_ref_take(L, engine, -1);
    self->signal = signal;
    signal->task = task;
    signal->aborted = fo_task_cancelled(task);
  }
  fo_ref_push(L, self ? self->ref : 0);
  return 1;
}

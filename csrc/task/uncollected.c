/* Failures that nobody has waited for. Their keeper's hook owns them. */
#include "task/uncollected.h"

/* How long a detached task's failure waits to be collected, since a root may never end. */
#define GRACE (5 * FO_SECOND)

typedef struct keeper_hook {
  fo_hook hook;
  fo_link failures;
} keeper_hook;

typedef struct fo_uncollected {
  fo_link link;
  fo_task *keeper;
  fo_future *handle;
  fo_ref anchor;
  bool inherited;
  fo_result result;
  fo_timer grace;
} fo_uncollected;

static void discard(fo_uncollected *self) {
  fo_engine *engine = fo_task_engine(self->keeper);
  /* A detached task's failure is reported even if its keeper's request has died. */
  if (self->result.failure && !self->inherited) {
    fo_failure_report(engine, self->result.failure);
    self->result.failure = NULL;
  }
  fo_result_clear(self->keeper->root, &self->result);
  fo_list_remove(&self->link);
  fo_timer_stop(engine, &self->grace);
  self->handle->uncollected = NULL;
  fo_ref_drop(engine, &self->anchor);
  fo_free(engine, self, sizeof *self);
}

static void grace_over(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  discard(FO_CONTAINER(timer, fo_uncollected, grace));
}

static void decided(lua_State *L, fo_hook *hook) {
  (void)L;
  fo_task *keeper = hook->task;
  for (fo_link *link; (link = fo_list_shift(&((keeper_hook *)hook)->failures));) {
    fo_uncollected *self = FO_CONTAINER(link, fo_uncollected, link);
    if (self->inherited && keeper->result.outcome == FO_SUCCEEDED)
      fo_result_move(keeper->root, &keeper->result, &self->result);
    discard(self);
  }
}

static void release(fo_hook *hook) {
  for (fo_link *link; (link = fo_list_shift(&((keeper_hook *)hook)->failures));)
    discard(FO_CONTAINER(link, fo_uncollected, link));
  fo_free(fo_task_engine(hook->task), hook, sizeof(keeper_hook));
}

void fo_uncollected_add(lua_State *L, fo_task *keeper, fo_task *task, fo_future *handle,
                        fo_ref *anchor, bool inherited) {
  static const fo_hook_kind kind = {.decided = decided, .release = release};
  fo_engine *engine = fo_task_engine(keeper);
  keeper_hook *hook = fo_hook_find(keeper, &kind);
  if (!hook && (hook = fo_hook_add(keeper, &kind, sizeof *hook)))
    fo_list_init(&hook->failures);
  fo_uncollected *self = hook ? fo_alloc(engine, sizeof *self) : NULL;
  if (!self)
    fo_raise_no_memory(L);
  *self = (fo_uncollected){
      .keeper = keeper, .handle = handle, .anchor = *anchor, .inherited = inherited};
  *anchor = 0;
  fo_result_move(task->root, &self->result, &task->result);
  fo_list_append(&hook->failures, &self->link);
  handle->uncollected = self;
  if (!inherited)
    fo_timer_start_background(engine, &self->grace, fo_after(fo_now(engine), GRACE), grace_over);
}

bool fo_uncollected_by(const fo_future *handle, const fo_task *parent) {
  const fo_uncollected *self = handle->uncollected;
  return self && self->inherited && self->keeper == parent;
}

void fo_uncollected_take(fo_future *handle) {
  fo_uncollected *self = handle->uncollected;
  fo_failure_free(fo_task_engine(self->keeper), self->result.failure);
  self->result.failure = NULL;
  discard(self);
}

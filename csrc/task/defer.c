/* Deferred functions. A task's hook owns its stack of them. Once the task's outcome is fixed, each
 * runs as its child, and stays on top of the stack while it does. */
#include "sched/task.h"
#include "task/features.h"

#define DEFAULT_TIMEOUT (5 * FO_SECOND)

typedef struct deferred {
  struct deferred *next;
  fo_time timeout;
  fo_ref function;
} deferred;

typedef struct defer_hook {
  fo_hook hook;
  deferred *top;
} defer_hook;

typedef struct deferred_task {
  fo_task task;
  defer_hook *stack;
  fo_timer deadline;
  fo_cause overrun;
} deferred_task;

static void pop(fo_engine *engine, defer_hook *stack) {
  deferred *top = stack->top;
  stack->top = top->next;
  fo_ref_drop(engine, &top->function);
  fo_free(engine, top, sizeof *top);
}

static void push_overrun(lua_State *L, fo_cause *cause) {
  deferred_task *self = FO_CONTAINER(cause, deferred_task, overrun);
  fo_error_push_timeout(L, fo_task_engine(&self->task), self->stack->top->timeout,
                        "a deferred function");
}

static void overrun(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  deferred_task *self = FO_CONTAINER(timer, deferred_task, deadline);
  fo_task_cancel(&self->task, &self->overrun);
}

static void push_function(lua_State *L, fo_task *task) {
  fo_ref_push(L, ((deferred_task *)task)->stack->top->function);
}

static int push_arguments(lua_State *L, fo_task *task) {
  deferred_task *self = (deferred_task *)task;
  fo_task *owner = task->parent;
  fo_engine *engine = fo_task_engine(task);
  lua_pushboolean(L, owner->result.outcome == FO_SUCCEEDED);
  if (owner->result.outcome == FO_SUCCEEDED)
    lua_pushnil(L);
  else if (owner->result.outcome == FO_CANCELLED)
    fo_cause_push_error(L, engine, owner->cause);
  else
    fo_result_push_error(L, &owner->result);
  fo_timer_start(engine, &self->deadline, fo_after(fo_now(engine), self->stack->top->timeout),
                 overrun);
  return 2;
}

static void free_task(fo_task *task) {
  deferred_task *self = (deferred_task *)task;
  fo_engine *engine = fo_task_engine(task);
  fo_timer_stop(engine, &self->deadline);
  fo_task_clear(task);
  fo_ref_drop(engine, &self->overrun.error);
  pop(engine, self->stack);
  fo_free(engine, self, sizeof *self);
}

/* Cleanup that fails or is cut off fails a task that had succeeded, and is otherwise reported. */
static void ended(lua_State *L, fo_task *task) {
  deferred_task *self = (deferred_task *)task;
  fo_result *outcome = &task->parent->result;
  if (task->result.outcome == FO_RAISED && outcome->outcome == FO_SUCCEEDED)
    fo_result_move(task->root, outcome, &task->result);
  if (task->cause == &self->overrun) {
    push_overrun(L, task->cause);
    if (outcome->outcome == FO_SUCCEEDED)
      fo_result_fail(L, task->root, outcome);
    else
      fo_report(L, task);
  }
  fo_task_retire(task);
  free_task(task);
}

static const char *origin(lua_State *L, fo_task *task, fo_site *site) {
  push_function(L, task);
  if (!fo_site_of_function(L, fo_task_engine(task), 0, site))
    fo_site_of_task(L, task->parent, site);
  return "fanout.defer";
}

static fo_time deadline(fo_task *task) {
  const fo_timer *timer = &((deferred_task *)task)->deadline;
  return fo_timer_armed(timer) ? timer->node.key : FO_NEVER;
}

static bool start_next(lua_State *L, fo_hook *hook) {
  static const fo_role role = {.push_function = push_function,
                               .push_arguments = push_arguments,
                               .ended = ended,
                               .dropped = free_task,
                               .origin = origin,
                               .deadline = deadline};
  defer_hook *stack = (defer_hook *)hook;
  if (!stack->top)
    return false;
  deferred_task *self = fo_alloc(fo_task_engine(hook->task), sizeof *self);
  if (!self)
    fo_raise_no_memory(L);
  self->stack = stack;
  self->deadline = (fo_timer){0};
  self->overrun = (fo_cause){.push_reason = push_overrun, .is_deadline = true};
  fo_task_start(&self->task, hook->task, &role);
  return true;
}

static void release(fo_hook *hook) {
  defer_hook *stack = (defer_hook *)hook;
  fo_engine *engine = fo_task_engine(hook->task);
  while (stack->top)
    pop(engine, stack);
  fo_free(engine, stack, sizeof *stack);
}

static fo_time check_timeout(lua_State *L, const char *call) {
  static const char *const names[] = {"timeout"};
  /* `defer(f())` hands on whatever else `f` returned. */
  int index = lua_istable(L, 2) || lua_isnumber(L, 2) ? fo_check_options(L, 2, names, 1, call) : 0;
  return index && !lua_isnil(L, index) ? fo_check_duration(L, index, call, "timeout")
                                       : DEFAULT_TIMEOUT;
}

static int defer(lua_State *L) {
  static const fo_hook_kind kind = {.clean_up = start_next, .release = release};
  const char *call = "fanout.defer";
  fo_engine *engine = fo_engine_of(L);
  fo_check_callable(L, 1, call, "fn");
  fo_time timeout = check_timeout(L, call);
  fo_task *task = fo_task_check_current(L, engine, call);
  fo_refs_reserve(L, engine, 1);
  defer_hook *stack = fo_hook_find(task, &kind);
  if (!stack)
    stack = fo_hook_add(task, &kind, sizeof *stack);
  deferred *top = stack ? fo_alloc(engine, sizeof *top) : NULL;
  if (!top)
    return fo_raise_no_memory(L);
  *top = (deferred){.next = stack->top, .timeout = timeout, .function = fo_ref_take(L, engine, 1)};
  stack->top = top;
  return 0;
}

void fo_defer_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"defer", defer, false}, {0}};
  fo_bind(L, engine, functions);
}

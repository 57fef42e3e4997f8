/* Spawned and detached tasks. Such a task anchors its handle, and is freed when it ends. */
#include "task/spawn.h"

#include "sched/host.h"
#include "task/context.h"
#include "task/uncollected.h"

typedef struct spawned {
  fo_task task;
  fo_future *handle;
  fo_ref handle_ref, function;
  fo_values arguments;
  fo_ref caller; /* the function that started it */
  int line;      /* of that call, or 0 */
} spawned;

typedef struct detached {
  spawned spawned;
  fo_resource starter; /* in the root that started it, while that is open */
  fo_root *starter_root;
} detached;

static const fo_role spawned_role, detached_role;

static void push_function(lua_State *L, fo_task *task) {
  fo_ref_push(L, ((spawned *)task)->function);
}

static int push_arguments(lua_State *L, fo_task *task) {
  spawned *self = (spawned *)task;
  int count = fo_values_push(L, &self->arguments);
  fo_values_drop(fo_task_engine(task), &self->arguments);
  return count;
}

static void free_task(fo_task *task) {
  spawned *self = (spawned *)task;
  fo_engine *engine = fo_task_engine(task);
  bool is_detached = task->role == &detached_role;
  self->handle->task = NULL;
  fo_future_settle(self->handle, FO_CANCELLED);
  fo_task_clear(task);
  fo_values_drop(engine, &self->arguments);
  FO_REFS_DROP(engine, &self->handle_ref, &self->function, &self->caller);
  if (is_detached) {
    fo_resource_disown(&((detached *)self)->starter);
    fo_ref_drop(engine, &task->context);
  }
  fo_free(engine, self, is_detached ? sizeof(detached) : sizeof(spawned));
}

static void store_result(lua_State *L, spawned *self) {
  const fo_result *result = &self->task.result;
  if (result->outcome == FO_CANCELLED)
    return;
  fo_ref_push(L, self->handle_ref);
  int handle = lua_gettop(L);
  if (result->failure) {
    fo_ref_push(L, result->failure->error);
    fo_ref_push(L, result->failure->traceback);
  }
  fo_future_store(L, handle, result->failure ? 2 : fo_values_push(L, &result->values));
  lua_pop(L, 1);
}

/* Who gets an ended task's streams, or keeps its failure until that is collected. A detached task's
 * own root may be about to close, so they go to the root of a waiter, or else to the one that
 * started it. */
static fo_task *keeper_of(spawned *self) {
  fo_root *root = self->task.root;
  if (self->task.role == &spawned_role)
    return self->task.parent;
  if (!fo_list_empty(&self->handle->waiters))
    root = FO_CONTAINER(self->handle->waiters.next, fo_waiter, link)->task->root;
  else if (fo_list_linked(&((detached *)self)->starter.link))
    root = ((detached *)self)->starter_root;
  return &(fo_task_decided(&root->task) ? self->task.root : root)->task;
}

static void ended(lua_State *L, fo_task *task) {
  spawned *self = (spawned *)task;
  fo_outcome outcome = task->result.outcome;
  bool is_child = task->role == &spawned_role;
  store_result(L, self);
  if (!is_child && outcome == FO_RETURNED_FAILURE) {
    fo_result_push_error(L, &task->result);
    task->result.failure = fo_failure_of_task(L, task);
  }
  fo_task *keeper = keeper_of(self);
  bool unheard = outcome == FO_RAISED && fo_list_empty(&self->handle->waiters);
  if (unheard && is_child && !keeper->cause)
    fo_task_fail(L, keeper, &task->result);
  else if (!unheard && fo_result_failed(&task->result))
    fo_uncollected_add(L, keeper, task, self->handle, &self->handle_ref, is_child);
  fo_future_settle(self->handle, outcome);
  fo_list_splice(&keeper->resources, &task->resources);
  fo_task_retire(task);
  free_task(task);
}

static bool site(lua_State *L, fo_task *task, fo_site *where) {
  spawned *self = (spawned *)task;
  if (!self->line)
    return false;
  fo_ref_push(L, self->caller);
  return fo_site_of_function(L, fo_task_engine(task), self->line, where);
}

static const char *origin(lua_State *L, fo_task *task, fo_site *where) {
  if (!site(L, task, where))
    fo_site_of_task(L, task, where);
  return task->role == &spawned_role ? "fanout.spawn" : "fanout.detach";
}

/* A combinator of its parent's that watches it cancels it too. */
static fo_time deadline(fo_task *task) {
  fo_time nearest = FO_NEVER;
  FO_EACH(link, &((spawned *)task)->handle->waiters) {
    fo_task *waiter = FO_CONTAINER(link, fo_waiter, link)->task;
    if (task->role == &spawned_role && waiter->role->woken && waiter->parent == task->parent)
      nearest = fo_earlier(nearest, waiter->role->deadline(waiter));
  }
  return nearest;
}

#define HANDLED_ROLE                                                                               \
  {                                                                                                \
    .push_function = push_function, .push_arguments = push_arguments, .ended = ended,              \
    .dropped = free_task, .origin = origin, .site = site, .deadline = deadline                     \
  }

static const fo_role spawned_role = HANDLED_ROLE, detached_role = HANDLED_ROLE;

fo_task *fo_spawn_child(const fo_future *handle, const fo_task *parent) {
  fo_task *task = handle->task;
  return task && task->role == &spawned_role && task->parent == parent ? task : NULL;
}

/* From the function and its arguments, which it replaces with the handle. `level` is the caller's.
 * Without a `parent` the task goes under the spare root. */
static spawned *start(lua_State *L, fo_engine *engine, fo_task *parent, const fo_role *role,
                      int level) {
  int count = fo_values_prepare(L, 2);
  fo_future *handle = fo_future_new(L, &fo_task_class);
  lua_Debug frame;
  frame.currentline = 0;
  if (!lua_getstack(L, level, &frame) || !lua_getinfo(L, "fl", &frame))
    lua_pushnil(L);
  fo_refs_reserve(L, engine, FO_WAIT_REFS);
  if (!parent)
    parent = &fo_root_spare(L, engine)->task;
  spawned *self = fo_alloc(engine, role == &detached_role ? sizeof(detached) : sizeof(spawned));
  if (!self)
    fo_raise_no_memory(L);
  self->handle = handle;
  self->handle_ref = fo_ref_take(L, engine, -2);
  self->function = fo_ref_take(L, engine, 1);
  self->arguments = (fo_values){0};
  fo_values_take(L, engine, &self->arguments, 2, count);
  self->caller = fo_ref_take(L, engine, -1);
  self->line = frame.currentline > 0 ? frame.currentline : 0;
  handle->task = &self->task;
  fo_task_start(&self->task, parent, role);
  lua_pop(L, 1);
  return self;
}

static int spawn(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_check_callable(L, 1, "fanout.spawn", "fn");
  start(L, engine, fo_task_check_current(L, engine, "fanout.spawn"), &spawned_role, 1);
  return 1;
}

fo_root *fo_detach(lua_State *L, fo_engine *engine, fo_root *root) {
  fo_check_callable(L, 1, "fanout.detach", "fn");
  fo_task *starter = fo_task_current(L, engine);
  detached *self = (detached *)start(L, engine, root ? &root->task : NULL, &detached_role, 2);
  fo_task *task = &self->spawned.task;
  fo_resource_init(&self->starter, NULL);
  if (starter && starter->root != task->root) {
    self->starter_root = starter->root;
    fo_list_append(&starter->root->dependents, &self->starter.link);
  }
  task->context = fo_ref_copy(L, engine, fo_context_current(L, engine));
  if (!root) {
    fo_root_open(task->root, NULL);
    fo_root_detach(task->root);
  }
  return task->root;
}

static int wait_for_task(lua_State *L) {
  return fo_future_wait(L, &fo_task_class, "task:wait");
}

static bool can_abort(const fo_future *handle) {
  return handle->task && !handle->task->cause && !fo_task_decided(handle->task);
}

static int abort_task(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_future *handle = fo_check_object(L, 1, &fo_task_class, "task:abort", "self");
  lua_settop(L, 2);
  if (can_abort(handle)) {
    lua_pushvalue(L, 2);
    fo_future_store(L, 1, 1);
    fo_task_abort(L, handle->task);
    fo_flush(L, engine);
  }
  return 0;
}

static int is_done(lua_State *L) {
  fo_future *handle = fo_check_object(L, 1, &fo_task_class, "task:done", "self");
  lua_pushboolean(L, handle->outcome != FO_UNDECIDED);
  return 1;
}

const fo_class fo_task_class = {.name = "fanout.task",
                                .methods = (const fo_function[]){{"wait", wait_for_task, true},
                                                                 {"abort", abort_task, false},
                                                                 {"done", is_done, false},
                                                                 {0}}};

void fo_spawn_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"spawn", spawn, false}, {0}};
  fo_class_define(L, engine, &fo_task_class);
  fo_bind(L, engine, functions);
}

/* Spawned and detached tasks. Such a task anchors its handle, and is freed when it ends, or if it
 * failed, when someone collects the failure or its parent ends. `item` and `index` hold the
 * function and the line that started it. */
#include "task/spawn.h"

#include "bind/error.h"
#include "sched/root.h"

/* How long a detached task's failure waits to be collected, since a root may never end. */
#define GRACE (5 * FO_SECOND)

static const fo_role spawned_role, detached_role;

static void let_go(fo_task *task) {
  fo_future *handle = task->starter;
  handle->task = NULL;
  fo_future_settle(handle, FO_CANCELLED);
}

static void discard(fo_task *task) {
  fo_list_remove(&task->sibling);
  fo_timer_stop(fo_task_engine(task), &task->timer);
  let_go(task);
  fo_task_free(task);
}

void fo_spawn_collected(fo_task *task) {
  fo_failure_free(fo_task_engine(task), task->result.failure);
  task->result.failure = NULL;
  discard(task);
}

static void store_result(lua_State *L, fo_task *task) {
  const fo_result *result = &task->result;
  if (result->outcome == FO_CANCELLED)
    return;
  fo_ref_push(L, task->anchor);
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
static fo_task *keeper_of(fo_task *task) {
  fo_future *handle = task->starter;
  fo_root *root = task->root;
  if (task->role == &spawned_role)
    return task->parent;
  if (!fo_list_empty(&handle->waiters))
    root = FO_CONTAINER(handle->waiters.next, fo_waiter, link)->task->root;
  else if (task->extras && fo_list_linked(&task->extras->starter.link))
    root = task->extras->starter_root;
  return &(root->task.state < FO_TASK_DEFERRING ? root : task->root)->task;
}

static void keep(fo_task *task, fo_task *keeper) {
  task->parent = keeper;
  task->root = keeper->root;
  fo_list_append(&keeper->extras->uncollected, &task->sibling);
}

static void unclaimed(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  discard(FO_CONTAINER(timer, fo_task, timer));
}

static void ended(lua_State *L, fo_task *task) {
  fo_engine *engine = fo_task_engine(task);
  fo_future *handle = task->starter;
  fo_outcome outcome = task->result.outcome;
  bool detached = task->role == &detached_role;
  store_result(L, task);
  if (detached && outcome == FO_RETURNED_FAILURE) {
    fo_result_push_error(L, &task->result);
    task->result.failure = fo_failure_of_task(L, task);
  }
  bool unheard = outcome == FO_RAISED && fo_list_empty(&handle->waiters);
  bool kept = fo_result_failed(&task->result) && !unheard;
  fo_task *keeper = keeper_of(task);
  if (kept)
    fo_task_extras(L, keeper);
  if (unheard && !detached && !keeper->cause)
    fo_task_fail(L, keeper, &task->result);

  fo_future_settle(handle, outcome);
  fo_list_splice(&keeper->resources, &task->resources);
  fo_task_retire(task);
  if (!kept) {
    discard(task);
    return;
  }
  keep(task, keeper);
  if (detached)
    fo_timer_start_background(engine, &task->timer, fo_after(fo_now(engine), GRACE), unclaimed);
}

void fo_spawn_drop_failures(fo_task *parent) {
  for (fo_link *link; (link = fo_list_shift(&parent->extras->uncollected));) {
    fo_task *child = FO_CONTAINER(link, fo_task, sibling);
    /* A detached task's failure was never the dead request's. */
    if (child->role == &detached_role) {
      fo_list_append(&fo_task_engine(child)->reports, &child->result.failure->link);
      child->result.failure = NULL;
    }
    discard(child);
  }
}

void fo_spawn_claim_failures(fo_task *parent) {
  for (fo_link *link; (link = fo_list_shift(&parent->extras->uncollected));) {
    fo_task *child = FO_CONTAINER(link, fo_task, sibling);
    if (child->role == &spawned_role && parent->result.outcome == FO_SUCCEEDED)
      fo_result_move(parent->root, &parent->result, &child->result);
    discard(child);
  }
}

bool fo_spawn_site(lua_State *L, fo_task *task, fo_site *site) {
  if ((task->role != &spawned_role && task->role != &detached_role) || !task->index)
    return false;
  fo_ref_push(L, task->item);
  return fo_site_of_function(L, fo_task_engine(task), (int)task->index, site);
}

static const char *origin(lua_State *L, fo_task *task, fo_site *site) {
  if (!fo_spawn_site(L, task, site))
    fo_site_of_task(L, task, site);
  return task->role == &spawned_role ? "fanout.spawn" : "fanout.detach";
}

#define HANDLED_ROLE                                                                               \
  {                                                                                                \
    .push_function = fo_task_push_function, .push_arguments = fo_task_push_arguments,              \
    .ended = ended, .dropped = let_go, .origin = origin                                            \
  }

static const fo_role spawned_role = HANDLED_ROLE, detached_role = HANDLED_ROLE;

fo_task *fo_spawn_child(const fo_future *handle, const fo_task *parent) {
  fo_task *task = handle->task;
  return task && task->role == &spawned_role && task->parent == parent ? task : NULL;
}

typedef struct call_parts {
  int count, line;
} call_parts;

/* Does all that can raise: prepares the arguments, then pushes the handle and the caller. */
static call_parts push_parts(lua_State *L, fo_engine *engine, int level) {
  int count = fo_values_prepare(L, 2);
  fo_future_new(L, &fo_task_class);
  lua_Debug frame;
  frame.currentline = 0;
  if (!lua_getstack(L, level, &frame) || !lua_getinfo(L, "fl", &frame))
    lua_pushnil(L);
  fo_refs_reserve(L, engine, FO_WAIT_REFS);
  return (call_parts){count, frame.currentline > 0 ? frame.currentline : 0};
}

static fo_task *start(lua_State *L, fo_task *parent, const fo_role *role, call_parts parts) {
  fo_engine *engine = fo_task_engine(parent);
  fo_future *handle = lua_touserdata(L, -2);
  fo_task *task = fo_task_new(parent, role, handle);
  if (!task)
    fo_raise_no_memory(L);
  handle->task = task;
  task->anchor = fo_ref_take(L, engine, -2);
  task->function = fo_ref_take(L, engine, 1);
  task->item = fo_ref_take(L, engine, -1);
  task->index = parts.line;
  fo_values_take(L, engine, &task->result.values, 2, parts.count);
  lua_pop(L, 1);
  return task;
}

static int spawn(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_check_callable(L, 1, "fanout.spawn", "fn");
  fo_task *parent = fo_task_check_current(L, engine, "fanout.spawn");
  start(L, parent, &spawned_role, push_parts(L, engine, 1));
  return 1;
}

fo_root *fo_detach(lua_State *L, fo_engine *engine, fo_root *root) {
  fo_check_callable(L, 1, "fanout.detach", "fn");
  call_parts parts = push_parts(L, engine, 2);
  if (!root)
    root = fo_root_spare(L, engine);
  fo_task *task = start(L, &root->task, &detached_role, parts);
  /* A group finds its entries at the end of its owner's children. */
  fo_list_remove(&task->sibling);
  fo_list_prepend(&root->task.children, &task->sibling);
  fo_task *starter = fo_task_current(L, engine);
  if (starter && starter->root != root && fo_task_try_extras(task)) {
    task->extras->starter_root = starter->root;
    fo_list_append(&starter->root->dependents, &task->extras->starter.link);
  }
  return root;
}

static int wait_for_task(lua_State *L) {
  return fo_future_wait(L, fo_check_object(L, 1, &fo_task_class, "task:wait", "self"), "task:wait");
}

static bool can_abort(const fo_future *handle) {
  return handle->task && !handle->task->cause && handle->task->state < FO_TASK_DEFERRING;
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

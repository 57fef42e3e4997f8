/* Roots. The host that opens one closes or abandons it; the engine owns the spare. */
#include <stdlib.h>

#include "sched/internal.h"

static void root_ended(lua_State *L, fo_task *task) {
  (void)L;
  if (task->root->host_state)
    fo_task_engine(task)->host->ready(task->root);
}

static const fo_role root_role = {.ended = root_ended};

static void reset(fo_root *root, fo_engine *engine) {
  fo_task_init(&root->task, root, &root_role);
  root->engine = engine;
  fo_list_init(&root->link);
  fo_list_init(&root->ready);
  fo_list_init(&root->waiting);
  fo_list_init(&root->dependents);
  root->host_state = NULL;
  root->closes_resources = root->virtual_time = root->dead = false;
}

fo_root *fo_root_spare(lua_State *L, fo_engine *engine) {
  if (!engine->spare_root) {
    fo_root *root = malloc(sizeof *root);
    if (!root)
      fo_raise_no_memory(L);
    reset(root, engine);
    engine->spare_root = root;
  }
  return engine->spare_root;
}

void fo_root_open(fo_root *root, lua_State *caller) {
  root->engine->spare_root = NULL;
  root->task.thread = caller;
  fo_list_append(&root->engine->roots, &root->link);
}

void fo_root_detach(fo_root *root) {
  fo_task_enter(&root->task, FO_TASK_JOINING);
  root->task.result.outcome = FO_SUCCEEDED;
}

void fo_root_disown(fo_root *root) {
  root->closes_resources = true;
  fo_resources_close(&root->dependents);
}

int fo_root_collect(lua_State *L, fo_root *root) {
  fo_task *task = &root->task;
  fo_task_resume(task);
  int count = fo_wait_collect(L, task);
  fo_root_detach(root);
  bool failed = count == FO_RAISE || fo_is_failure(L, lua_gettop(L) - count + 1, count);
  if (failed && !fo_list_empty(&task->children)) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    lua_pushvalue(L, count == FO_RAISE ? -1 : 1 - count);
    fo_task_abort(L, task);
  }
  fo_task_advance(L, task);
  return count;
}

static void hand_over(fo_link *resources, fo_link *owner) {
  if (owner)
    fo_list_splice(owner, resources);
  while (fo_list_shift(resources))
    continue;
}

void fo_root_close(fo_root *root, fo_link *owner) {
  fo_engine *engine = root->engine;
  if (root->closes_resources)
    fo_resources_close(&root->task.resources);
  hand_over(&root->task.resources, owner);
  fo_task_clear(&root->task);
  if (root->dead)
    fo_resources_close(&root->dependents);
  hand_over(&root->dependents, NULL);
  if (root->virtual_time)
    fo_clock_leave_virtual(engine);
  if (root->host_state)
    engine->host->close_root(root);
  fo_list_remove(&root->link);
  engine->runs += fo_list_empty(&engine->roots);
  if (engine->spare_root || engine->binding.closed) {
    free(root);
  } else {
    reset(root, engine);
    engine->spare_root = root;
  }
}

static void drop(fo_task *task) {
  fo_engine *engine = fo_task_engine(task);
  fo_task_enter(task, FO_TASK_ENDED);
  fo_wait_release(task);
  fo_ref_drop(engine, &task->thread_ref);
  if (engine->current == task)
    engine->current = NULL;
}

void fo_root_abandon(fo_root *root) {
  static fo_cause no_reason; /* never written: no task of a dead root asks for its error */
  fo_task *top = &root->task;
  root->dead = root->closes_resources = true;
  /* Stop every group first, so that a slot freed below is not given to this tree. */
  for (fo_task *task = top; task; task = fo_task_next(top, task, true)) {
    if (task->shields)
      fo_task_drop_shields(task);
    fo_task_cancel(task, &no_reason);
    if (task->state == FO_TASK_WAITING)
      fo_wait_interrupt(task);
  }
  for (fo_task *task = top;;) {
    while (!fo_list_empty(&task->children))
      task = FO_CONTAINER(task->children.previous, fo_task, sibling);
    drop(task);
    if (task == top)
      break;
    fo_task *parent = task->parent;
    fo_task_retire(task);
    task->role->dropped(task);
    task = parent;
  }
  fo_root_close(root, NULL);
}

void fo_roots_abandon(fo_engine *engine) {
  for (fo_link *link; (link = fo_list_shift(&engine->roots));)
    fo_root_abandon(FO_CONTAINER(link, fo_root, link));
  fo_root *spare = engine->spare_root;
  engine->spare_root = NULL;
  if (spare)
    fo_root_abandon(spare);
}

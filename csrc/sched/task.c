/* A task's place in the tree, its hooks and its result. Its role owns its memory. */
#include <stdlib.h>
#include <string.h>

#include "sched/internal.h"

void fo_task_init(fo_task *task, fo_root *root, const fo_role *role) {
  memset(task, 0, sizeof *task);
  fo_list_init(&task->queue);
  fo_list_init(&task->sibling);
  fo_list_init(&task->children);
  fo_list_init(&task->resources);
  task->root = root;
  task->role = role;
  task->state = FO_TASK_RUNNING;
}

fo_engine *fo_task_engine(const fo_task *task) {
  return task->root->engine;
}

void fo_task_unblock(fo_task *task) {
  for (; task && task->blocked; task = task->parent) {
    task->blocked = false;
    if (task->role->unblocked)
      task->role->unblocked(task);
  }
}

void fo_task_start(fo_task *task, fo_task *parent, const fo_role *role) {
  assert(parent->state != FO_TASK_ENDED && !role->push_function == !!role->woken);
  fo_task_init(task, parent->root, role);
  task->parent = parent;
  task->context = parent->context;
  if (fo_task_cancelled(parent) && parent->state != FO_TASK_DEFERRING)
    task->cause = parent->cause;
  fo_list_append(&parent->children, &task->sibling);
  if (parent->blocked)
    fo_task_unblock(parent);
  if (role->push_function) {
    task->root->engine->tasks++;
    FO_OBSERVE(parent, child_added, task);
    fo_task_enqueue(task, FO_TASK_QUEUED);
  }
}

void fo_task_retire(fo_task *task) {
  assert(task->state == FO_TASK_ENDED && fo_list_empty(&task->children) && !task->wait);
  fo_list_remove(&task->sibling);
  if (task->role->push_function)
    task->root->engine->tasks--;
}

inline void fo_task_clear(fo_task *task) {
  assert(!fo_list_linked(&task->sibling) && !fo_list_linked(&task->queue));
  fo_engine *engine = task->root->engine;
  if (!fo_list_empty(&task->resources))
    fo_resources_close(&task->resources);
  for (fo_hook *hook; (hook = task->hooks);) {
    task->hooks = hook->next;
    hook->kind->release(hook);
  }
  FO_OBSERVE(task, release, task);
  fo_extras *extras = task->extras;
  if (extras) {
    FO_REFS_DROP(engine, &extras->cause.error, &extras->reason, &extras->traceback,
                 &extras->wait_error);
    free(extras);
    task->extras = NULL;
  }
  fo_result_clear(task->root, &task->result);
  engine->runaway_tasks -= fo_task_runaway(task);
}

fo_extras *fo_task_extras(lua_State *L, fo_task *task) {
  if (!task->extras)
    task->extras = calloc(1, sizeof *task->extras);
  if (!task->extras)
    fo_raise_no_memory(L);
  return task->extras;
}

void *fo_hook_add(fo_task *task, const fo_hook_kind *kind, size_t size) {
  fo_hook *hook = fo_alloc(task->root->engine, size);
  if (hook) {
    memset(hook, 0, size);
    *hook = (fo_hook){.kind = kind, .task = task, .next = task->hooks};
    task->hooks = hook;
  }
  return hook;
}

void *fo_hook_find(const fo_task *task, const fo_hook_kind *kind) {
  fo_hook *hook = task->hooks;
  while (hook && hook->kind != kind)
    hook = hook->next;
  return hook;
}

fo_task *fo_task_current(lua_State *L, fo_engine *engine) {
  fo_task *task = engine->current;
  return task && task->thread == L ? task : engine->host->current(L, engine);
}

fo_task *fo_task_check_current(lua_State *L, fo_engine *engine, const char *call) {
  fo_task *task = fo_task_current(L, engine);
  /* On LuaJIT a hook or a finalizer can run between a task's parking and its yield. */
  if (!task || task->state != FO_TASK_RUNNING)
    fo_misuse(L, "%s: called outside a task; wrap the code in fanout.run", call);
  return task;
}

fo_task *fo_task_next(fo_task *top, fo_task *task, bool descend) {
  if (descend && !fo_list_empty(&task->children))
    return FO_CONTAINER(task->children.next, fo_task, sibling);
  for (; task != top; task = task->parent)
    if (task->sibling.next != &task->parent->children)
      return FO_CONTAINER(task->sibling.next, fo_task, sibling);
  return NULL;
}

static bool site_within(lua_State *L, fo_task *task, fo_site *site) {
  fo_engine *engine = task->root->engine;
  if (fo_site_of_thread(engine, task->thread, site))
    return true;
  if (!task->role->push_function)
    return false;
  /* On LuaJIT a tail call leaves no frame, and `return pool:run(f)` is one. */
  task->role->push_function(L, task);
  return fo_site_of_function(L, engine, 0, site) ||
         (task->role->site && task->role->site(L, task, site));
}

void fo_site_of_task(lua_State *L, fo_task *task, fo_site *site) {
  enum { MOST_ANCESTORS = 32 };
  for (int i = 0; task && i < MOST_ANCESTORS; i++, task = task->parent)
    if (site_within(L, task, site))
      return;
  *site = (fo_site){"?"};
}

void fo_result_move(fo_root *root, fo_result *to, fo_result *from) {
  fo_result_clear(root, to);
  *to = *from;
  *from = (fo_result){.outcome = from->outcome};
}

void fo_result_fail(lua_State *L, fo_root *root, fo_result *result) {
  fo_result failed = {.outcome = FO_RETURNED_FAILURE};
  int first = lua_gettop(L);
  fo_values_take(L, root->engine, &failed.values, first, fo_return_failure(L));
  fo_result_move(root, result, &failed);
  lua_pop(L, 2);
}

void fo_result_push_error(lua_State *L, const fo_result *result) {
  if (result->failure)
    fo_ref_push(L, result->failure->error);
  else
    fo_values_push_second(L, &result->values);
}

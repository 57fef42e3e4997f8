/* A task's memory and its place in the tree. Its role frees it once it has ended. */
#include "sched/task.h"

#include <stdlib.h>
#include <string.h>

#include "bind/bind.h"
#include "bind/error.h"
#include "debug/trace.h"
#include "sched/host.h"
#include "sched/resource.h"
#include "sched/root.h"
#include "signal/state.h"
#include "task/defer.h"

void fo_task_init(fo_task *task, fo_root *root, const fo_role *role) {
  memset(task, 0, sizeof *task);
  fo_list_init(&task->ready);
  fo_list_init(&task->sibling);
  fo_list_init(&task->children);
  fo_list_init(&task->resources);
  task->root = root;
  task->role = role;
}

void fo_task_enqueue(fo_task *task) {
  fo_root *root = task->root;
  bool was_empty = fo_list_empty(&root->ready);
  fo_list_append(&root->ready, &task->ready);
  if (was_empty && root->host_state)
    root->engine->host->ready(root);
}

fo_task *fo_task_new(fo_task *parent, const fo_role *role, void *starter) {
  fo_engine *engine = fo_task_engine(parent);
  fo_task *task = fo_cache_take(&engine->task_cache, sizeof *task);
  if (!task)
    return NULL;
  fo_task_init(task, parent->root, role);
  task->parent = parent;
  task->starter = starter;
  if (fo_task_cancelled(parent) && parent->state != FO_TASK_DEFERRING)
    task->cause = parent->cause;
  fo_list_append(&parent->children, &task->sibling);
  if (role->push_function) {
    engine->tasks++;
    if (fo_span_of(parent))
      fo_span_open(task);
    fo_task_enqueue(task);
  }
  return task;
}

void fo_task_push_function(lua_State *L, fo_task *task) {
  fo_ref_push(L, task->function);
}

int fo_task_push_arguments(lua_State *L, fo_task *task) {
  int count = fo_values_push(L, &task->result.values);
  fo_values_drop(fo_task_engine(task), &task->result.values);
  return count;
}

void fo_task_retire(fo_task *task) {
  fo_list_remove(&task->sibling);
  if (task->role->push_function)
    fo_task_engine(task)->tasks--;
}

void fo_result_clear(fo_root *root, fo_result *result) {
  fo_values_drop(root->engine, &result->values);
  if (result->failure)
    fo_failure_lose(root, result->failure);
  result->failure = NULL;
}

void fo_result_move(fo_root *root, fo_result *to, fo_result *from) {
  fo_result_clear(root, to);
  *to = *from;
  *from = (fo_result){.outcome = from->outcome};
}

void fo_result_push_error(lua_State *L, const fo_result *result) {
  if (result->failure)
    fo_ref_push(L, result->failure->error);
  else
    fo_values_push_second(L, &result->values);
}

fo_extras *fo_task_try_extras(fo_task *task) {
  if (!task->extras) {
    task->extras = calloc(1, sizeof *task->extras);
    if (task->extras) {
      fo_list_init(&task->extras->uncollected);
      fo_resource_init(&task->extras->starter, NULL);
    }
  }
  return task->extras;
}

fo_extras *fo_task_extras(lua_State *L, fo_task *task) {
  if (!fo_task_try_extras(task))
    fo_raise_no_memory(L);
  return task->extras;
}

static void free_extras(fo_engine *engine, fo_task *task) {
  fo_extras *extras = task->extras;
  fo_list_remove(&extras->starter.link);
  fo_deferred_drop(task);
  fo_span_forget(task);
  if (extras->signal)
    fo_signal_forget_task(task);
  fo_ref *refs[] = {&extras->cause.error, &extras->reason, &extras->traceback, &extras->wait_error};
  for (size_t i = 0; i < sizeof refs / sizeof(fo_ref *); i++)
    fo_ref_drop(engine, refs[i]);
  free(extras);
  task->extras = NULL;
}

void fo_task_clear(fo_task *task) {
  fo_engine *engine = fo_task_engine(task);
  if (!fo_list_empty(&task->resources))
    fo_resources_close(&task->resources);
  if (task->extras)
    free_extras(engine, task);
  fo_result_clear(task->root, &task->result);
  fo_ref_drop(engine, &task->function);
  fo_ref_drop(engine, &task->item);
  fo_ref_drop(engine, &task->anchor);
  if (task->swallowed && fo_task_deserted(task))
    engine->deserters--;
}

void fo_task_free(fo_task *task) {
  fo_task_clear(task);
  fo_cache_give(&fo_task_engine(task)->task_cache, task);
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

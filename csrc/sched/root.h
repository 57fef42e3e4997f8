/* A root: the tree of tasks under one call that was made outside any task. Its own task has no
 * function and no thread of ours; the caller waits in its place. */
#ifndef FO_ROOT_H
#define FO_ROOT_H

#include "sched/task.h"

struct fo_root {
  fo_task task;
  fo_engine *engine;
  fo_link link;       /* in the engine, while open */
  fo_link ready;      /* tasks, first in first out */
  fo_link dependents; /* resources that outlive the root, unless it dies */
  void *host_state;   /* set by a host that wants its optional calls for this root */
  bool closes_resources, virtual_time, dead;
};

static inline fo_engine *fo_task_engine(const fo_task *task) {
  return task->root->engine;
}

static inline fo_task *fo_root_front(fo_root *root) {
  return fo_list_empty(&root->ready) ? NULL : FO_CONTAINER(root->ready.next, fo_task, ready);
}

/* The root that the next fo_root_open will open. */
fo_root *fo_root_spare(lua_State *L, fo_engine *engine);

/* `caller` is the thread that waits for it. */
void fo_root_open(fo_root *root, lua_State *caller);

/* Collects the root's own wait, as fo_wait_collect does. The root ends when its detached tasks
 * have: its task's state is then FO_TASK_ENDED. */
int fo_root_collect(lua_State *L, fo_root *root);

/* Frees an ended root. What it still owns goes to `heir`, or to nobody if that is NULL. */
void fo_root_close(fo_root *root, fo_link *heir);

/* Frees a root in any state, and all that its tasks hold, without running any of their Lua. */
void fo_root_abandon(fo_root *root);
void fo_roots_abandon(fo_engine *engine);

#endif

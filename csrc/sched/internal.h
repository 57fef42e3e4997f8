/* What the kernel's files share with each other alone. */
#ifndef FO_SCHED_INTERNAL_H
#define FO_SCHED_INTERNAL_H

#include "sched/host.h"

void fo_task_init(fo_task *task, fo_root *root, const fo_role *role);

/* Clears the `blocked` marks of the task and its ancestors. */
void fo_task_unblock(fo_task *task);

/* Takes a task out of the state that it is in, whichever that is, and so out of its queue. */
static inline void fo_task_enter(fo_task *task, fo_task_state state) {
  assert(task->state != FO_TASK_ENDED || state == FO_TASK_ENDED);
  assert(task->state != FO_TASK_WAITING || task->wait);
  if (task->state == FO_TASK_QUEUED || task->state == FO_TASK_WOKEN) {
    task->root->engine->ready_tasks--;
    fo_list_remove(&task->queue);
  } else if (task->state == FO_TASK_WAITING) {
    task->root->engine->io_waits -= task->wait->io;
    fo_list_remove(&task->queue);
  }
  assert(!fo_list_linked(&task->queue));
  task->state = state;
}

/* For a task that is running or waiting. */
static inline void fo_task_enqueue(fo_task *task, fo_task_state state) {
  assert(task->state == FO_TASK_RUNNING || task->state == FO_TASK_WAITING);
  fo_root *root = task->root;
  bool was_empty = fo_list_empty(&root->ready);
  if (task->state == FO_TASK_WAITING)
    fo_task_enter(task, state);
  task->state = state;
  fo_list_append(&root->ready, &task->queue);
  root->engine->ready_tasks++;
  if (task->blocked)
    fo_task_unblock(task);
  if (was_empty && root->host_state)
    root->engine->host->ready(root);
}

/* Ends a task whose function has ended, if nothing else keeps it; likewise its ancestors. */
void fo_task_advance(lua_State *L, fo_task *task);

/* For a task whose function ended without lowering them. */
void fo_task_drop_shields(fo_task *task);

/* Ends a wait early, because its task was cancelled. */
void fo_wait_interrupt(fo_task *task);

/* Ends a wait that a running task left behind: collecting ran out of memory, or on LuaJIT a hook
 * such as Ctrl-C's raised between parking and yielding. Returns false if it waits on tasks that
 * have yet to unwind; it is then released when the task's children have ended. */
bool fo_wait_recover(fo_task *task);

static inline bool fo_cause_is_error(lua_State *L, const fo_cause *cause, int index) {
  return cause->error && fo_ref_holds(L, cause->error, index);
}

#endif

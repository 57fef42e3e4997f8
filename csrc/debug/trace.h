/* The record behind fanout.trace. A traced task has a span, and so do all that it starts. */
#ifndef FO_SPAN_H
#define FO_SPAN_H

#include "sched/task.h"

static inline struct fo_span *fo_span_of(const fo_task *task) {
  return task->extras ? task->extras->span : NULL;
}

/* For a new task whose parent is traced. */
void fo_span_open(fo_task *task);

/* For a traced task. */
void fo_span_start(lua_State *L, fo_task *task);
void fo_span_close(lua_State *L, fo_task *task);
void fo_span_won(fo_task *task);
void fo_span_queued(fo_task *task, fo_time since);
void fo_span_wait(fo_task *task);
void fo_span_wait_end(fo_task *task);

/* For any task with extras that is being freed. */
void fo_span_forget(fo_task *task);

void fo_recorder_open(lua_State *L, fo_engine *engine);

#endif

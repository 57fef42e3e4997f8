/* Raised errors on their way to a caller, and the handler for those that reach none. */
#ifndef FO_FAILURE_H
#define FO_FAILURE_H

#include "sched/engine.h"

/* A raised error has one owner at a time, who must either hand it to a caller and free it, or
 * lose it to the handler. That is how none goes missing. */
typedef struct fo_failure {
  fo_link link;
  fo_ref error, traceback;
  bool engine_error;
} fo_failure;

/* From the error at `index`. Takes over `*traceback`. */
fo_failure *fo_failure_new(lua_State *L, fo_engine *engine, int index, fo_ref *traceback);

/* From the error and the traceback at the top, which it pops. */
fo_failure *fo_failure_take(lua_State *L, fo_engine *engine);

void fo_failure_free(fo_engine *engine, fo_failure *failure);
void fo_failures_free(fo_engine *engine, fo_link *failures);

/* Queues it for the handler. */
void fo_failure_report(fo_engine *engine, fo_failure *failure);

/* The same, unless the root has died. NULL is allowed. */
void fo_failure_lose(fo_root *root, fo_failure *failure);

/* Makes the error and the traceback at the top those that fanout.traceback knows, and pops the
 * traceback. When `task` raises that error, the traceback travels on with it. */
void fo_traceback_pass(lua_State *L, fo_task *task);

/* From the error that it pops, with where `task` was started for a traceback. */
fo_failure *fo_failure_of_task(lua_State *L, fo_task *task);

/* The same, queued for the handler. */
void fo_report(lua_State *L, fo_task *task);

void fo_failure_open(lua_State *L, fo_engine *engine);

/* Callbacks (callback.c) */

/* Calls the function below `arguments` values, which cannot wait, and which reads `context` as a
 * task reads its own. Returns NULL, or what it raised. */
fo_failure *fo_call_back_in(lua_State *L, fo_engine *engine, fo_ref context, int arguments);

/* Does `action`, and calls the callbacks that it queues before any others, even from within one. */
void fo_callbacks_caused_by(lua_State *L, fo_engine *engine, void (*action)(void *), void *subject);

static inline bool fo_callbacks_due(const fo_engine *engine) {
  return !fo_list_empty(&engine->callbacks) || !fo_list_empty(&engine->reports);
}

void fo_flush_now(lua_State *L, fo_engine *engine);

/* Calls the callbacks and the error handler for all that is due. */
static inline void fo_flush(lua_State *L, fo_engine *engine) {
  if (fo_callbacks_due(engine))
    fo_flush_now(L, engine);
}

void fo_callback_open(lua_State *L, fo_engine *engine);

#endif

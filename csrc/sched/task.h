/* Tasks, and the tree that they form. A task never outlives its parent, so a pointer up the tree is
 * always good. Cancelling and waking only mark and queue; tasks end, and are freed, only in the
 * steps that a host takes. */
#ifndef FO_TASK_H
#define FO_TASK_H

#include "bind/ref.h"
#include "sched/clock.h"
#include "sched/report.h"
#include "sched/resource.h"
#include "sched/site.h"
#include "sched/wait.h"

typedef enum fo_task_state {
  FO_TASK_QUEUED, /* in its root's queue, not yet started */
  FO_TASK_RUNNING,
  FO_TASK_WAITING,
  FO_TASK_WOKEN,     /* in its root's queue, to collect a wait */
  FO_TASK_JOINING,   /* its function has ended, and its children have not */
  FO_TASK_DEFERRING, /* its outcome is fixed */
  FO_TASK_ENDED
} fo_task_state;

typedef enum fo_outcome {
  FO_UNDECIDED,
  FO_SUCCEEDED,
  FO_RETURNED_FAILURE,
  FO_RAISED,
  FO_CANCELLED
} fo_outcome;

typedef struct fo_result {
  fo_values values; /* what was returned; before a task starts, its arguments */
  fo_outcome outcome;
  fo_failure *failure; /* what was raised */
} fo_result;

/* Why tasks are cancelled. It lives in the task or group that began the cancellation, which waits
 * for all that it cancelled. */
typedef struct fo_cause {
  void (*push_reason)(lua_State *L, struct fo_cause *cause); /* NULL for no reason */
  fo_ref error;                                              /* made at first use */
} fo_cause;

/* What a task is to whoever started it. */
typedef struct fo_role {
  /* NULL for a task that runs no function of its own. */
  void (*push_function)(lua_State *L, fo_task *task);
  int (*push_arguments)(lua_State *L, fo_task *task);

  /* Optional: whether a queued task is no longer wanted. */
  bool (*withdrawn)(fo_task *task);

  /* For a task without a function: its one wait has ended, so set its result. */
  void (*woken)(lua_State *L, fo_task *task);

  /* Takes the result, then retires the task and frees it, now or later. It may raise only before
   * it retires the task. */
  void (*ended)(lua_State *L, fo_task *task);

  /* Optional: the task is about to be freed without ending, because its root has died. */
  void (*dropped)(fo_task *task);

  /* Returns the name of the call that started it, and writes where that was. */
  const char *(*origin)(lua_State *L, fo_task *task, fo_site *site);
} fo_role;

/* What few tasks need. */
typedef struct fo_extras {
  fo_cause cause;      /* for an abort or failure of its own */
  fo_ref reason;       /* of `cause` */
  fo_ref traceback;    /* of the error that is unwinding it */
  fo_ref wait_error;   /* what its wait raises instead of collecting */
  fo_link uncollected; /* children that failed, until someone waits for them */
  fo_resource starter; /* of a detached task: in the root that started it, while that is open */
  fo_root *starter_root;
  struct fo_deferred *deferred;
  struct fo_signal *signal; /* fanout.signal.current() */
  fo_ref signal_ref;
  struct fo_span *span; /* while it is traced */
} fo_extras;

struct fo_task {
  fo_link ready, sibling, children, resources;
  fo_task *parent;
  fo_root *root;
  const fo_role *role;
  void *starter; /* the role's own: a group, a handle */
  fo_cause *cause;
  fo_extras *extras;

  const fo_wait_kind *wait;
  void *wait_subject;
  fo_time wait_since;
  fo_timer timer; /* for its wait, or its deferred function */

  lua_State *thread; /* the host's, while its function runs */
  fo_ref thread_ref;

  fo_ref function, item, anchor; /* the role's own, like `index` */
  int64_t index;
  fo_result result;

  uint32_t shields;
  uint16_t swallowed;
  uint8_t state; /* an fo_task_state */
  bool started : 1;
  bool failed_itself : 1; /* its cause is its own failure, which cancels only its children */
  bool passing : 1;       /* see fo_traceback_pass */
  bool forked : 1;        /* its wait was the parent process's */
};

/* Adds a queued child, or returns NULL when out of memory. */
fo_task *fo_task_new(fo_task *parent, const fo_role *role, void *starter);
void fo_task_init(fo_task *task, fo_root *root, const fo_role *role);

/* The role callbacks of a task that keeps its function in `function` and its arguments in
 * `result`. */
void fo_task_push_function(lua_State *L, fo_task *task);
int fo_task_push_arguments(lua_State *L, fo_task *task);

/* Takes an ended task out of the tree. Its `sibling` link and its timer are then free for use. */
void fo_task_retire(fo_task *task);

/* Closes what it still owns, and reports a raised error that nobody took. */
void fo_task_free(fo_task *task);
void fo_task_clear(fo_task *task);

fo_extras *fo_task_extras(lua_State *L, fo_task *task);
fo_extras *fo_task_try_extras(fo_task *task);

/* The running task that `L` belongs to, or NULL. */
fo_task *fo_task_current(lua_State *L, fo_engine *engine);

/* The same, but raises outside a task. */
fo_task *fo_task_check_current(lua_State *L, fo_engine *engine, const char *call);

/* The task after `task` in a walk of the tree below `top`, or NULL. */
fo_task *fo_task_next(fo_task *top, fo_task *task, bool descend);

void fo_task_enqueue(fo_task *task);

static inline bool fo_result_failed(const fo_result *result) {
  return result->outcome == FO_RETURNED_FAILURE || result->outcome == FO_RAISED;
}

/* Pushes the error of a failed result. */
void fo_result_push_error(lua_State *L, const fo_result *result);

/* Moves a result, losing what `to` held. */
void fo_result_move(fo_root *root, fo_result *to, fo_result *from);
void fo_result_clear(fo_root *root, fo_result *result);

/* Cancellation (cancel.c). */

static inline bool fo_task_cancelled(const fo_task *task) {
  return task->cause && !task->shields;
}

/* Cancels the task and all below it, up to any shield. */
void fo_task_cancel(fo_task *task, fo_cause *cause);

/* The same, for a reason of its own, which it pops. */
void fo_task_abort(lua_State *L, fo_task *task);

/* Fails a task that has not ended with a child's result, which it moves. */
void fo_task_fail(lua_State *L, fo_task *task, fo_result *failed);

/* For a task whose function ended without lowering them. */
void fo_task_drop_shields(fo_task *task);

void fo_cause_push_error(lua_State *L, fo_engine *engine, fo_cause *cause);

bool fo_cause_is_error(lua_State *L, const fo_cause *cause, int index);

/* Pushes the error for a cancelled task to raise, and counts it. */
void fo_task_push_cancellation(lua_State *L, fo_task *task);

/* The current task, if it has swallowed too many cancellations and can be suspended for good. */
fo_task *fo_task_deserter(lua_State *L, fo_engine *engine);
bool fo_task_deserted(const fo_task *task);

void fo_cancel_open(lua_State *L, fo_engine *engine);

/* The steps that a host takes with the task at the front of a root's queue (step.c). Each may
 * raise, but only when Lua is out of memory or interrupted; the root must then be abandoned. */

/* If the task needs no thread, deals with it and returns true. */
bool fo_task_settle(lua_State *L, fo_task *task);

/* Starts a queued task: pushes the arguments of xpcall, and returns their count. */
int fo_task_launch(lua_State *L, fo_task *task);

/* Takes a woken task off the queue. */
void fo_task_resume(fo_task *task);

/* The task's function has ended. Pops the `count` results of xpcall. */
void fo_task_returned(lua_State *L, fo_task *task, int count);

/* The task's thread is gone: killed, or if `why` is given, dead for that reason. */
void fo_task_lost(lua_State *L, fo_task *task, const char *why);

/* Ends a task whose function has ended, if nothing else keeps it; likewise its ancestors. */
void fo_task_advance(lua_State *L, fo_task *task);

#endif

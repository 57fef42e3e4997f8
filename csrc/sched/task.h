/* Tasks, for the features that start them or attach to them. A task never outlives its parent, so a
 * pointer up the tree is always good. Cancelling and waking only mark and queue; tasks end, and are
 * freed, only in the steps that a host takes. */
#ifndef FO_TASK_H
#define FO_TASK_H

#include "bind/site.h"
#include "sched/failure.h"

typedef enum fo_task_state {
  FO_TASK_QUEUED, /* in its root's queue, not yet started */
  FO_TASK_RUNNING,
  FO_TASK_WAITING,
  FO_TASK_WOKEN,     /* in its root's queue, to collect a wait */
  FO_TASK_JOINING,   /* its function has ended, and its children have not */
  FO_TASK_DEFERRING, /* its outcome is fixed, and its hooks clean up */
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
  fo_values values; /* what was returned */
  fo_outcome outcome;
  fo_failure *failure; /* what was raised */
} fo_result;

/* Why tasks are cancelled. It lives in the task or group that began the cancellation, which waits
 * for all that it cancelled. */
typedef struct fo_cause {
  void (*push_reason)(lua_State *L, struct fo_cause *cause); /* NULL for no reason */
  fo_ref error;                                              /* made at first use */
  bool is_deadline;
} fo_cause;

/* What a task is to the feature that started it, in whose struct it lives. */
typedef struct fo_role {
  /* NULL for a task that runs no function, but only makes one wait. */
  void (*push_function)(lua_State *L, fo_task *task);

  /* Takes the result, then retires the task and frees it, now or later. It may raise only before
   * it retires the task. */
  void (*ended)(lua_State *L, fo_task *task);

  /* Frees a retired task that will not end, because its root has died. */
  void (*dropped)(fo_task *task);

  /* Returns the name of the call that started it, and writes where that was. */
  const char *(*origin)(lua_State *L, fo_task *task, fo_site *site);

  /* The rest is optional. */

  int (*push_arguments)(lua_State *L, fo_task *task);

  /* Whether a queued task is no longer wanted. */
  bool (*withdrawn)(fo_task *task);

  /* For a task without a function: its wait has ended, so set its result. */
  void (*woken)(lua_State *L, fo_task *task);

  /* Writes the user's line that started it, if that was recorded. */
  bool (*site)(lua_State *L, fo_task *task, fo_site *site);

  /* When the feature will cancel it, or FO_NEVER. */
  fo_time (*deadline)(fo_task *task);

  /* Its `blocked` mark has been cleared. */
  void (*unblocked)(fo_task *task);
} fo_role;

/* A feature's stake in the end of a task, whoever started that. Only `release` is required. */
typedef struct fo_hook fo_hook;
typedef struct fo_hook_kind {
  void (*cancelled)(fo_hook *hook);             /* a cancellation from outside took effect */
  void (*decided)(lua_State *L, fo_hook *hook); /* the children have ended; it may fail the task */
  /* Starts a child and returns true, to be called again when that has ended. */
  bool (*clean_up)(lua_State *L, fo_hook *hook);
  void (*release)(fo_hook *hook); /* the task is being freed, whether or not it ended */
} fo_hook_kind;

struct fo_hook {
  const fo_hook_kind *kind;
  fo_task *task;
  fo_hook *next;
};

/* Hears of each step of a task. It is the first member of what the observer keeps for that task. */
typedef struct fo_observer {
  const struct fo_observer_kind *kind;
} fo_observer;

typedef struct fo_observer_kind {
  void (*child_added)(fo_task *child); /* gives the child an observer too */
  void (*queued_since)(fo_task *task, fo_time time);
  void (*started)(lua_State *L, fo_task *task);
  void (*wait_began)(fo_task *task);
  void (*wait_ended)(fo_task *task);
  void (*ended)(lua_State *L, fo_task *task);
  void (*won)(fo_task *task);
  void (*release)(fo_task *task);
} fo_observer_kind;

#define FO_OBSERVE(task, event, ...)                                                               \
  ((task)->observer ? (task)->observer->kind->event(__VA_ARGS__) : (void)0)

/* What only a task that fails or is aborted needs. */
typedef struct fo_extras {
  fo_cause cause;    /* for an abort or failure of its own */
  fo_ref reason;     /* of `cause` */
  fo_ref traceback;  /* of the error that is unwinding it */
  fo_ref wait_error; /* what its wait raises instead of collecting */
} fo_extras;

struct fo_task {
  fo_link queue; /* in its root's `ready` or `waiting` */
  fo_link sibling, children, resources;
  fo_task *parent;
  fo_root *root;
  const fo_role *role;
  fo_hook *hooks;
  fo_observer *observer;
  fo_cause *cause;
  fo_extras *extras;

  const fo_wait_kind *wait;
  void *wait_subject;
  fo_time wait_since;
  fo_timer sleep;

  /* The host's, while its function runs. */
  void *host_data;
  lua_State *thread;
  fo_ref thread_ref;

  fo_ref context; /* a table of context values: its parent's, unless its role anchors another */
  fo_result result;

  uint32_t shields;
  uint16_t swallowed; /* cancellations that it has been sent */
  uint8_t state;      /* an fo_task_state */
  bool started : 1;
  bool waits_last : 1;    /* set by its role: its function waits at most once, as its last act */
  bool direct : 1;        /* it runs without a thread of its own */
  bool failed_itself : 1; /* its cause is its own failure, which cancels only its children */
  bool reraising : 1;     /* see fo_traceback_pass */
  bool forked : 1;        /* its wait was the parent process's */
  bool blocked : 1; /* a mark for deadlock checks, cleared when it or a task below it is queued */
};

/* A root: the tree of tasks under one call that was made outside any task. Its own task has no
 * function and no thread of ours; the caller waits in its place. */
struct fo_root {
  fo_task task;
  fo_engine *engine;
  fo_link link;       /* in the engine, while open */
  fo_link ready;      /* tasks, first in first out */
  fo_link waiting;    /* tasks, in the order in which they began to wait */
  fo_link dependents; /* resources that outlive the root, unless it dies */
  void *host_state;   /* set by a host that wants its optional calls for this root */
  bool closes_resources, virtual_time, dead;
};

/* The root that the next fo_root_open will open. */
fo_root *fo_root_spare(lua_State *L, fo_engine *engine);

/* The tree (task.c) */

/* Makes `task` a child of `parent`: queued, or running if it has no function. */
void fo_task_start(fo_task *task, fo_task *parent, const fo_role *role);

/* Takes an ended task out of the tree. */
void fo_task_retire(fo_task *task);

/* Closes what a retired task still owns, and reports a raised error that nobody took. */
void fo_task_clear(fo_task *task);

/* The running task that `L` belongs to, or NULL. */
fo_task *fo_task_current(lua_State *L, fo_engine *engine);

/* The same, but raises outside a task. */
fo_task *fo_task_check_current(lua_State *L, fo_engine *engine, const char *call);

/* The task after `task` in a walk of the tree below `top`, or NULL. */
fo_task *fo_task_next(fo_task *top, fo_task *task, bool descend);

fo_extras *fo_task_extras(lua_State *L, fo_task *task);

/* Where the task is now; failing that, where its function was defined or it was started; and for a
 * task that is all fanout's own code, the same of its parent. */
void fo_site_of_task(lua_State *L, fo_task *task, fo_site *site);

/* Adds a hook at the start of `size` zeroed bytes, or returns NULL when out of memory. Its kind's
 * `release` gives them to fo_free. */
void *fo_hook_add(fo_task *task, const fo_hook_kind *kind, size_t size);
void *fo_hook_find(const fo_task *task, const fo_hook_kind *kind);

static inline bool fo_task_decided(const fo_task *task) {
  return task->state == FO_TASK_DEFERRING || task->state == FO_TASK_ENDED;
}

static inline bool fo_result_failed(const fo_result *result) {
  return result->outcome == FO_RETURNED_FAILURE || result->outcome == FO_RAISED;
}

/* Pushes the error of a failed result. */
void fo_result_push_error(lua_State *L, const fo_result *result);

/* Moves a result, losing what `to` held. */
void fo_result_move(fo_root *root, fo_result *to, fo_result *from);

static inline void fo_result_clear(fo_root *root, fo_result *result) {
  fo_values_drop(root->engine, &result->values);
  if (result->failure)
    fo_failure_lose(root, result->failure);
  result->failure = NULL;
}

/* Replaces a result with `nil, err`, from the error at the top, which it pops. */
void fo_result_fail(lua_State *L, fo_root *root, fo_result *result);

/* Cancellation (cancel.c) */

static inline bool fo_task_cancelled(const fo_task *task) {
  return task->cause && !task->shields;
}

/* A task that has caught this many cancellations is no longer resumed. */
enum { FO_MOST_SWALLOWED = 1000 };

static inline bool fo_task_runaway(const fo_task *task) {
  return task->swallowed == FO_MOST_SWALLOWED;
}

/* Cancels the task and all below it, up to any shield. */
void fo_task_cancel(fo_task *task, fo_cause *cause);

/* The same, for a reason of its own, which it pops. */
void fo_task_abort(lua_State *L, fo_task *task);

/* Fails a task that has not ended with a child's result, which it moves. */
void fo_task_fail(lua_State *L, fo_task *task, fo_result *failed);

/* Lowers the task's innermost shield. */
void fo_task_unshield(fo_task *task);

void fo_cause_push_error(lua_State *L, fo_engine *engine, fo_cause *cause);

/* Waits, beyond sched.h (wait.c) */

/* Starts a wait without suspending anything: for a task that has no function, or for one that has
 * more to set up before fo_wait_suspend. */
void fo_wait_begin(fo_task *task, const fo_wait_kind *kind, void *subject);
int fo_wait_suspend(lua_State *L, fo_task *task);

/* Has the task's coming wait complete after a time. */
void fo_wait_complete_after(fo_task *task, fo_time duration);

/* Has the wait raise the error at the top of the stack, which it pops. */
void fo_wait_fail(lua_State *L, fo_task *task);

typedef struct fo_wait_text {
  char text[256];
} fo_wait_text;

/* What a waiting task waits on. The result may point into `text`. */
const char *fo_wait_describe(fo_task *task, fo_wait_text *text);

#endif

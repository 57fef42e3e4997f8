/* The group: one call that runs entries as tasks and waits for them. Every combinator is one, and
 * so are run, timeout, with and pool:run, which have a single entry. A group has a source of
 * entries, a rule for admitting them and a rule for settling.
 *
 * It is the subject of its owner's wait, which frees it. All its tasks are the last children of
 * its owner, and have ended by then. */
#ifndef FO_GROUP_H
#define FO_GROUP_H

#include "sched/task.h"
#include "signal/signal.h"
#include "task/future.h"
#include "task/pool.h"

typedef enum fo_rule { FO_RACE, FO_ANY, FO_SOME, FO_ALL, FO_ALL_SETTLED, FO_EACH } fo_rule;

typedef enum fo_source {
  FO_SINGLE,  /* `function` and `arguments` */
  FO_WORK,    /* `entries` holds functions, tasks and futures */
  FO_ITEMS,   /* `entries` holds items for `function` */
  FO_ITERATOR /* `entries` is an iterator of items for `function` */
} fo_source;

typedef enum fo_verdict {
  FO_OPEN,
  FO_COMPLETE,  /* every entry ended, or `some` has its quorum */
  FO_DECIDED,   /* the call ends as `result` says */
  FO_AGGREGATE, /* too few can succeed */
  FO_TIMED_OUT,
  FO_SIGNALLED,
  FO_STOPPED,
  FO_OVERLOADED,
  FO_OUT_OF_MEMORY,
  FO_INTERRUPTED /* the owner's wait is ending with an error of its own */
} fo_verdict;

typedef enum fo_stage {
  FO_STARTING, /* there may be more entries */
  FO_STOPPING, /* there may be more, but `stop` has aborted */
  FO_EXHAUSTED
} fo_stage;

/* What only a combinator with options, or an iterator, uses. */
typedef struct fo_group_options {
  fo_watch stop;
  fo_claim claim;
  fo_timer pace; /* the next staggered start */
  fo_time stagger;
  fo_heap undelivered; /* `each`: ended entries, keyed by their turn */
  int64_t delivered, finished;
  fo_task *puller, *deliverer;
  fo_ref pool, gate, gate_run; /* a gate is a limit written in Lua */
  fo_ref on_result, on_failure, on_progress;
  fo_ref item; /* pulled, and not yet started */
  fo_ref halt_error;
  bool ordered;
  bool muted; /* no more callbacks */
  bool asked; /* the pool has accepted its first request */
} fo_group_options;

typedef struct fo_group {
  fo_task *owner;
  fo_engine *engine;
  const char *call;
  fo_rule rule;
  fo_source source;
  fo_verdict verdict;
  fo_verdict halted_by; /* the first verdict, which an entry that had all but ended may overturn */
  fo_stage stage;
  bool virtual_time, skipped;

  /* Entries are numbered from 1. With an iterator, `total` is how many have been pulled. */
  int64_t total, admitted, settled, successes, quorum;
  int64_t limit, active;
  int64_t credits;  /* starts that `stagger` allows */
  int64_t tasks;    /* of every role */
  int64_t *watched; /* the numbers of entries that are tasks or futures, rising, then 0 */
  int64_t *next_watched;

  fo_ref function, entries;
  fo_ref keys;    /* by number, unless they are the numbers */
  fo_ref results; /* by number: values, outcomes or errors, as the rule has it */
  fo_ref winners;
  fo_values arguments;

  fo_result result;
  int64_t result_entry; /* whose failure `result` is, or 0 */
  fo_link held;         /* failures whose errors are in `results` */
  fo_link resources;    /* of entries that succeeded */

  fo_cause cause;
  fo_timer deadline;
  fo_time timeout;
  fo_watch signal;
  fo_group_options options;
} fo_group;

/* Admission and the end (group.c). */

extern const fo_wait_kind fo_group_wait;

/* Raises when out of memory. */
fo_group *fo_group_new(lua_State *L, fo_task *owner, const char *call, fo_rule rule);

void fo_group_use_pool(fo_group *group, fo_pool *pool);
void fo_group_watch_signal(lua_State *L, fo_group *group, int index);
void fo_group_watch_stop(lua_State *L, fo_group *group, int index);

/* Starts the group, and parks its owner. */
int fo_group_park(lua_State *L, fo_group *group);

/* Adds a task, or halts the group and returns NULL. */
fo_task *fo_group_add(fo_group *group, const fo_role *role);

/* Takes an ended task out of the group, without freeing it. */
void fo_group_retire(fo_task *task);

/* Delivers, starts and ends whatever can be. */
void fo_group_advance(fo_group *group);

/* Gives the verdict, starts nothing more, and cancels the entries. */
void fo_group_halt(fo_group *group, fo_verdict verdict);

/* Halts the group with a result, which it moves. */
void fo_group_decide(fo_group *group, fo_result *result, int64_t entry);

/* Whether a timeout or a signal halted it. */
static inline bool fo_group_cut_short(const fo_group *group) {
  return group->verdict == FO_TIMED_OUT || group->verdict == FO_SIGNALLED;
}

/* For a failure that the call will not hand back. */
void fo_group_let_go(fo_group *group, fo_failure *failure);

const char *fo_group_origin(lua_State *L, fo_task *task, fo_site *site);

/* Whether the task is an entry with a slot of the pool. */
bool fo_group_holds(const fo_task *task, const fo_pool *pool);

/* Entries, and the rules that settle a group (group_entry.c). */

extern const fo_role fo_entry_role;

void fo_group_push_key(lua_State *L, const fo_group *group, int64_t entry);
void fo_entry_ended(lua_State *L, fo_task *entry);

/* Whether `any` or `some` can no longer succeed. */
bool fo_group_hopeless(const fo_group *group);

/* Sources (group_source.c). */

typedef struct fo_table_shape {
  int64_t count, watched;
  bool named;
} fo_table_shape;

/* Pushes the entries of the table at `index` as a list, then their keys, or nil for a list. The
 * first is a private copy unless `shared` allows the table itself. */
fo_table_shape fo_source_read(lua_State *L, int index, fo_source source, bool shared,
                              const char *call);

/* Begins to watch the `count` entries that are tasks or futures. It cannot raise. */
void fo_source_watch(lua_State *L, fo_group *group, int64_t count);

/* The future or handle that an entry watches, or NULL for any other task. */
fo_future *fo_source_watched(const fo_task *task);

void fo_source_pull(fo_group *group);

/* The callbacks of `each` (group_delivery.c). */

static inline bool fo_group_delivers(const fo_group *group) {
  return group->options.on_result || group->options.on_failure;
}

/* Takes over a retired entry. */
void fo_delivery_add(fo_group *group, fo_task *entry);
void fo_delivery_advance(fo_group *group);
void fo_delivery_drop(fo_group *group);

/* What the call returns (group_result.c). */

int fo_group_collect(lua_State *L, void *subject);

/* Pushes the error of a group that a timeout, a signal or `stop` ended. */
void fo_group_push_halt_error(lua_State *L, fo_group *group);

/* Pushes an outcome of all_settled, with the value or reason at the top, which it replaces. */
void fo_group_wrap_outcome(lua_State *L, bool fulfilled);

#endif

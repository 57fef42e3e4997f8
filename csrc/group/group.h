/* The group: one call that runs entries as tasks and waits for them. Every combinator is one, and
 * so are run, timeout, with and pool:run, which have a single entry. A group has an input of
 * entries, a rule for admitting them and a rule for ending.
 *
 * It is the subject of its owner's wait, which frees it. Its tasks, the members, are children of
 * its owner, and have ended by then. */
#ifndef FO_GROUP_H
#define FO_GROUP_H

#include "task/channel.h"
#include "task/future.h"
#include "task/pool.h"

typedef enum fo_rule { FO_RACE, FO_ANY, FO_SOME, FO_ALL, FO_ALL_SETTLED, FO_EACH } fo_rule;

typedef enum fo_input {
  FO_SINGLE,  /* `function` and `arguments` */
  FO_WORK,    /* `entries` holds functions, tasks and futures */
  FO_ITEMS,   /* `entries` holds items for `function` */
  FO_ITERATOR /* `entries` is an iterator or a channel of items for `function` */
} fo_input;

typedef enum fo_verdict {
  FO_OPEN,
  FO_COMPLETE,  /* every entry ended, or `some` has its quorum */
  FO_DECIDED,   /* the call ends as `result` says */
  FO_AGGREGATE, /* too few can succeed */
  FO_CUT_OFF,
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

typedef struct fo_group fo_group;

/* An entry, a pull of the iterator, or a call of a callback of `each`. */
typedef struct fo_member {
  fo_task task;
  fo_link link; /* in the group, until it is retired */
  fo_group *group;
  /* Of an entry: */
  int64_t number; /* from 1; 0 for other members */
  fo_slot *slot;
  fo_ref item;
  bool promised;     /* its item is still in the channel */
  fo_heap_node turn; /* while it waits to be delivered */
} fo_member;

/* The callbacks of `each`. */
typedef struct fo_delivery {
  fo_ref on_result, on_failure;
  fo_heap waiting; /* ended entries, keyed by their turn */
  int64_t added, done;
  fo_member *caller; /* while one of them runs */
  bool ordered;
  bool muted; /* no more calls */
} fo_delivery;

struct fo_group {
  fo_task *owner;
  fo_engine *engine;
  const char *call;
  fo_rule rule;
  fo_input input;
  fo_verdict verdict;
  fo_stage stage;
  fo_link members;

  /* With an iterator, `total` is how many items have been pulled. */
  int64_t total, admitted, ended, successes, quorum;
  int64_t limit, active;
  int64_t *watched; /* the numbers of entries that are tasks or futures, rising, then 0 */
  int64_t *next_watched;
  fo_member *puller;
  bool pulled;         /* an item is ready for the next entry */
  fo_ref item;         /* that one, unless it is still in the channel */
  fo_channel *channel; /* `entries`, if that is one */

  fo_ref function, entries;
  fo_ref keys;    /* by number, unless they are the numbers */
  fo_ref results; /* by number: values, outcomes or errors, as the rule has it */
  fo_ref winners;
  fo_values arguments;
  fo_ref context; /* of its entry, if not the owner's */

  fo_result result;
  int64_t result_entry; /* whose failure `result` is, or 0 */
  fo_link held;         /* failures whose errors are in `results` */
  fo_link resources;    /* of entries that succeeded */

  fo_cause cause;
  fo_cutoff cutoff;
  int64_t *running;  /* the numbers of the entries that its timeout cut short, then 0 */
  fo_ref halt_error; /* of the cutoff or of `stop`, made at first use */
  fo_watch stop;

  fo_ref pool;
  fo_claim claim;
  fo_ref custom_limit, custom_run; /* a limit that is written in Lua, and its method */
  fo_time stagger;
  int64_t credits; /* starts that `stagger` allows */
  fo_timer stagger_timer;

  fo_ref on_progress;
  fo_delivery delivery;

  bool direct; /* `function` needs no thread */
  bool virtual_time;
  bool skipped;  /* `stop` kept an entry from starting */
  bool accepted; /* by the pool, whose max_queue no longer applies */
};

static inline fo_group *fo_group_of(const fo_task *member) {
  return ((const fo_member *)member)->group;
}

/* Admission and the end (group.c). */

extern const fo_wait_kind fo_group_wait;

/* Raises when out of memory. */
fo_group *fo_group_new(lua_State *L, fo_task *owner, const char *call, fo_rule rule);

/* Each takes the value at `index`. */
void fo_group_use_pool(lua_State *L, fo_group *group, int index);
void fo_group_watch_stop(lua_State *L, fo_group *group, int index);

/* Starts the group, and parks its owner. */
int fo_group_park(lua_State *L, fo_group *group, fo_cutoff_options cutoff);

/* Adds a member, or halts the group and returns NULL. */
fo_member *fo_group_add(fo_group *group, const fo_role *role);

/* Takes an ended member out of the group, without freeing it. */
void fo_member_retire(fo_task *task);

/* Leaves an item that it never took in the channel. */
void fo_member_forgo_item(fo_member *member);

/* Also a member's `dropped`. */
void fo_member_free(fo_task *task);

/* A member's `origin` and `deadline`. */
const char *fo_group_origin(lua_State *L, fo_task *task, fo_site *site);
fo_time fo_group_deadline(fo_task *task);

/* Delivers, starts and ends whatever can be. */
void fo_group_advance(fo_group *group);

/* Gives the verdict, starts nothing more, and cancels the entries. */
void fo_group_halt(fo_group *group, fo_verdict verdict);

/* Halts the group with a result, which it moves. */
void fo_group_decide(fo_group *group, fo_result *result, int64_t entry);

/* For a failure that the call will not hand back. Leaves NULL in its place. */
void fo_group_let_go(fo_group *group, fo_failure **failure);

/* Entries, and the rules that end a group (entry.c). */

extern const fo_role fo_entry_role;

void fo_group_push_key(lua_State *L, const fo_group *group, int64_t entry);
void fo_entry_ended(lua_State *L, fo_task *task);

/* Whether `any` or `some` can no longer succeed. */
bool fo_group_hopeless(const fo_group *group);

/* Whether the task is an entry with a slot of the pool. */
bool fo_group_holds(const fo_task *task, const fo_pool *pool);

/* The limit of the custom limit at `index`, which is asked for it. */
int64_t fo_custom_limit_read(lua_State *L, int index, const char *call);

/* Inputs (input.c, table.c). */

typedef struct fo_table_shape {
  int64_t count, watched;
  bool named;
} fo_table_shape;

/* Pushes the entries of the table at `index` as a list, then their keys, or nil for a list. The
 * first is a private copy unless `shared` allows the table itself. */
fo_table_shape fo_table_read(lua_State *L, int index, fo_input input, bool shared,
                             const char *call);

/* Takes in the items that have been appended to the list of an `each`. */
void fo_group_follow_list(lua_State *L, fo_group *group);

/* Begins to watch the `count` entries that are tasks or futures. With a ref reserved for each, it
 * cannot raise. */
void fo_group_watch(lua_State *L, fo_group *group, int64_t count);

/* The future or handle that an entry watches, or NULL for any other task. */
fo_future *fo_group_watched(const fo_task *task);

void fo_group_pull(fo_group *group);

/* The callbacks of `each` (delivery.c). */

static inline bool fo_group_delivers(const fo_group *group) {
  return group->delivery.on_result || group->delivery.on_failure;
}

/* Takes over a retired entry. */
void fo_delivery_add(fo_group *group, fo_member *entry);
void fo_delivery_advance(fo_group *group);
void fo_delivery_drop(fo_group *group);

/* What the call returns (result.c). */

int fo_group_collect(lua_State *L, void *subject);

/* Pushes the error of a group that its cutoff or `stop` ended. */
void fo_group_push_halt_error(lua_State *L, fo_group *group);

/* Pushes an outcome of all_settled, with the value or reason at the top, which it replaces. */
void fo_group_wrap_outcome(lua_State *L, bool fulfilled);

#endif

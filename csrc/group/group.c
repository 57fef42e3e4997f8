/* A group's admission rule, and its end. Nothing here runs Lua, so a timer, a signal or a pool can
 * drive a group from anywhere. */
#include "group/group.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "task/spawn.h"

static void push_reason(lua_State *L, fo_cause *cause) {
  fo_group *group = FO_CONTAINER(cause, fo_group, cause);
  if (group->cutoff.state == FO_CUTOFF_SIGNALLED) {
    fo_ref_push(L, group->cutoff.watch.ref);
    fo_signal_push_reason(L, -1);
    lua_remove(L, -2);
  } else if (group->cutoff.state == FO_CUTOFF_TIMED_OUT) {
    fo_group_push_halt_error(L, group);
  } else if (fo_result_failed(&group->result)) {
    fo_result_push_error(L, &group->result);
  } else {
    lua_pushnil(L);
  }
}

fo_group *fo_group_new(lua_State *L, fo_task *owner, const char *call, fo_rule rule) {
  fo_engine *engine = fo_task_engine(owner);
  fo_group *group = fo_alloc(engine, sizeof *group);
  if (!group)
    fo_raise_no_memory(L);
  memset(group, 0, sizeof *group);
  group->owner = owner;
  group->engine = engine;
  group->call = call;
  group->rule = rule;
  group->quorum = 1;
  group->limit = group->credits = FO_UNLIMITED;
  group->cause.push_reason = push_reason;
  fo_list_init(&group->members);
  fo_list_init(&group->held);
  fo_list_init(&group->resources);
  return group;
}

const char *fo_group_origin(lua_State *L, fo_task *task, fo_site *site) {
  fo_site_of_task(L, task->parent, site);
  return fo_group_of(task)->call;
}

fo_time fo_group_deadline(fo_task *task) {
  return fo_cutoff_deadline(&fo_group_of(task)->cutoff);
}

inline fo_member *fo_group_add(fo_group *group, const fo_role *role) {
  fo_member *member = fo_alloc(group->engine, sizeof *member);
  if (!member) {
    fo_group_halt(group, FO_OUT_OF_MEMORY);
    return NULL;
  }
  member->group = group;
  member->number = 0;
  member->slot = NULL;
  member->item = 0;
  member->promised = false;
  fo_list_append(&group->members, &member->link);
  fo_task_start(&member->task, group->owner, role);
  return member;
}

void fo_member_retire(fo_task *task) {
  fo_list_remove(&((fo_member *)task)->link);
  fo_task_retire(task);
}

void fo_member_forgo_item(fo_member *member) {
  if (member->promised)
    fo_channel_forgo(member->group->channel);
  member->promised = false;
}

inline void fo_member_free(fo_task *task) {
  fo_member *member = (fo_member *)task;
  fo_group *group = member->group;
  fo_list_remove(&member->link);
  if (member->slot)
    fo_slot_give(member->slot, task->started);
  fo_member_forgo_item(member);
  fo_task_clear(task);
  fo_ref_drop(group->engine, &member->item);
  fo_free(group->engine, member, sizeof *member);
}

static inline void stop_starting(fo_group *group) {
  if (group->channel && group->pulled) {
    group->pulled = false;
    group->total--;
    fo_channel_forgo(group->channel);
  }
  if (group->pool)
    fo_claim_withdraw(&group->claim);
  fo_timer_stop(group->engine, &group->stagger_timer);
}

static void cancel_members(fo_group *group) {
  FO_EACH(link, &group->members) {
    fo_member *member = FO_CONTAINER(link, fo_member, link);
    fo_future *watched = fo_group_watched(&member->task);
    fo_task *child = watched ? fo_spawn_child(watched, group->owner) : NULL;
    if (child)
      fo_task_cancel(child, &group->cause);
    if (member != group->delivery.caller || group->verdict == FO_INTERRUPTED)
      fo_task_cancel(&member->task, &group->cause);
  }
}

void fo_group_halt(fo_group *group, fo_verdict verdict) {
  bool was_open = group->verdict == FO_OPEN;
  if (group->verdict != FO_INTERRUPTED)
    group->verdict = verdict;
  stop_starting(group);
  fo_cutoff_disarm(group->engine, &group->cutoff);
  /* The cancellation of the owner reaches the entries by itself, with its own reason. */
  if ((was_open || verdict == FO_INTERRUPTED) && !fo_task_cancelled(group->owner))
    cancel_members(group);
}

void fo_group_decide(fo_group *group, fo_result *result, int64_t entry) {
  fo_result_move(group->owner->root, &group->result, result);
  group->result_entry = entry;
  fo_group_halt(group, FO_DECIDED);
}

inline void fo_group_let_go(fo_group *group, fo_failure **failure) {
  if (*failure && (*failure)->engine_error)
    fo_failure_free(group->engine, *failure);
  else if (*failure)
    fo_failure_lose(group->owner->root, *failure);
  *failure = NULL;
}

static void next_turn(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_group *group = FO_CONTAINER(timer, fo_group, stagger_timer);
  group->credits++;
  fo_group_advance(group);
}

static void skip_watched(fo_group *group) {
  while (group->next_watched && *group->next_watched == group->admitted + 1) {
    group->next_watched++;
    group->admitted++;
  }
  if (group->input != FO_ITERATOR && group->admitted == group->total)
    group->stage = FO_EXHAUSTED;
}

static void start_entry(fo_group *group) {
  assert(group->active < group->limit && group->credits > 0);
  fo_member *entry = fo_group_add(group, &fo_entry_role);
  if (!entry)
    return;
  entry->number = ++group->admitted;
  entry->item = group->item;
  entry->promised = group->channel != NULL;
  group->item = 0;
  group->pulled = false;
  entry->task.waits_last = group->direct;
  if (group->context)
    entry->task.context = group->context;
  group->active++;
  /* An entry of a table has been waiting for its turn since the call. */
  if (group->input != FO_ITERATOR)
    FO_OBSERVE(&entry->task, queued_since, &entry->task, group->owner->wait_since);
  if (group->pool) {
    if (!(entry->slot = fo_slot_take(group->claim.pool))) {
      fo_group_halt(group, FO_OUT_OF_MEMORY);
      return;
    }
    entry->slot->task = &entry->task;
  }
  skip_watched(group);
  if (group->credits == FO_UNLIMITED)
    return;
  bool more = --group->credits == 0 && (group->stage == FO_STARTING || group->rule == FO_EACH);
  fo_time next = more ? fo_after(fo_now(group->engine), group->stagger) : FO_NEVER;
  fo_timer_start(group->engine, &group->stagger_timer, next, next_turn);
}

static inline bool has_room(const fo_group *group) {
  if (group->verdict != FO_OPEN || group->active >= group->limit || !group->credits ||
      group->delivery.caller || (group->stage != FO_STARTING && !group->pulled))
    return false;
  if (!group->delivery.ordered)
    return true;
  int64_t limit = group->pool ? group->claim.pool->limit : group->limit;
  return (group->admitted - group->delivery.done) / 2 < limit;
}

static bool inside_slot(const fo_group *group) {
  for (const fo_task *task = group->owner; task; task = task->parent)
    if (fo_group_holds(task, group->claim.pool))
      return true;
  return false;
}

/* For a group that has room. Returns whether to go on. */
static bool admit_one(fo_group *group) {
  fo_claim *claim = &group->claim;
  if (claim->pool && fo_list_linked(&claim->queued))
    return false;
  if (claim->pool && !group->accepted && fo_pool_overloaded(claim->pool)) {
    fo_group_halt(group, FO_OVERLOADED);
    return false;
  }
  if (group->input == FO_ITERATOR && !group->pulled) {
    fo_group_pull(group);
    return false;
  }
  group->accepted = true;
  if (claim->pool && !fo_pool_free(claim->pool))
    fo_claim_enqueue(claim, inside_slot(group));
  else
    start_entry(group);
  return true;
}

static void offer(fo_claim *claim) {
  fo_group *group = FO_CONTAINER(claim, fo_group, claim);
  if (has_room(group))
    start_entry(group);
  fo_group_advance(group);
}

void fo_group_use_pool(lua_State *L, fo_group *group, int index) {
  group->pool = fo_ref_take(L, group->engine, index);
  fo_claim_init(&group->claim, lua_touserdata(L, index), group->owner, offer);
}

static inline void conclude(fo_group *group) {
  if (!fo_list_empty(&group->members))
    return;
  if (group->verdict == FO_OPEN && group->stage != FO_STARTING && !group->pulled)
    fo_group_halt(group, group->stage == FO_STOPPING || group->skipped ? FO_STOPPED : FO_COMPLETE);
  if (group->verdict != FO_OPEN)
    fo_wait_complete(group->owner);
}

inline void fo_group_advance(fo_group *group) {
  if (group->delivery.waiting.least)
    fo_delivery_advance(group);
  while (has_room(group) && admit_one(group))
    continue;
  conclude(group);
}

static bool is_running_entry(const fo_member *member) {
  return member->number && member->task.started && !fo_task_decided(&member->task);
}

/* Without memory, the error does without the list. */
static void note_running(fo_group *group) {
  size_t count = 0;
  FO_EACH(link, &group->members) {
    count += is_running_entry(FO_CONTAINER(link, fo_member, link));
  }
  int64_t *next = group->running = calloc(count + 1, sizeof *next);
  FO_EACH(link, &group->members) {
    const fo_member *member = FO_CONTAINER(link, fo_member, link);
    if (next && is_running_entry(member))
      *next++ = member->number;
  }
}

static void cut_off(fo_cutoff *cutoff) {
  fo_group *group = FO_CONTAINER(cutoff, fo_group, cutoff);
  assert(group->verdict == FO_OPEN);
  if (cutoff->state == FO_CUTOFF_TIMED_OUT && group->input != FO_SINGLE)
    note_running(group);
  group->cause.is_deadline =
      cutoff->state == FO_CUTOFF_TIMED_OUT || fo_cutoff_deadline(cutoff) <= fo_now(group->engine);
  fo_group_halt(group, FO_CUT_OFF);
  fo_group_advance(group);
}

static void stop(fo_group *group) {
  if (group->stage == FO_STARTING)
    group->stage = FO_STOPPING;
  if (!group->pulled || group->channel)
    stop_starting(group);
  /* Unlike an iterator, a channel loses nothing when its pull is cut short. */
  if (group->channel && group->puller)
    fo_task_cancel(&group->puller->task, &group->cause);
}

static void stopped(fo_watch *watch) {
  fo_group *group = FO_CONTAINER(watch, fo_group, stop);
  stop(group);
  fo_group_advance(group);
}

void fo_group_watch_stop(lua_State *L, fo_group *group, int index) {
  fo_watch_start(L, &group->stop, index, stopped);
}

static void wind_down(void *subject) {
  fo_group *group = subject;
  group->delivery.muted = true;
  fo_group_halt(group, FO_INTERRUPTED);
  conclude(group);
}

static void release_combinator(fo_group *group) {
  fo_watch_stop(&group->stop);
  fo_delivery_drop(group);
  FO_REFS_DROP(group->engine, &group->custom_limit, &group->custom_run, &group->on_progress,
               &group->delivery.on_result, &group->delivery.on_failure, &group->item,
               &group->entries, &group->keys, &group->results, &group->winners);
  free(group->watched);
  free(group->running);
}

static void release(void *subject) {
  fo_group *group = subject;
  fo_engine *engine = group->engine;
  assert(fo_list_empty(&group->members));
  stop_starting(group);
  if (group->input != FO_SINGLE)
    release_combinator(group);
  fo_cutoff_stop(engine, &group->cutoff);
  if (!fo_list_empty(&group->resources))
    fo_resources_close(&group->resources);
  for (fo_link *link; (link = fo_list_shift(&group->held));)
    fo_group_let_go(group, &(fo_failure *){FO_CONTAINER(link, fo_failure, link)});
  fo_group_let_go(group, &group->result.failure);
  fo_values_drop(engine, &group->result.values);
  fo_values_drop(engine, &group->arguments);
  FO_REFS_DROP(engine, &group->pool, &group->function, &group->context, &group->cause.error,
               &group->halt_error);
  if (group->virtual_time)
    fo_clock_leave_virtual(engine);
  fo_free(engine, group, sizeof *group);
}

static void describe(void *subject, char *text, size_t size) {
  fo_group *group = subject;
  bool queued = group->pool && fo_list_linked(&group->claim.queued);
  const char *slot = queued ? ", queued for a pool slot" : "";
  if (queued && group->claim.pool->streaming)
    slot = ", queued for a pool slot, which an open stream keeps until it is closed";
  if (group->input == FO_SINGLE)
    (void)snprintf(text, size, "%s%s", group->call, slot);
  else
    (void)snprintf(text, size, "%s (%lld of %lld%s ended%s)", group->call, (long long)group->ended,
                   (long long)group->total, group->input == FO_ITERATOR ? " so far" : "", slot);
}

const fo_wait_kind fo_group_wait = {.name = "a group",
                                    .collect = fo_group_collect,
                                    .release = release,
                                    .describe = describe,
                                    .wind_down = wind_down};

int fo_group_park(lua_State *L, fo_group *group, fo_cutoff_options cutoff) {
  fo_wait_begin(group->owner, &fo_group_wait, group);
  skip_watched(group);
  if (group->verdict == FO_OPEN &&
      !fo_cutoff_start(L, group->engine, &group->cutoff, cutoff, cut_off))
    fo_group_halt(group, FO_CUT_OFF);
  else if (fo_group_hopeless(group))
    fo_group_halt(group, FO_AGGREGATE);
  if (group->stop.signal && fo_signal_aborted(group->stop.signal))
    stop(group);
  fo_group_advance(group);
  return fo_wait_suspend(L, group->owner);
}

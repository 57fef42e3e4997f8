/* A group's admission rule, and its end. Nothing here touches Lua values, so a timer, a signal or
 * a pool can drive a group from anywhere. */
#include "group/group.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bind/error.h"
#include "debug/trace.h"
#include "sched/host.h"
#include "sched/resource.h"
#include "sched/root.h"
#include "signal/state.h"
#include "task/spawn.h"

static void push_reason(lua_State *L, fo_cause *cause) {
  fo_group *group = FO_CONTAINER(cause, fo_group, cause);
  if (group->halted_by == FO_SIGNALLED) {
    fo_ref_push(L, group->signal.ref);
    fo_signal_push_reason(L, -1);
    lua_remove(L, -2);
  } else if (group->halted_by == FO_TIMED_OUT) {
    fo_group_push_halt_error(L, group);
  } else if (fo_result_failed(&group->result)) {
    fo_result_push_error(L, &group->result);
  } else {
    lua_pushnil(L);
  }
}

fo_group *fo_group_new(lua_State *L, fo_task *owner, const char *call, fo_rule rule) {
  fo_engine *engine = fo_task_engine(owner);
  fo_group *group = fo_cache_take(&engine->group_cache, sizeof *group);
  if (!group)
    fo_raise_no_memory(L);
  memset(group, 0, sizeof *group);
  group->owner = owner;
  group->engine = engine;
  group->call = call;
  group->rule = rule;
  group->quorum = 1;
  group->limit = group->credits = FO_UNLIMITED;
  group->timeout = FO_NEVER;
  group->cause.push_reason = push_reason;
  fo_list_init(&group->held);
  fo_list_init(&group->resources);
  return group;
}

const char *fo_group_origin(lua_State *L, fo_task *task, fo_site *site) {
  fo_site_of_task(L, task->parent, site);
  return ((fo_group *)task->starter)->call;
}

fo_task *fo_group_add(fo_group *group, const fo_role *role) {
  fo_task *task = fo_task_new(group->owner, role, group);
  if (task)
    group->tasks++;
  else
    fo_group_halt(group, FO_OUT_OF_MEMORY);
  return task;
}

void fo_group_retire(fo_task *task) {
  ((fo_group *)task->starter)->tasks--;
  fo_task_retire(task);
}

static void leave_queue(fo_group *group) {
  if (group->options.pool)
    fo_claim_withdraw(&group->options.claim);
}

static void stop_starting(fo_group *group) {
  leave_queue(group);
  fo_timer_stop(group->engine, &group->options.pace);
}

static void cancel_entries(fo_group *group) {
  fo_link *children = &group->owner->children;
  fo_link *link = children;
  for (int64_t i = 0; i < group->tasks; i++)
    link = link->previous;
  for (; link != children; link = link->next) {
    fo_task *task = FO_CONTAINER(link, fo_task, sibling);
    fo_future *watched = fo_source_watched(task);
    fo_task *child = watched ? fo_spawn_child(watched, group->owner) : NULL;
    if (child)
      fo_task_cancel(child, &group->cause);
    if (task != group->options.deliverer || group->verdict == FO_INTERRUPTED)
      fo_task_cancel(task, &group->cause);
  }
}

void fo_group_halt(fo_group *group, fo_verdict verdict) {
  bool was_open = group->verdict == FO_OPEN;
  if (was_open)
    group->halted_by = verdict;
  if (group->verdict != FO_INTERRUPTED)
    group->verdict = verdict;
  stop_starting(group);
  fo_timer_stop(group->engine, &group->deadline);
  /* The cancellation of the owner reaches the entries by itself, with its own reason. */
  if ((was_open || verdict == FO_INTERRUPTED) && !fo_task_cancelled(group->owner))
    cancel_entries(group);
}

void fo_group_decide(fo_group *group, fo_result *result, int64_t entry) {
  fo_result_move(group->owner->root, &group->result, result);
  group->result_entry = entry;
  fo_group_halt(group, FO_DECIDED);
}

void fo_group_let_go(fo_group *group, fo_failure *failure) {
  if (failure && failure->engine_error)
    fo_failure_free(group->engine, failure);
  else
    fo_failure_lose(group->owner->root, failure);
}

static void next_turn(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_group *group = FO_CONTAINER(timer, fo_group, options.pace);
  group->credits++;
  fo_group_advance(group);
}

static void skip_watched(fo_group *group) {
  while (group->next_watched && *group->next_watched == group->admitted + 1) {
    group->next_watched++;
    group->admitted++;
  }
  if (group->source != FO_ITERATOR && group->admitted == group->total)
    group->stage = FO_EXHAUSTED;
}

static void start_entry(fo_group *group) {
  fo_group_options *options = &group->options;
  fo_task *entry = fo_group_add(group, &fo_entry_role);
  if (!entry)
    return;
  entry->index = ++group->admitted;
  entry->item = options->item;
  options->item = 0;
  group->active++;
  /* An entry of a table has been waiting for its turn since the call. */
  if (group->source != FO_ITERATOR && fo_span_of(entry))
    fo_span_queued(entry, group->owner->wait_since);
  if (options->pool)
    fo_claim_take(&options->claim, entry->index);
  skip_watched(group);
  if (group->credits == FO_UNLIMITED)
    return;
  bool more = --group->credits == 0 && group->stage == FO_STARTING;
  fo_time next = more ? fo_after(fo_now(group->engine), options->stagger) : FO_NEVER;
  fo_timer_start(group->engine, &options->pace, next, next_turn);
}

static bool has_room(const fo_group *group) {
  const fo_group_options *options = &group->options;
  if (group->verdict != FO_OPEN || group->active >= group->limit || !group->credits ||
      options->deliverer)
    return false;
  if (group->stage != FO_STARTING && !options->item)
    return false;
  if (!options->ordered)
    return true;
  int64_t limit = options->pool ? options->claim.pool->limit : group->limit;
  return (group->admitted - options->delivered) / 2 < limit;
}

bool fo_group_holds(const fo_task *task, const fo_pool *pool) {
  return task->role == &fo_entry_role &&
         ((const fo_group *)task->starter)->options.claim.pool == pool;
}

static bool inside_slot(const fo_group *group) {
  for (const fo_task *task = group->owner; task; task = task->parent)
    if (fo_group_holds(task, group->options.claim.pool))
      return true;
  return false;
}

static void admit(fo_group *group) {
  fo_claim *claim = &group->options.claim;
  while (has_room(group)) {
    if (claim->pool && fo_list_linked(&claim->queued))
      return;
    if (claim->pool && !group->options.asked && fo_pool_overloaded(claim->pool)) {
      fo_group_halt(group, FO_OVERLOADED);
    } else if (group->source == FO_ITERATOR && !group->options.item) {
      fo_source_pull(group);
      return;
    } else if (claim->pool && !fo_pool_free(claim->pool)) {
      group->options.asked = true;
      fo_claim_enqueue(claim, inside_slot(group));
    } else {
      group->options.asked = true;
      start_entry(group);
    }
  }
}

static void offer(fo_claim *claim) {
  fo_group *group = FO_CONTAINER(claim, fo_group, options.claim);
  if (has_room(group))
    start_entry(group);
  fo_group_advance(group);
}

void fo_group_use_pool(fo_group *group, fo_pool *pool) {
  fo_claim_init(&group->options.claim, pool, offer);
}

static void conclude(fo_group *group) {
  if (group->tasks)
    return;
  if (group->verdict == FO_OPEN && group->stage != FO_STARTING && !group->options.item)
    fo_group_halt(group, group->stage == FO_STOPPING || group->skipped ? FO_STOPPED : FO_COMPLETE);
  if (group->verdict != FO_OPEN)
    fo_wait_complete(group->owner);
}

void fo_group_advance(fo_group *group) {
  if (group->options.undelivered.least)
    fo_delivery_advance(group);
  admit(group);
  conclude(group);
}

static void cut_short(fo_group *group, fo_verdict verdict) {
  if (group->verdict != FO_OPEN)
    return;
  fo_group_halt(group, verdict);
  fo_group_advance(group);
}

static void time_out(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  cut_short(FO_CONTAINER(timer, fo_group, deadline), FO_TIMED_OUT);
}

static void signalled(fo_watch *watch) {
  cut_short(FO_CONTAINER(watch, fo_group, signal), FO_SIGNALLED);
}

static void stop(fo_group *group) {
  if (group->stage == FO_STARTING)
    group->stage = FO_STOPPING;
  if (!group->options.item)
    stop_starting(group);
}

static void stopped(fo_watch *watch) {
  fo_group *group = FO_CONTAINER(watch, fo_group, options.stop);
  stop(group);
  fo_group_advance(group);
}

void fo_group_watch_signal(lua_State *L, fo_group *group, int index) {
  fo_watch_start(L, &group->signal, index, signalled);
}

void fo_group_watch_stop(lua_State *L, fo_group *group, int index) {
  fo_watch_start(L, &group->options.stop, index, stopped);
}

static void wind_down(void *subject) {
  fo_group *group = subject;
  group->options.muted = true;
  fo_group_halt(group, FO_INTERRUPTED);
  conclude(group);
}

static void release_options(fo_group *group) {
  fo_group_options *options = &group->options;
  stop_starting(group);
  fo_watch_stop(&options->stop);
  fo_delivery_drop(group);
  fo_ref *refs[] = {&options->pool,      &options->gate,       &options->gate_run,
                    &options->on_result, &options->on_failure, &options->on_progress,
                    &options->item,      &group->entries,      &group->keys,
                    &group->results,     &group->winners};
  for (size_t i = 0; i < sizeof refs / sizeof(fo_ref *); i++)
    fo_ref_drop(group->engine, refs[i]);
  free(group->watched);
}

static void release(void *subject) {
  fo_group *group = subject;
  fo_engine *engine = group->engine;
  if (group->source != FO_SINGLE || group->options.pool)
    release_options(group);
  fo_timer_stop(engine, &group->deadline);
  fo_watch_stop(&group->signal);
  fo_resources_close(&group->resources);
  for (fo_link *link; (link = fo_list_shift(&group->held));)
    fo_group_let_go(group, FO_CONTAINER(link, fo_failure, link));
  if (group->result.failure)
    fo_group_let_go(group, group->result.failure);
  fo_values_drop(engine, &group->result.values);
  fo_values_drop(engine, &group->arguments);
  fo_ref_drop(engine, &group->function);
  fo_ref_drop(engine, &group->cause.error);
  fo_ref_drop(engine, &group->options.halt_error);
  if (group->virtual_time)
    fo_clock_leave_virtual(engine);
  fo_cache_give(&engine->group_cache, group);
}

static void describe(void *subject, char *text, size_t size) {
  fo_group *group = subject;
  bool queued = group->options.pool && fo_list_linked(&group->options.claim.queued);
  const char *slot = queued ? ", queued for a pool slot" : "";
  if (group->source == FO_SINGLE)
    (void)snprintf(text, size, "%s%s", group->call, slot);
  else
    (void)snprintf(text, size, "%s (%lld of %lld%s ended%s)", group->call,
                   (long long)group->settled, (long long)group->total,
                   group->source == FO_ITERATOR ? " so far" : "", slot);
}

const fo_wait_kind fo_group_wait = {.name = "a group",
                                    .collect = fo_group_collect,
                                    .release = release,
                                    .describe = describe,
                                    .wind_down = wind_down};

int fo_group_park(lua_State *L, fo_group *group) {
  fo_task *owner = group->owner;
  fo_wait_begin(owner, &fo_group_wait, group);
  skip_watched(group);
  if (group->signal.signal && fo_signal_aborted(group->signal.signal))
    fo_group_halt(group, FO_SIGNALLED);
  else if (fo_group_hopeless(group))
    fo_group_halt(group, FO_AGGREGATE);
  else if (group->timeout != FO_NEVER && group->verdict == FO_OPEN)
    fo_timer_start(group->engine, &group->deadline, fo_after(fo_now(group->engine), group->timeout),
                   time_out);
  if (group->options.stop.signal && fo_signal_aborted(group->options.stop.signal))
    stop(group);
  fo_group_advance(group);
  return group->engine->host->park(L, owner);
}

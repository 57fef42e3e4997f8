/* A group's entries, and what the end of each one means under each rule. */
#include "bind/error.h"
#include "debug/trace.h"
#include "group/group.h"
#include "sched/root.h"

void fo_group_push_key(lua_State *L, const fo_group *group, int64_t entry) {
  if (!group->keys) {
    lua_pushinteger(L, (lua_Integer)entry);
    return;
  }
  fo_ref_push(L, group->keys);
  lua_rawgeti(L, -1, (int)entry);
  lua_replace(L, -2);
}

static void push_table_entry(lua_State *L, fo_task *entry) {
  fo_ref_push(L, ((fo_group *)entry->starter)->entries);
  lua_rawgeti(L, -1, (int)entry->index);
  lua_replace(L, -2);
}

static void push_own_function(lua_State *L, fo_task *entry) {
  fo_group *group = entry->starter;
  if (group->source == FO_WORK)
    push_table_entry(L, entry);
  else
    fo_ref_push(L, group->function);
}

static void push_function(lua_State *L, fo_task *entry) {
  fo_group *group = entry->starter;
  if (group->options.gate)
    fo_ref_push(L, group->options.gate_run);
  else
    push_own_function(L, entry);
}

static int push_arguments(lua_State *L, fo_task *entry) {
  fo_group *group = entry->starter;
  if (group->source == FO_SINGLE)
    return fo_values_push(L, &group->arguments);
  if (group->source != FO_ITERATOR && fo_group_delivers(group)) {
    push_table_entry(L, entry);
    entry->item = fo_ref_take(L, group->engine, -1);
    lua_pop(L, 1);
  }
  int count = 0;
  if (group->options.gate) {
    fo_ref_push(L, group->options.gate);
    push_own_function(L, entry);
    count = 2;
  }
  if (group->source == FO_WORK)
    return count;
  if (group->source == FO_ITERATOR)
    fo_ref_push(L, entry->item);
  else
    push_table_entry(L, entry);
  fo_group_push_key(L, group, entry->index);
  return count + 2;
}

/* An item that came from an iterator would be lost if it did not run. */
static bool withdrawn(fo_task *entry) {
  fo_group *group = entry->starter;
  const fo_signal *stop = group->options.stop.signal;
  return stop && group->source != FO_ITERATOR && fo_signal_aborted(stop);
}

/* Pops a value into one of the group's tables. */
static void record(lua_State *L, fo_ref table, int64_t index) {
  fo_ref_push(L, table);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, (int)index);
  lua_pop(L, 2);
}

static void hold_failure(fo_group *group, fo_task *entry) {
  if (entry->result.failure)
    fo_list_append(&group->held, &entry->result.failure->link);
  entry->result.failure = NULL;
}

static void keep_resources(fo_group *group, fo_task *entry) {
  fo_list_splice(&group->resources, &entry->resources);
}

/* An entry whose outcome was fixed before a timeout or a signal came still counts. */
static bool still_counts(const fo_group *group) {
  return group->verdict == FO_OPEN || fo_group_cut_short(group);
}

static void win(fo_group *group, fo_task *entry) {
  keep_resources(group, entry);
  if (group->source != FO_SINGLE && entry->result.outcome == FO_SUCCEEDED && fo_span_of(entry))
    fo_span_won(entry);
}

bool fo_group_hopeless(const fo_group *group) {
  if (group->rule != FO_ANY && group->rule != FO_SOME)
    return false;
  bool counted = group->source != FO_ITERATOR || group->stage == FO_EXHAUSTED;
  return counted && group->successes + (group->total - group->settled) < group->quorum;
}

/* For `any` and `some`. Returns whether the entry gave an answer. */
static bool settle_quorum(lua_State *L, fo_group *group, fo_task *entry) {
  fo_result *result = &entry->result;
  if (result->outcome == FO_SUCCEEDED && result->values.first) {
    win(group, entry);
    if (group->rule == FO_ANY) {
      fo_group_decide(group, result, 0);
      return true;
    }
    fo_ref_push(L, result->values.first);
    record(L, group->winners, group->successes + 1);
    if (group->successes + 1 == group->quorum)
      fo_group_halt(group, FO_COMPLETE);
    return true;
  }
  if (result->outcome == FO_SUCCEEDED)
    fo_error_push(L, group->engine, "empty", "the entry returned nil");
  else
    fo_result_push_error(L, result);
  record(L, group->results, entry->index);
  hold_failure(group, entry);
  return false;
}

static void settle_outcome(lua_State *L, fo_group *group, fo_task *entry) {
  fo_result *result = &entry->result;
  bool fulfilled = result->outcome == FO_SUCCEEDED;
  if (fulfilled)
    fo_ref_push(L, result->values.first);
  else
    fo_result_push_error(L, result);
  fo_group_wrap_outcome(L, fulfilled);
  if (result->failure) {
    fo_ref_push(L, result->failure->traceback);
    lua_setfield(L, -2, "traceback");
  }
  record(L, group->results, entry->index);
  hold_failure(group, entry);
  keep_resources(group, entry);
}

static bool is_deadlock(lua_State *L, fo_group *group, const fo_failure *failure) {
  if (!failure || !failure->engine_error)
    return false;
  fo_ref_push(L, failure->error);
  bool deadlock = fo_is_error(L, group->engine, -1, "deadlock");
  lua_pop(L, 1);
  return deadlock;
}

/* Returns whether the entry counts as a success. */
static bool apply_rule(lua_State *L, fo_group *group, fo_task *entry) {
  fo_result *result = &entry->result;
  bool succeeded = result->outcome == FO_SUCCEEDED;
  bool fatal = group->rule == FO_ALL || (group->rule == FO_EACH && !group->options.on_failure);
  if (group->rule == FO_RACE) {
    win(group, entry);
    fo_group_decide(group, result, 0);
  } else if (!succeeded && (fatal || is_deadlock(L, group, result->failure))) {
    fo_group_decide(group, result, entry->index);
    /* Nothing is left for a callback to be told. */
    result->outcome = FO_UNDECIDED;
  } else if (group->rule == FO_ANY || group->rule == FO_SOME) {
    return settle_quorum(L, group, entry);
  } else if (group->rule == FO_ALL_SETTLED) {
    settle_outcome(L, group, entry);
  } else {
    keep_resources(group, entry);
    if (group->rule == FO_ALL) {
      if (result->values.first)
        fo_ref_push(L, result->values.first);
      else
        lua_pushboolean(L, false);
      record(L, group->results, entry->index);
    }
  }
  return succeeded;
}

static void report_progress(lua_State *L, fo_group *group) {
  fo_ref_push(L, group->options.on_progress);
  lua_pushinteger(L, (lua_Integer)group->settled);
  if (group->source == FO_ITERATOR)
    lua_pushnil(L);
  else
    lua_pushinteger(L, (lua_Integer)group->total);
  fo_result result = {.outcome = FO_RAISED, .failure = fo_call_back(L, group->engine, 2)};
  if (!result.failure)
    return;
  if (fo_result_failed(&group->result))
    fo_failure_lose(group->owner->root, result.failure);
  else
    fo_group_decide(group, &result, 0);
}

static void count(lua_State *L, fo_group *group, fo_task *entry) {
  bool succeeded = apply_rule(L, group, entry);
  group->settled++;
  group->successes += succeeded;
  if (!succeeded && group->credits != FO_UNLIMITED)
    group->credits++;
  if (fo_group_cut_short(group) && group->stage == FO_EXHAUSTED && group->settled == group->total)
    group->verdict = FO_OPEN;
  if (group->verdict == FO_OPEN && fo_group_hopeless(group))
    fo_group_halt(group, FO_AGGREGATE);
  if (group->options.on_progress)
    report_progress(L, group);
}

static void give_slot(fo_group *group, int64_t entry, bool used) {
  group->active--;
  if (group->options.pool)
    fo_claim_give(&group->options.claim, entry, used);
}

void fo_entry_ended(lua_State *L, fo_task *entry) {
  fo_group *group = entry->starter;
  if (entry->result.outcome != FO_CANCELLED) {
    if (still_counts(group))
      count(L, group, entry);
  } else if (!entry->started) {
    group->skipped = true;
  } else if (group->rule == FO_ALL_SETTLED) {
    lua_pushboolean(L, true); /* started, but cut short */
    record(L, group->results, entry->index);
  }

  fo_group_retire(entry);
  bool had_slot = entry->role == &fo_entry_role;
  bool used = entry->started;
  int64_t index = entry->index;
  if (fo_group_delivers(group)) {
    /* A callback holds back the start that the slot would otherwise allow. */
    fo_delivery_add(group, entry);
    fo_delivery_advance(group);
  } else {
    if (entry->result.failure)
      fo_group_let_go(group, entry->result.failure);
    entry->result.failure = NULL;
    fo_task_free(entry);
  }
  if (had_slot)
    give_slot(group, index, used);
  fo_group_advance(group);
}

static void dropped(fo_task *entry) {
  give_slot(entry->starter, entry->index, entry->started);
}

const fo_role fo_entry_role = {.push_function = push_function,
                               .push_arguments = push_arguments,
                               .withdrawn = withdrawn,
                               .ended = fo_entry_ended,
                               .dropped = dropped,
                               .origin = fo_group_origin};

/* A group's entries, and what the end of each one means under each rule. */
#include "group/group.h"

void fo_group_push_key(lua_State *L, const fo_group *group, int64_t entry) {
  if (!group->keys) {
    lua_pushinteger(L, (lua_Integer)entry);
    return;
  }
  fo_ref_push(L, group->keys);
  lua_rawgeti(L, -1, (int)entry);
  lua_replace(L, -2);
}

static int64_t number_of(const fo_task *entry) {
  return ((const fo_member *)entry)->number;
}

static void push_table_entry(lua_State *L, fo_task *entry) {
  fo_ref_push(L, fo_group_of(entry)->entries);
  lua_rawgeti(L, -1, (int)number_of(entry));
  lua_replace(L, -2);
}

static void push_own_function(lua_State *L, fo_task *entry) {
  fo_group *group = fo_group_of(entry);
  if (group->input == FO_WORK)
    push_table_entry(L, entry);
  else
    fo_ref_push(L, group->function);
}

static void push_function(lua_State *L, fo_task *entry) {
  fo_group *group = fo_group_of(entry);
  if (group->custom_limit)
    fo_ref_push(L, group->custom_run);
  else
    push_own_function(L, entry);
}

static void keep_item(lua_State *L, fo_member *entry) {
  fo_group *group = entry->group;
  if (group->input == FO_ITERATOR ? !entry->promised : !fo_group_delivers(group))
    return;
  fo_refs_reserve(L, group->engine, 1);
  if (entry->promised)
    fo_channel_take(L, group->entries);
  else
    push_table_entry(L, &entry->task);
  entry->promised = false;
  entry->item = fo_ref_take(L, group->engine, -1);
  lua_pop(L, 1);
}

static int push_arguments(lua_State *L, fo_task *entry) {
  fo_group *group = fo_group_of(entry);
  if (group->pool)
    fo_slot_use(((fo_member *)entry)->slot);
  if (group->input == FO_SINGLE)
    return fo_values_push(L, &group->arguments);
  keep_item(L, (fo_member *)entry);
  int count = 0;
  if (group->custom_limit) {
    fo_ref_push(L, group->custom_limit);
    push_own_function(L, entry);
    count = 2;
  }
  if (group->input == FO_WORK)
    return count;
  if (group->input == FO_ITERATOR)
    fo_ref_push(L, ((fo_member *)entry)->item);
  else
    push_table_entry(L, entry);
  fo_group_push_key(L, group, number_of(entry));
  return count + 2;
}

/* An item that came from an iterator would be lost if it did not run. */
static bool withdrawn(fo_task *entry) {
  fo_group *group = fo_group_of(entry);
  const fo_signal *stop = group->stop.signal;
  return stop && group->input != FO_ITERATOR && fo_signal_aborted(stop);
}

/* Pops a value into one of the group's tables. */
static void record(lua_State *L, fo_ref table, int64_t index) {
  fo_ref_push(L, table);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, (int)index);
  lua_pop(L, 2);
}

/* The same for an anchored value. A nil becomes false, which leaves no hole. */
static void record_anchored(lua_State *L, fo_ref table, int64_t index, fo_ref value) {
  fo_ref_push(L, table);
  if (value)
    fo_ref_push(L, value);
  else
    lua_pushboolean(L, false);
  lua_rawseti(L, -2, (int)index);
  lua_pop(L, 1);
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
  return group->verdict == FO_OPEN || group->verdict == FO_CUT_OFF;
}

/* A stream that was only dropped must not keep a slot until it is collected. */
static bool may_hold_stream(lua_State *L, const fo_values *values) {
  int top = lua_gettop(L);
  bool found = false;
  for (int count = fo_values_push(L, values); count > 0; count--) {
    int type = lua_type(L, top + count);
    found |= type == LUA_TTABLE || type == LUA_TFUNCTION || type == LUA_TUSERDATA;
  }
  lua_settop(L, top);
  return found;
}

/* A call that ends with this entry leaves its slot to the streams that it hands on. One that goes
 * on cannot: nobody could close them before it returned. */
static inline void win(lua_State *L, fo_group *group, fo_task *entry) {
  fo_slot **slot = &((fo_member *)entry)->slot;
  if (*slot && group->rule != FO_SOME && !fo_list_empty(&entry->resources) &&
      may_hold_stream(L, &entry->result.values) &&
      fo_slot_leave_to_streams(L, *slot, &entry->resources, group->pool))
    *slot = NULL;
  keep_resources(group, entry);
  if (group->input != FO_SINGLE && entry->result.outcome == FO_SUCCEEDED)
    FO_OBSERVE(entry, won, entry);
}

bool fo_group_hopeless(const fo_group *group) {
  if (group->rule != FO_ANY && group->rule != FO_SOME)
    return false;
  bool counted = group->input != FO_ITERATOR || group->stage == FO_EXHAUSTED;
  return counted && group->successes + (group->total - group->ended) < group->quorum;
}

/* For `any` and `some`. Returns whether the entry gave an answer. */
static bool count_answer(lua_State *L, fo_group *group, fo_task *entry) {
  fo_result *result = &entry->result;
  if (result->outcome == FO_SUCCEEDED && result->values.first) {
    win(L, group, entry);
    if (group->rule == FO_ANY) {
      fo_group_decide(group, result, 0);
      return true;
    }
    record_anchored(L, group->winners, group->successes + 1, result->values.first);
    if (group->successes + 1 == group->quorum)
      fo_group_halt(group, FO_COMPLETE);
    return true;
  }
  if (result->outcome == FO_SUCCEEDED)
    fo_error_push(L, group->engine, "empty", "the entry returned nil");
  else
    fo_result_push_error(L, result);
  record(L, group->results, number_of(entry));
  hold_failure(group, entry);
  return false;
}

static void record_outcome(lua_State *L, fo_group *group, fo_task *entry) {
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
  record(L, group->results, number_of(entry));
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
  bool fatal = group->rule == FO_ALL || (group->rule == FO_EACH && !group->delivery.on_failure);
  if (group->rule == FO_RACE) {
    win(L, group, entry);
    fo_group_decide(group, result, 0);
  } else if (!succeeded && (fatal || is_deadlock(L, group, result->failure))) {
    fo_group_decide(group, result, number_of(entry));
    /* Nothing is left for a callback to be told. */
    result->outcome = FO_UNDECIDED;
  } else if (group->rule == FO_ANY || group->rule == FO_SOME) {
    return count_answer(L, group, entry);
  } else if (group->rule == FO_ALL_SETTLED) {
    record_outcome(L, group, entry);
  } else {
    keep_resources(group, entry);
    if (group->rule == FO_ALL)
      record_anchored(L, group->results, number_of(entry), result->values.first);
  }
  return succeeded;
}

/* Calls a function that cannot wait. If it raises, so does the call. */
static void call_back(lua_State *L, fo_group *group, int arguments) {
  fo_result result = {.outcome = FO_RAISED,
                      .failure =
                          fo_call_back_in(L, group->engine, group->owner->context, arguments)};
  if (!result.failure)
    return;
  if (fo_result_failed(&group->result))
    fo_failure_lose(group->owner->root, result.failure);
  else
    fo_group_decide(group, &result, 0);
}

int64_t fo_custom_limit_read(lua_State *L, int index, const char *call) {
  /* Entries queue inside the pool, so one that has only a rate must not be given them all. */
  enum { WITHOUT_LIMIT = 1024 };
  lua_getfield(L, index, "stats");
  lua_pushvalue(L, index);
  lua_call(L, 1, 1);
  if (lua_istable(L, -1))
    lua_getfield(L, -1, "limit");
  int64_t limit = fo_check_count(L, -1, 1, call, "the limit in the pool's stats");
  return limit == FO_UNLIMITED ? WITHOUT_LIMIT : limit;
}

static int follow_custom_limit(lua_State *L) {
  fo_group *group = lua_touserdata(L, 1);
  fo_ref_push(L, group->custom_limit);
  group->limit = fo_custom_limit_read(L, 2, group->call);
  return 0;
}

static void report_progress(lua_State *L, fo_group *group) {
  fo_ref_push(L, group->on_progress);
  lua_pushinteger(L, (lua_Integer)group->ended);
  if (group->input == FO_ITERATOR)
    lua_pushnil(L);
  else
    lua_pushinteger(L, (lua_Integer)group->total);
  call_back(L, group, 2);
}

static void count(lua_State *L, fo_group *group, fo_task *entry) {
  bool succeeded = apply_rule(L, group, entry);
  group->ended++;
  group->successes += succeeded;
  if (!succeeded && group->credits != FO_UNLIMITED)
    group->credits++;
  if (group->verdict == FO_CUT_OFF && group->stage == FO_EXHAUSTED && group->ended == group->total)
    group->verdict = FO_OPEN;
  if (group->verdict == FO_OPEN && fo_group_hopeless(group))
    fo_group_halt(group, FO_AGGREGATE);
  if (group->on_progress)
    report_progress(L, group);
}

static void note_end(lua_State *L, fo_group *group, fo_task *entry) {
  if (entry->result.outcome != FO_CANCELLED) {
    if (still_counts(group))
      count(L, group, entry);
  } else if (!entry->started) {
    group->skipped = true;
  } else if (group->rule == FO_ALL_SETTLED) {
    lua_pushboolean(L, true); /* started, but cut short */
    record(L, group->results, number_of(entry));
  }
  if (group->rule == FO_EACH)
    fo_group_follow_list(L, group);
  if (group->custom_limit && group->verdict == FO_OPEN && group->stage == FO_STARTING) {
    lua_pushcfunction(L, follow_custom_limit);
    lua_pushlightuserdata(L, group);
    call_back(L, group, 1);
  }
}

void fo_entry_ended(lua_State *L, fo_task *task) {
  fo_member *entry = (fo_member *)task;
  fo_group *group = entry->group;
  note_end(L, group, task);
  fo_member_retire(task);
  fo_slot *slot = entry->slot;
  bool admitted = task->role == &fo_entry_role;
  bool used = task->started;
  entry->slot = NULL;
  fo_member_forgo_item(entry);
  if (fo_group_delivers(group)) {
    /* A callback holds back the start that the slot would otherwise allow. */
    fo_delivery_add(group, entry);
    fo_delivery_advance(group);
  } else {
    fo_group_let_go(group, &task->result.failure);
    fo_member_free(task);
  }
  group->active -= admitted;
  if (slot)
    fo_slot_give(slot, used);
  fo_group_advance(group);
}

bool fo_group_holds(const fo_task *task, const fo_pool *pool) {
  return task->role == &fo_entry_role && fo_group_of(task)->claim.pool == pool;
}

static void unblocked(fo_task *task) {
  fo_slot *slot = ((fo_member *)task)->slot;
  if (slot) {
    fo_list_remove(&slot->link);
    fo_list_append(&slot->pool->slots, &slot->link);
  }
}

const fo_role fo_entry_role = {.push_function = push_function,
                               .push_arguments = push_arguments,
                               .withdrawn = withdrawn,
                               .ended = fo_entry_ended,
                               .dropped = fo_member_free,
                               .origin = fo_group_origin,
                               .deadline = fo_group_deadline,
                               .unblocked = unblocked};

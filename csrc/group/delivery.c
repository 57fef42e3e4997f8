/* The callbacks of `each`. An ended entry waits here for its turn, and each call is a task of its
 * own. The entry being delivered stays first in the heap, whatever else ends meanwhile. */
#include "group/group.h"

static fo_member *next_entry(const fo_group *group) {
  fo_heap_node *node = group->delivery.waiting.least;
  return node ? FO_CONTAINER(node, fo_member, turn) : NULL;
}

static void discard(fo_group *group, fo_member *entry) {
  fo_heap_remove(&group->delivery.waiting, &entry->turn);
  fo_group_let_go(group, &entry->task.result.failure);
  fo_member_free(&entry->task);
  group->delivery.done++;
}

void fo_delivery_add(fo_group *group, fo_member *entry) {
  fo_delivery *delivery = &group->delivery;
  entry->turn = (fo_heap_node){.key = delivery->ordered ? entry->number : ++delivery->added};
  fo_heap_insert(&delivery->waiting, &entry->turn);
}

void fo_delivery_drop(fo_group *group) {
  for (fo_member *entry; (entry = next_entry(group));)
    discard(group, entry);
}

static fo_ref callback_for(const fo_group *group, const fo_task *entry) {
  if (entry->result.outcome == FO_SUCCEEDED)
    return group->delivery.on_result;
  bool cut = entry->result.outcome == FO_CANCELLED && entry->started;
  return cut || fo_result_failed(&entry->result) ? group->delivery.on_failure : 0;
}

static void push_function(lua_State *L, fo_task *caller) {
  fo_group *group = fo_group_of(caller);
  fo_ref_push(L, callback_for(group, &next_entry(group)->task));
}

static int push_arguments(lua_State *L, fo_task *caller) {
  fo_group *group = fo_group_of(caller);
  fo_member *entry = next_entry(group);
  fo_result *result = &entry->task.result;
  if (result->outcome == FO_SUCCEEDED)
    fo_ref_push(L, result->values.first);
  else if (result->outcome != FO_CANCELLED)
    fo_result_push_error(L, result);
  else if (group->verdict == FO_DECIDED)
    fo_result_push_error(L, &group->result);
  else
    fo_group_push_halt_error(L, group);
  if (result->failure) {
    fo_ref_push(L, result->failure->traceback);
    fo_traceback_pass(L, caller);
  }
  fo_failure_free(group->engine, result->failure);
  result->failure = NULL;
  fo_group_push_key(L, group, entry->number);
  fo_ref_push(L, entry->item);
  return 3;
}

static void delivered(lua_State *L, fo_task *caller) {
  fo_group *group = fo_group_of(caller);
  fo_member *entry = next_entry(group);
  fo_group_follow_list(L, group);
  group->delivery.caller = NULL;
  fo_list_splice(&group->resources, &caller->resources);
  fo_member_retire(caller);
  if (fo_result_failed(&caller->result)) {
    group->delivery.muted = true;
    if (group->verdict != FO_DECIDED)
      fo_group_decide(group, &caller->result, entry->number);
  }
  fo_member_free(caller);
  discard(group, entry);
  fo_group_advance(group);
}

static const fo_role caller_role = {.push_function = push_function,
                                    .push_arguments = push_arguments,
                                    .ended = delivered,
                                    .dropped = fo_member_free,
                                    .origin = fo_group_origin};

void fo_delivery_advance(fo_group *group) {
  fo_delivery *delivery = &group->delivery;
  delivery->muted |= group->verdict == FO_OUT_OF_MEMORY || group->verdict == FO_OVERLOADED;
  for (fo_member *entry; !delivery->caller && !delivery->muted && (entry = next_entry(group));) {
    /* A future can be ahead of entries that will now never start. */
    bool gap_may_fill = !fo_list_empty(&group->members) ||
                        (group->verdict == FO_OPEN && group->stage == FO_STARTING);
    if (entry->turn.key != delivery->done + 1 && gap_may_fill)
      return;
    if (callback_for(group, &entry->task)) {
      delivery->caller = fo_group_add(group, &caller_role);
      return;
    }
    /* Results in input order never skip an entry that ran. */
    if (delivery->ordered && entry->task.started && entry->task.result.outcome != FO_SUCCEEDED)
      delivery->muted = true;
    discard(group, entry);
  }
}

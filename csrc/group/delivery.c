/* The callbacks of `each`. An ended entry waits here for its turn, and each call is a task of its
 * own, which owns the entry that it delivers. */
#include "group/group.h"
#include "sched/root.h"

static fo_task *next_entry(const fo_group *group) {
  fo_heap_node *node = group->options.undelivered.least;
  return node ? FO_CONTAINER(node, fo_task, timer.node) : NULL;
}

static void discard(fo_group *group, fo_task *entry) {
  fo_heap_remove(&group->options.undelivered, &entry->timer.node);
  fo_group_let_go(group, entry->result.failure);
  entry->result.failure = NULL;
  fo_task_free(entry);
  group->options.delivered++;
}

void fo_delivery_add(fo_group *group, fo_task *entry) {
  fo_group_options *options = &group->options;
  entry->timer.node.key = options->ordered ? entry->index : ++options->finished;
  fo_heap_insert(&options->undelivered, &entry->timer.node);
}

void fo_delivery_drop(fo_group *group) {
  for (fo_task *entry; (entry = next_entry(group));)
    discard(group, entry);
}

static fo_ref callback_for(const fo_group *group, const fo_task *entry) {
  if (entry->result.outcome == FO_SUCCEEDED)
    return group->options.on_result;
  bool cut = entry->result.outcome == FO_CANCELLED && entry->started;
  return cut || fo_result_failed(&entry->result) ? group->options.on_failure : 0;
}

/* The entry being delivered stays first in the heap, whatever else ends meanwhile. */
static void push_function(lua_State *L, fo_task *deliverer) {
  fo_group *group = deliverer->starter;
  fo_ref_push(L, deliverer->index ? group->options.on_result : group->options.on_failure);
}

static int push_arguments(lua_State *L, fo_task *deliverer) {
  fo_group *group = deliverer->starter;
  fo_task *entry = next_entry(group);
  fo_result *result = &entry->result;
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
    fo_traceback_pass(L, deliverer);
  }
  fo_failure_free(group->engine, result->failure);
  result->failure = NULL;
  fo_group_push_key(L, group, entry->index);
  fo_ref_push(L, entry->item);
  return 3;
}

static void delivered(lua_State *L, fo_task *deliverer) {
  (void)L;
  fo_group *group = deliverer->starter;
  fo_task *entry = next_entry(group);
  group->options.deliverer = NULL;
  fo_list_splice(&group->resources, &deliverer->resources);
  fo_group_retire(deliverer);
  if (fo_result_failed(&deliverer->result)) {
    group->options.muted = true;
    if (group->verdict != FO_DECIDED)
      fo_group_decide(group, &deliverer->result, entry->index);
  }
  fo_task_free(deliverer);
  discard(group, entry);
  fo_group_advance(group);
}

static const fo_role deliverer_role = {.push_function = push_function,
                                       .push_arguments = push_arguments,
                                       .ended = delivered,
                                       .origin = fo_group_origin};

void fo_delivery_advance(fo_group *group) {
  fo_group_options *options = &group->options;
  options->muted |= group->verdict == FO_OUT_OF_MEMORY || group->verdict == FO_OVERLOADED;
  for (fo_task *entry; !options->deliverer && !options->muted && (entry = next_entry(group));) {
    /* A future can be ahead of entries that will now never start. */
    bool gap_may_fill = group->tasks || (group->verdict == FO_OPEN && group->stage == FO_STARTING);
    if (entry->timer.node.key != options->delivered + 1 && gap_may_fill)
      return;
    if (callback_for(group, entry)) {
      options->deliverer = fo_group_add(group, &deliverer_role);
      if (options->deliverer)
        options->deliverer->index = entry->result.outcome == FO_SUCCEEDED;
      return;
    }
    /* Results in input order never skip an entry that ran. */
    if (options->ordered && entry->started && entry->result.outcome != FO_SUCCEEDED)
      options->muted = true;
    discard(group, entry);
  }
}

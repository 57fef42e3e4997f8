/* Entries that are not known or not run by the group itself: a list that grows, tasks and futures
 * that it watches, and an iterator. A watched entry is a task without a function, and each pull of
 * an iterator is a task too. */
#include <stdlib.h>

#include "group/group.h"
#include "task/spawn.h"
#include "task/uncollected.h"

void fo_group_follow_list(lua_State *L, fo_group *group) {
  if (group->input != FO_ITEMS || group->keys)
    return;
  fo_ref_push(L, group->entries);
  for (; group->total < INT32_MAX; group->total++) {
    lua_rawgeti(L, -1, (int)group->total + 1);
    bool more = !lua_isnil(L, -1);
    lua_pop(L, 1);
    if (!more)
      break;
  }
  lua_pop(L, 1);
  if (group->stage != FO_EXHAUSTED || group->total == group->admitted)
    return;
  bool stopped = group->stop.signal && fo_signal_aborted(group->stop.signal);
  group->stage = stopped ? FO_STOPPING : FO_STARTING;
  /* The cutoff had been overturned because nothing seemed to be left. */
  if (group->verdict == FO_OPEN && group->cutoff.state != FO_CUTOFF_PENDING)
    fo_group_halt(group, FO_CUT_OFF);
}

static const fo_role watcher_role;

fo_future *fo_group_watched(const fo_task *task) {
  return task->role == &watcher_role && task->wait ? ((fo_queue_wait *)task->wait_subject)->object
                                                   : NULL;
}

/* The caller's own child is cancelled along with its watcher, and must have ended on return. */
static void lose_interest(void *subject) {
  fo_queue_wait *wait = subject;
  if (!fo_spawn_child(wait->object, wait->waiter.task->parent))
    fo_wait_complete(wait->waiter.task);
}

static const fo_wait_kind watch_kind = {
    .name = "a task or a future", .release = fo_future_release, .wind_down = lose_interest};

static void take_watched(lua_State *L, fo_task *task) {
  fo_group *group = fo_group_of(task);
  fo_result *result = &task->result;
  fo_future *future = fo_group_watched(task);
  int top = lua_gettop(L);
  result->outcome = FO_CANCELLED;
  if (!future)
    return;
  fo_ref_push(L, ((fo_queue_wait *)task->wait_subject)->object_ref);
  ((fo_member *)task)->item = fo_ref_take(L, group->engine, -1);
  /* A child that failed and then lost is the group's to account for, not its parent's. */
  if (!task->cause || fo_uncollected_by(future, task->parent)) {
    int count = fo_future_collect(L, group->engine);
    if (count == FO_RAISE) {
      fo_ref *traceback = &fo_task_extras(L, task)->traceback;
      fo_ref_set(L, group->engine, traceback, -1);
      result->failure = fo_failure_new(L, group->engine, -2, traceback);
    } else {
      fo_values_take(L, group->engine, &result->values, top + 1, fo_values_prepare(L, top + 1));
    }
    result->outcome = future->outcome == FO_CANCELLED ? FO_RETURNED_FAILURE : future->outcome;
  }
  lua_settop(L, top);
}

static const fo_role watcher_role = {.woken = take_watched,
                                     .ended = fo_entry_ended,
                                     .deadline = fo_group_deadline,
                                     .dropped = fo_member_free,
                                     .origin = fo_group_origin};

/* Watches the future at the top. */
static bool watch(lua_State *L, fo_group *group, int64_t number) {
  fo_member *entry = fo_group_add(group, &watcher_role);
  if (!entry)
    return false;
  fo_task *task = &entry->task;
  fo_queue_wait *wait = fo_future_join(L, task, lua_gettop(L), FO_NO_CUTOFF, group->call);
  entry->number = number;
  task->started = true;
  if (wait)
    fo_wait_begin(task, &watch_kind, wait);
  else
    fo_wait_complete(task);
  return wait != NULL;
}

void fo_group_watch(lua_State *L, fo_group *group, int64_t count) {
  int64_t *numbers = calloc((size_t)count + 1, sizeof *numbers);
  group->watched = group->next_watched = numbers;
  bool healthy = numbers != NULL;
  fo_ref_push(L, group->entries);
  for (int64_t i = 1, found = 0; healthy && found < count && i <= group->total; i++) {
    lua_rawgeti(L, -1, (int)i);
    fo_future *future = fo_future_test(L, -1);
    if (future) {
      numbers[found++] = i;
      healthy = watch(L, group, i);
    }
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  if (!healthy)
    fo_group_halt(group, FO_OUT_OF_MEMORY);
}

static void push_iterator(lua_State *L, fo_task *puller) {
  fo_ref_push(L, fo_group_of(puller)->entries);
}

static bool pull_withdrawn(fo_task *puller) {
  return fo_group_of(puller)->stage != FO_STARTING;
}

static void pulled(lua_State *L, fo_task *puller) {
  (void)L;
  fo_group *group = fo_group_of(puller);
  fo_result *result = &puller->result;
  group->puller = NULL;
  /* What an iterator opens, it may need for its next pull. */
  fo_list_splice(&group->resources, &puller->resources);
  fo_member_retire(puller);
  if (fo_result_failed(result) && group->verdict == FO_OPEN) {
    fo_group_decide(group, result, 0);
  } else if (result->outcome == FO_SUCCEEDED && (result->values.first || group->pulled)) {
    group->pulled = true;
    group->item = result->values.first;
    result->values.first = 0;
    group->total++;
  } else if (result->outcome == FO_SUCCEEDED) {
    group->stage = FO_EXHAUSTED;
    if (group->verdict == FO_OPEN && fo_group_hopeless(group))
      fo_group_halt(group, FO_AGGREGATE);
  }
  fo_member_free(puller);
  fo_group_advance(group);
}

static const fo_role puller_role = {.push_function = push_iterator,

                                    .withdrawn = pull_withdrawn,
                                    .ended = pulled,
                                    .dropped = fo_member_free,
                                    .deadline = fo_group_deadline,
                                    .origin = fo_group_origin};

static void channel_ready(lua_State *L, fo_task *puller) {
  fo_group *group = fo_group_of(puller);
  puller->result.outcome = puller->cause || !puller->wait ? FO_CANCELLED : FO_SUCCEEDED;
  if (puller->result.outcome == FO_CANCELLED)
    return;
  group->pulled = fo_channel_keep_promise(group->channel);
  fo_channel_push_error(L, group->entries);
  if (group->pulled || lua_isnil(L, -1))
    lua_pop(L, 1);
  else
    fo_result_fail(L, puller->root, &puller->result);
}

static const fo_role receiver_role = {
    .woken = channel_ready, .ended = pulled, .dropped = fo_member_free, .origin = fo_group_origin};

void fo_group_pull(fo_group *group) {
  if (group->puller)
    return;
  group->puller = fo_group_add(group, group->channel ? &receiver_role : &puller_role);
  if (group->channel && group->puller && !fo_channel_await(group->channel, &group->puller->task)) {
    fo_wait_complete(&group->puller->task);
    fo_group_halt(group, FO_OUT_OF_MEMORY);
  }
}

/* Where a group's entries come from: a table, an iterator, or tasks and futures that it watches.
 * A watched entry is a task without a function, and each pull of an iterator is a task too. */
#include <stdlib.h>
#include <string.h>

#include "bind/error.h"
#include "group/group.h"
#include "sched/root.h"
#include "task/spawn.h"

typedef struct sort_key {
  const char *name; /* NULL for a number, which sorts first */
  size_t length;
  double number;
  int position;
} sort_key;

static int compare_keys(const void *left, const void *right) {
  const sort_key *a = left;
  const sort_key *b = right;
  if (!a->name != !b->name)
    return a->name ? 1 : -1;
  if (!a->name)
    return (a->number > b->number) - (a->number < b->number);
  int order = memcmp(a->name, b->name, a->length < b->length ? a->length : b->length);
  return order ? order : (a->length > b->length) - (a->length < b->length);
}

/* Pushes the table's values and its keys as two lists, in the order of the keys. */
static fo_table_shape read_keyed(lua_State *L, int index, const char *call) {
  fo_table_shape shape = {0};
  int base = lua_gettop(L);
  lua_newtable(L);
  for (lua_pushnil(L); lua_next(L, index);) {
    int type = lua_type(L, -2);
    if (type != LUA_TSTRING && type != LUA_TNUMBER)
      fo_expected(L, -2, call, "each key", "a number or a name");
    shape.named |= type == LUA_TSTRING;
    lua_pop(L, 1);
    lua_pushvalue(L, -1);
    lua_rawseti(L, base + 1, (int)++shape.count);
  }
  int count = (int)shape.count;
  sort_key *keys = fo_new_userdata(L, (size_t)count * sizeof *keys);
  for (int i = 0; i < count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, base + 1, i + 1);
    keys[i] = (sort_key){.position = i + 1};
    if (lua_type(L, -1) == LUA_TSTRING)
      keys[i].name = lua_tolstring(L, -1, &keys[i].length);
    else
      keys[i].number = lua_tonumber(L, -1);
  }
  qsort(keys, (size_t)count, sizeof *keys, compare_keys);
  lua_createtable(L, count, 0);
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, base + 1, keys[i].position);
    lua_pushvalue(L, -1);
    lua_rawget(L, index);
    lua_rawseti(L, base + 3, i + 1);
    lua_rawseti(L, base + 4, i + 1);
  }
  lua_replace(L, base + 2);
  lua_replace(L, base + 1);
  return shape;
}

/* Whether the table's keys are exactly 1 to `length`. Copies it to the list at `copy`, if given. */
static bool read_list(lua_State *L, int index, size_t length, int copy) {
  size_t count = 0;
  for (lua_pushnil(L); lua_next(L, index); count++) {
    double key = lua_type(L, -2) == LUA_TNUMBER ? lua_tonumber(L, -2) : 0;
    if (!(key >= 1 && key <= (double)length) || key != (int)key) {
      lua_pop(L, 2);
      return false;
    }
    if (copy)
      lua_rawseti(L, copy, (int)key);
    else
      lua_pop(L, 1);
  }
  return count == length;
}

/* The entries and their keys are at the top. */
static int64_t check_work(lua_State *L, int64_t count, const char *call) {
  int64_t watched = 0;
  for (int i = 1; i <= count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, -2, i);
    if (fo_is_callable(L, -1))
      continue;
    if (!fo_future_test(L, -1)) {
      if (lua_isnil(L, -2))
        lua_pushinteger(L, i);
      else
        lua_rawgeti(L, -2, i);
      const char *what = lua_pushfstring(L, "entry %s", lua_tostring(L, -1));
      fo_expected(L, -3, call, what,
                  "a function, a task or a future (a plain value means that the work already ran)");
    }
    watched++;
  }
  return watched;
}

fo_table_shape fo_source_read(lua_State *L, int index, fo_source source, bool shared,
                              const char *call) {
  /* The length of a table with holes can be anything, so a huge one is checked before it is used
   * as a size. */
  enum { TRUSTED_LENGTH = 1 << 24 };
  size_t length = lua_rawlen(L, index);
  bool list = length <= TRUSTED_LENGTH || (length < INT32_MAX && read_list(L, index, length, 0));
  if (shared || !list)
    lua_pushvalue(L, index);
  else
    lua_createtable(L, (int)length, 0);
  fo_table_shape shape = {.count = (int64_t)length};
  if (list && read_list(L, index, length, shared ? 0 : lua_gettop(L))) {
    lua_pushnil(L);
  } else {
    lua_pop(L, 1);
    shape = read_keyed(L, index, call);
  }
  if (source == FO_WORK)
    shape.watched = check_work(L, shape.count, call);
  return shape;
}

static const fo_role watcher_role;

fo_future *fo_source_watched(const fo_task *task) {
  return task->role == &watcher_role && task->wait ? ((fo_waiter *)task->wait_subject)->future
                                                   : NULL;
}

static void stop_watching(void *subject) {
  fo_list_remove(&((fo_waiter *)subject)->link);
  free(subject);
}

/* The caller's own child is cancelled along with its watcher, and must have ended on return. */
static void lose_interest(void *subject) {
  fo_waiter *waiter = subject;
  if (!fo_spawn_child(waiter->future, waiter->task->parent))
    fo_wait_complete(waiter->task);
}

static const fo_wait_kind watch_kind = {
    .name = "a task or a future", .release = stop_watching, .wind_down = lose_interest};

static void take_watched(lua_State *L, fo_task *task) {
  fo_group *group = task->starter;
  fo_result *result = &task->result;
  fo_future *future = fo_source_watched(task);
  int top = lua_gettop(L);
  fo_ref_push(L, group->entries);
  lua_rawgeti(L, -1, (int)task->index);
  task->item = fo_ref_take(L, group->engine, -1);
  /* A child that failed and then lost is the group's to account for, not its parent's. */
  if (task->cause && !fo_spawn_child(future, task->parent)) {
    result->outcome = FO_CANCELLED;
  } else {
    int count = fo_future_collect(L, group->engine);
    if (count == FO_RAISE) {
      fo_ref *traceback = &fo_task_extras(L, task)->traceback;
      fo_ref_set(L, group->engine, traceback, -1);
      result->failure = fo_failure_new(L, group->engine, -2, traceback);
    } else {
      fo_values_take(L, group->engine, &result->values, top + 2, fo_values_prepare(L, top + 2));
    }
    result->outcome = future->outcome == FO_CANCELLED ? FO_RETURNED_FAILURE : future->outcome;
  }
  lua_settop(L, top);
}

static const fo_role watcher_role = {
    .woken = take_watched, .ended = fo_entry_ended, .origin = fo_group_origin};

static bool watch(fo_group *group, fo_future *future, int64_t index) {
  fo_waiter *waiter = malloc(sizeof *waiter);
  fo_task *task = waiter ? fo_group_add(group, &watcher_role) : NULL;
  if (!task) {
    free(waiter);
    return false;
  }
  task->index = index;
  task->started = true;
  task->state = FO_TASK_RUNNING;
  fo_waiter_start(waiter, task, future);
  fo_wait_begin(task, &watch_kind, waiter);
  return true;
}

void fo_source_watch(lua_State *L, fo_group *group, int64_t count) {
  int64_t *numbers = calloc((size_t)count + 1, sizeof *numbers);
  group->watched = group->next_watched = numbers;
  bool healthy = numbers != NULL;
  fo_ref_push(L, group->entries);
  for (int64_t i = 1, found = 0; healthy && found < count && i <= group->total; i++) {
    lua_rawgeti(L, -1, (int)i);
    fo_future *future = fo_future_test(L, -1);
    lua_pop(L, 1);
    if (future) {
      numbers[found++] = i;
      healthy = watch(group, future, i);
    }
  }
  lua_pop(L, 1);
  if (!healthy)
    fo_group_halt(group, FO_OUT_OF_MEMORY);
}

static void push_iterator(lua_State *L, fo_task *puller) {
  fo_ref_push(L, ((fo_group *)puller->starter)->entries);
}

static bool pull_withdrawn(fo_task *puller) {
  return ((fo_group *)puller->starter)->stage != FO_STARTING;
}

static void pulled(lua_State *L, fo_task *puller) {
  (void)L;
  fo_group *group = puller->starter;
  fo_result *result = &puller->result;
  group->options.puller = NULL;
  /* What an iterator opens, it may need for its next pull. */
  fo_list_splice(&group->resources, &puller->resources);
  fo_group_retire(puller);
  if (fo_result_failed(result) && group->verdict == FO_OPEN) {
    fo_group_decide(group, result, 0);
  } else if (result->outcome == FO_SUCCEEDED && result->values.first) {
    group->options.item = result->values.first;
    result->values.first = 0;
    group->total++;
  } else if (result->outcome == FO_SUCCEEDED) {
    group->stage = FO_EXHAUSTED;
    if (group->verdict == FO_OPEN && fo_group_hopeless(group))
      fo_group_halt(group, FO_AGGREGATE);
  }
  fo_task_free(puller);
  fo_group_advance(group);
}

static const fo_role puller_role = {.push_function = push_iterator,
                                    .push_arguments = fo_task_push_arguments,
                                    .withdrawn = pull_withdrawn,
                                    .ended = pulled,
                                    .origin = fo_group_origin};

void fo_source_pull(fo_group *group) {
  if (!group->options.puller)
    group->options.puller = fo_group_add(group, &puller_role);
}

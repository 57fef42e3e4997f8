#include "task/channel.h"

#include "sched/task.h"

/* The user table is a ring of values at the positions from 1 on, with false in the free ones. */
enum { ERROR_POSITION = 0, FIRST_SIZE = 4, LARGEST_SIZE = 1 << 26 };

/* After this many calls in a row that did not have to wait, one does: a loop over a channel must
 * not keep other tasks and deadlines from their turn. */
enum { MOST_WITHOUT_WAITING = 256 };

struct fo_channel {
  fo_link receivers, senders; /* waiters whose turn has not come */
  int64_t capacity;
  int size; /* of the ring: a power of two */
  int unwaited;
  int first, count;    /* of the values; `first` counts from 0 */
  int receiving;       /* receivers, queued or promised a value: each makes room for one */
  int values_promised; /* to receivers that have yet to take them */
  int room_promised;   /* to senders that have yet to use it */
  bool closed;
};

typedef struct send_wait {
  fo_queue_wait wait;
  fo_ref value;
} send_wait;

static const fo_class channel_class;

fo_channel *fo_channel_test(lua_State *L, int index) {
  return fo_object_test(L, index, &channel_class);
}

static bool has_room(const fo_channel *self) {
  return self->count + self->room_promised - self->receiving < self->capacity;
}

/* Receivers hear of the end only when the channel is empty, since a promised value may come back.
 */
static void wake_waiters(fo_channel *self) {
  while ((self->count > self->values_promised || (self->closed && !self->count)) &&
         fo_waiters_wake_first(&self->receivers))
    self->values_promised++;
  while ((self->closed || has_room(self)) && fo_waiters_wake_first(&self->senders))
    self->room_promised++;
}

/* Each of these finds the channel at `index`. */

static int position(const fo_channel *self, int offset) {
  return ((self->first + offset) & (self->size - 1)) + 1;
}

/* Doubles a full ring, by moving the values that had wrapped round to follow the others. Only a
 * table's growth allocates here, which runs no finalizer. */
static void grow(lua_State *L, fo_channel *self) {
  if (self->size == LARGEST_SIZE)
    fo_misuse(L, "channel:send: a channel holds at most %d values", LARGEST_SIZE);
  for (int i = 1; i <= self->size; i++) {
    lua_pushboolean(L, false);
    lua_rawseti(L, -2, self->size + i);
  }
  for (int i = 1; i <= self->first; i++) {
    lua_rawgeti(L, -1, i);
    lua_rawseti(L, -2, self->size + i);
    lua_pushboolean(L, false);
    lua_rawseti(L, -2, i);
  }
  self->size *= 2;
}

static void put(lua_State *L, int index, int value) {
  fo_channel *self = lua_touserdata(L, index);
  fo_push_user_table(L, index);
  if (self->count == self->size)
    grow(L, self);
  lua_pushvalue(L, value);
  lua_rawseti(L, -2, position(self, self->count));
  lua_pop(L, 1);
  self->count++;
}

/* Pushes the first value. It cannot raise. */
static void take(lua_State *L, int index) {
  fo_channel *self = lua_touserdata(L, index);
  assert(self->count > 0);
  fo_push_user_table(L, index);
  lua_rawgeti(L, -1, position(self, 0));
  lua_pushboolean(L, false);
  lua_rawseti(L, -3, position(self, 0));
  lua_replace(L, -2);
  self->first = position(self, 1) - 1;
  self->count--;
}

static void push_error(lua_State *L, int index) {
  fo_push_user_table(L, index);
  lua_rawgeti(L, -1, ERROR_POSITION);
  lua_replace(L, -2);
}

static int return_received(lua_State *L, int index) {
  if (((fo_channel *)lua_touserdata(L, index))->count) {
    take(L, index);
    return 1;
  }
  push_error(L, index);
  return lua_isnil(L, -1) ? 1 : fo_return_failure(L);
}

static int return_sent(lua_State *L, fo_engine *engine, int index, int value) {
  if (((fo_channel *)lua_touserdata(L, index))->closed) {
    push_error(L, index);
    fo_error_wrap_reason(L, engine, "closed", "the channel is closed");
    return fo_return_failure(L);
  }
  put(L, index, value);
  lua_pushboolean(L, true);
  return 1;
}

/* Leaves only the `count` results of what was pushed above `top`. */
static int keep_results(lua_State *L, int top, int count) {
  while (lua_gettop(L) > top + count)
    lua_remove(L, top + 1);
  return count;
}

static int collect_received(lua_State *L, void *subject) {
  fo_queue_wait *wait = subject;
  if (!fo_queue_wait_served(wait))
    return fo_queue_wait_fail(L, wait);
  int top = lua_gettop(L);
  fo_ref_push(L, wait->object_ref);
  return keep_results(L, top, return_received(L, top + 1));
}

static void release_receiver(void *subject) {
  fo_queue_wait *wait = subject;
  fo_channel *self = wait->object;
  self->values_promised -= fo_queue_wait_served(wait);
  self->receiving--;
  fo_queue_wait_free(wait, sizeof *wait);
  wake_waiters(self);
}

static const fo_wait_kind receive_kind = {
    .name = "channel:receive", .collect = collect_received, .release = release_receiver};

static int collect_sent(lua_State *L, void *subject) {
  send_wait *send = subject;
  if (!fo_queue_wait_served(&send->wait))
    return fo_queue_wait_fail(L, send);
  int top = lua_gettop(L);
  fo_ref_push(L, send->wait.object_ref);
  fo_ref_push(L, send->value);
  return keep_results(L, top,
                      return_sent(L, fo_task_engine(send->wait.waiter.task), top + 1, top + 2));
}

static void release_sender(void *subject) {
  send_wait *send = subject;
  fo_channel *self = send->wait.object;
  self->room_promised -= fo_queue_wait_served(&send->wait);
  fo_ref_drop(fo_task_engine(send->wait.waiter.task), &send->value);
  fo_queue_wait_free(&send->wait, sizeof *send);
  wake_waiters(self);
}

static const fo_wait_kind send_kind = {
    .name = "channel:send", .collect = collect_sent, .release = release_sender};

static bool may_skip_wait(fo_channel *self) {
  self->unwaited = (self->unwaited + 1) % MOST_WITHOUT_WAITING;
  return self->unwaited != 0;
}

static int receive(lua_State *L) {
  const char *call = receive_kind.name;
  fo_channel *self = fo_check_object(L, 1, &channel_class, call, "self");
  fo_cutoff_options options = fo_check_cutoff_table(L, 2, call);
  fo_task *task = fo_wait_prepare(L, fo_engine_of(L), call);
  if (fo_cutoff_passed(L, options))
    return fo_return_failure(L);
  if (!self->receiving && (self->count || self->closed) && may_skip_wait(self)) {
    int count = return_received(L, 1);
    wake_waiters(self);
    return count;
  }
  void *wait =
      fo_queue_wait_new(L, task, sizeof(fo_queue_wait), 1, &self->receivers, options, call);
  if (!wait)
    return fo_raise_no_memory(L);
  self->receiving++;
  wake_waiters(self);
  return fo_wait_park(L, task, &receive_kind, wait);
}

static int send_value(lua_State *L) {
  const char *call = send_kind.name;
  fo_engine *engine = fo_engine_of(L);
  fo_channel *self = fo_check_object(L, 1, &channel_class, call, "self");
  if (lua_isnoneornil(L, 2))
    fo_misuse(L, "%s: the value must not be nil, which receivers take for the end", call);
  fo_cutoff_options options = fo_check_cutoff_table(L, 3, call);
  fo_task *task = fo_wait_prepare(L, engine, call);
  bool first = fo_list_empty(&self->senders) && !self->room_promised;
  if (fo_cutoff_passed(L, options))
    return fo_return_failure(L);
  if ((self->closed || (first && has_room(self))) && may_skip_wait(self)) {
    int count = return_sent(L, engine, 1, 2);
    wake_waiters(self);
    return count;
  }
  send_wait *send = fo_queue_wait_new(L, task, sizeof *send, 1, &self->senders, options, call);
  if (!send)
    return fo_raise_no_memory(L);
  send->value = fo_ref_take(L, engine, 2);
  wake_waiters(self);
  return fo_wait_park(L, task, &send_kind, send);
}

/* Returns whether it was open. */
static int close_channel(lua_State *L) {
  fo_engine_of(L);
  fo_channel *self = fo_check_object(L, 1, &channel_class, "channel:close", "self");
  lua_settop(L, 2);
  bool was_open = !self->closed;
  if (was_open) {
    fo_push_user_table(L, 1);
    lua_pushvalue(L, 2);
    lua_rawseti(L, -2, ERROR_POSITION);
    self->closed = true;
    wake_waiters(self);
  }
  lua_pushboolean(L, was_open);
  return 1;
}

bool fo_channel_await(fo_channel *channel, fo_task *task) {
  fo_queue_wait *wait = fo_alloc(fo_task_engine(task), sizeof *wait);
  if (!wait)
    return false;
  *wait = (fo_queue_wait){.waiter.task = task, .object = channel};
  fo_list_append(&channel->receivers, &wait->waiter.link);
  channel->receiving++;
  wake_waiters(channel);
  fo_wait_begin(task, &receive_kind, wait);
  return true;
}

bool fo_channel_keep_promise(fo_channel *channel) {
  if (!channel->count)
    return false;
  channel->receiving++;
  channel->values_promised++;
  return true;
}

void fo_channel_forgo(fo_channel *channel) {
  assert(channel->values_promised > 0);
  channel->receiving--;
  channel->values_promised--;
  wake_waiters(channel);
}

void fo_channel_take(lua_State *L, fo_ref ref) {
  fo_ref_push(L, ref);
  take(L, lua_gettop(L));
  fo_channel_forgo(lua_touserdata(L, -2));
  lua_replace(L, -2);
}

void fo_channel_push_error(lua_State *L, fo_ref ref) {
  fo_ref_push(L, ref);
  push_error(L, lua_gettop(L));
  lua_replace(L, -2);
}

static int new_channel(lua_State *L) {
  int64_t capacity =
      lua_isnoneornil(L, 1) ? 0 : fo_check_count(L, 1, 0, "fanout.channel", "the capacity");
  fo_channel *self = fo_object_new(L, &channel_class, sizeof *self);
  self->capacity = capacity;
  fo_list_init(&self->receivers);
  fo_list_init(&self->senders);
  self->size = FIRST_SIZE;
  lua_createtable(L, FIRST_SIZE, 0);
  fo_set_user_table(L, -2);
  return 1;
}

static const fo_class channel_class = {.name = "fanout.channel",
                                       .methods =
                                           (const fo_function[]){{"send", send_value, true},
                                                                 {"receive", receive, true},
                                                                 {"close", close_channel, false},
                                                                 {0}}};

void fo_channel_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"channel", new_channel, false}, {0}};
  fo_class_define(L, engine, &channel_class);
  fo_bind(L, engine, functions);
  fo_class_push_methods(L, &channel_class);
  lua_setfield(L, -2, "channel_methods");
}

/* Futures, and waiting for them. */
#include "task/future.h"

#include "task/uncollected.h"

static const fo_class future_class;

fo_future *fo_future_new(lua_State *L, const fo_class *class) {
  fo_future *future = fo_object_new(L, class, sizeof *future);
  fo_list_init(&future->waiters);
  return future;
}

fo_future *fo_future_test(lua_State *L, int index) {
  fo_future *future = fo_object_test(L, index, &fo_task_class);
  return future ? future : fo_object_test(L, index, &future_class);
}

void fo_future_store(lua_State *L, int index, int count) {
  fo_future *future = lua_touserdata(L, index);
  if (count)
    fo_pack(L, lua_gettop(L) - count + 1, count);
  /* A finalizer may have settled it while the table was made. */
  bool open = future->outcome == FO_UNDECIDED;
  if (open)
    future->count = count;
  if (count && open)
    fo_set_user_table(L, index);
  else if (count)
    lua_pop(L, 1);
  lua_pop(L, count);
}

void fo_future_settle(fo_future *future, fo_outcome outcome) {
  if (future->outcome == FO_UNDECIDED)
    future->outcome = outcome;
  fo_waiters_wake(&future->waiters);
}

int fo_future_collect(lua_State *L, fo_engine *engine) {
  int index = lua_gettop(L);
  fo_future *future = lua_touserdata(L, index);
  int count = future->count;
  if (count) {
    fo_push_user_table(L, index);
    fo_unpack(L, count);
  }
  if (future->outcome == FO_CANCELLED) {
    lua_settop(L, index + 1);
    fo_error_wrap_reason(L, engine, "aborted", "the task was aborted");
    count = fo_return_failure(L);
  }
  if (future->uncollected)
    fo_uncollected_take(future);
  if (future->outcome == FO_RAISED)
    count = FO_RAISE;
  lua_remove(L, index);
  return count;
}

fo_queue_wait *fo_future_join(lua_State *L, fo_task *task, int index, fo_cutoff_options options,
                              const char *call) {
  fo_future *future = lua_touserdata(L, index);
  fo_link *queue = future->outcome == FO_UNDECIDED ? &future->waiters : NULL;
  return fo_queue_wait_new(L, task, sizeof(fo_queue_wait), index, queue, options, call);
}

void fo_future_release(void *subject) {
  fo_queue_wait_free(subject, sizeof(fo_queue_wait));
}

static int collect(lua_State *L, void *subject) {
  fo_queue_wait *wait = subject;
  if (!fo_queue_wait_served(wait))
    return fo_queue_wait_fail(L, wait);
  fo_ref_push(L, wait->object_ref);
  int count = fo_future_collect(L, fo_task_engine(wait->waiter.task));
  if (count == FO_RAISE)
    fo_traceback_pass(L, wait->waiter.task);
  return count;
}

static const fo_wait_kind wait_kind = {.name = "a future",
                                       .collect = collect,
                                       .release = fo_future_release,
                                       .describe = fo_queue_wait_describe};

int fo_future_wait(lua_State *L, const fo_class *class, const char *call) {
  fo_check_object(L, 1, class, call, "self");
  fo_cutoff_options options = fo_check_cutoff_table(L, 2, call);
  fo_task *task = fo_wait_prepare(L, fo_engine_of(L), call);
  if (fo_cutoff_passed(L, options))
    return fo_return_failure(L);
  fo_queue_wait *wait = fo_future_join(L, task, 1, options, call);
  return wait ? fo_wait_park(L, task, &wait_kind, wait) : fo_raise_no_memory(L);
}

fo_task *fo_future_awaited(fo_task *task) {
  const fo_queue_wait *wait = task->wait_subject;
  if (task->wait != &wait_kind || fo_cutoff_deadline(&wait->cutoff) != FO_NEVER)
    return NULL;
  return ((fo_future *)wait->object)->task;
}

/* Returns whether this was the first settlement. */
static int settle(lua_State *L, fo_future *future) {
  int count = lua_gettop(L) - 1;
  bool failed = fo_is_failure(L, 2, count);
  fo_future_store(L, 1, count);
  lua_pushboolean(L, future->outcome == FO_UNDECIDED);
  fo_future_settle(future, failed ? FO_RETURNED_FAILURE : FO_SUCCEEDED);
  return 1;
}

static int resolve(lua_State *L) {
  fo_engine_of(L);
  return settle(L, fo_check_object(L, 1, &future_class, "future:resolve", "self"));
}

static int reject(lua_State *L) {
  fo_engine_of(L);
  fo_future *future = fo_check_object(L, 1, &future_class, "future:reject", "self");
  if (lua_isnoneornil(L, 2))
    fo_expected(L, 2, "future:reject", "the error", "a value");
  lua_settop(L, 2);
  fo_return_failure(L);
  return settle(L, future);
}

static int wait_for_future(lua_State *L) {
  return fo_future_wait(L, &future_class, "future:wait");
}

static int new_future(lua_State *L) {
  fo_future_new(L, &future_class);
  return 1;
}

static const fo_class future_class = {.name = "fanout.future",
                                      .methods =
                                          (const fo_function[]){{"resolve", resolve, false},
                                                                {"reject", reject, false},
                                                                {"wait", wait_for_future, true},
                                                                {0}}};

void fo_future_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"future", new_future, false}, {0}};
  fo_class_define(L, engine, &future_class);
  fo_bind(L, engine, functions);
}

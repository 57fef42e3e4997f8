/* A hook is a userdata, with its function and its context in its user table. While it hangs on a
 * task or is queued, it is anchored. While it hangs on a stream it is not, because its function may
 * reach that stream, which could then never be collected; a weak table finds it by its address. */
#include "http/lua/hook.h"

#include "sched/engine.h"
#include "sched/failure.h"
#include "sched/task.h"
#include "task/context.h"

enum { FUNCTION = 1, CONTEXT };

struct fo_done_hook {
  fo_engine *engine;
  fo_resource resource;
  fo_callback callback;
  fo_ref anchor; /* from when it is armed until it is called; it holds the hook, or else true */
};

static const fo_class hook_class;

/* Its address is the weak table's registry key. */
static const char by_address = 'h';

static fo_done_hook *check_hook(lua_State *L, int index) {
  return fo_check_object(L, index, &hook_class, "http", "the hook");
}

static void push_by_address(lua_State *L) {
  lua_pushlightuserdata(L, (void *)&by_address);
  lua_rawget(L, LUA_REGISTRYINDEX);
}

/* Pops the hook's userdata. */
static void call(lua_State *L, fo_done_hook *hook) {
  fo_engine *engine = hook->engine;
  int top = lua_gettop(L);
  fo_resource_disown(&hook->resource);
  fo_list_remove(&hook->callback.link);
  fo_ref_drop(engine, &hook->anchor);
  fo_push_user_table(L, top);
  lua_rawgeti(L, top + 1, CONTEXT);
  lua_rawgeti(L, top + 1, FUNCTION);
  if (lua_toboolean(L, -1)) {
    fo_ref context = fo_ref_take(L, engine, -2);
    lua_pushboolean(L, false);
    lua_rawseti(L, top + 1, FUNCTION);
    fo_failure *failure = fo_call_back_in(L, engine, context, 0);
    fo_ref_drop(engine, &context);
    if (failure)
      fo_failure_report(engine, failure);
  }
  lua_settop(L, top - 1);
}

static void on_callback(lua_State *L, fo_callback *callback) {
  fo_done_hook *hook = FO_CONTAINER(callback, fo_done_hook, callback);
  fo_ref_push(L, hook->anchor);
  call(L, hook);
}

/* Anchors the userdata at the top, if there is one, and queues the hook. It cannot raise. */
static void queue(lua_State *L, fo_done_hook *hook) {
  if (!lua_isuserdata(L, -1) || !hook->anchor || hook->engine->binding.closed)
    return;
  lua_pushvalue(L, -1);
  lua_rawseti(L, LUA_REGISTRYINDEX, hook->anchor);
  if (!fo_list_linked(&hook->callback.link))
    fo_callback_queue(hook->engine, &hook->callback);
  fo_loop_nudge(hook->engine);
}

/* One that is missing from the weak table is being collected, and its finalizer queues it. */
void fo_done_hook_queue(fo_done_hook *hook) {
  if (hook->engine->binding.closed)
    return;
  lua_State *scratch = hook->engine->binding.scratch;
  int top = lua_gettop(scratch);
  fo_ref_push(scratch, hook->anchor);
  if (!lua_isuserdata(scratch, -1)) {
    push_by_address(scratch);
    lua_pushlightuserdata(scratch, hook);
    lua_rawget(scratch, -2);
  }
  queue(scratch, hook);
  lua_settop(scratch, top);
}

static void on_owner_gone(fo_resource *resource) {
  fo_done_hook_queue(FO_CONTAINER(resource, fo_done_hook, resource));
}

fo_done_hook *fo_done_hook_move(lua_State *L, int index, int holder) {
  fo_done_hook *hook = check_hook(L, index);
  fo_pack(L, index, 1);
  fo_set_user_table(L, holder);
  push_by_address(L);
  lua_pushlightuserdata(L, hook);
  lua_pushvalue(L, index);
  lua_rawset(L, -3);
  lua_pop(L, 1);
  fo_resource_disown(&hook->resource);
  if (hook->anchor && !fo_list_linked(&hook->callback.link)) {
    lua_pushboolean(L, true);
    lua_rawseti(L, LUA_REGISTRYINDEX, hook->anchor);
  }
  return hook;
}

static int hook_new(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 1);
  fo_ref_push(L, fo_context_current(L, engine));
  fo_done_hook *hook = fo_object_new(L, &hook_class, sizeof *hook);
  hook->engine = engine;
  hook->callback.call = on_callback;
  fo_list_init(&hook->callback.link);
  fo_resource_init(&hook->resource, on_owner_gone);
  fo_pack(L, FUNCTION, 2);
  fo_set_user_table(L, -2);
  return 1;
}

/* Hangs it on the task. That takes a wait, since outside a task only a wait opens one. */
static int hook_arm(lua_State *L) {
  static const fo_wait_kind kind = {.name = "http", .collect = fo_collect_nothing};
  fo_engine *engine = fo_engine_of(L);
  fo_done_hook *hook = check_hook(L, 1);
  fo_task *task = fo_wait_prepare(L, engine, "http.request");
  fo_ref_set(L, engine, &hook->anchor, 1);
  fo_resource_own(task, &hook->resource);
  if (fo_task_current(L, engine))
    return 0;
  fo_wait_complete(task);
  return fo_wait_park(L, task, &kind, hook);
}

static int hook_call(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 1);
  call(L, check_hook(L, 1));
  fo_flush(L, engine);
  return 0;
}

static int hook_collect(lua_State *L) {
  lua_settop(L, 1);
  queue(L, check_hook(L, 1));
  return 0;
}

int fo_collect_nothing(lua_State *L, void *subject) {
  (void)L;
  (void)subject;
  return 0;
}

static const fo_function methods[] = {{"arm", hook_arm, true}, {"call", hook_call, false}, {0}};
static const fo_function metamethods[] = {{"__gc", hook_collect, false}, {0}};
static const fo_class hook_class = {"fanout.http.hook", methods, metamethods};

void fo_done_hook_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"hook", hook_new, false}, {0}};
  fo_class_define(L, engine, &hook_class);
  fo_bind(L, engine, functions);
  push_by_address(L);
  if (lua_isnil(L, -1)) {
    lua_pushlightuserdata(L, (void *)&by_address);
    fo_push_weak_values(L);
    lua_rawset(L, LUA_REGISTRYINDEX);
  }
  lua_pop(L, 1);
}

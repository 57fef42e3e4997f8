/* A hook is a userdata, with its function in its user table. It anchors itself from when it is
 * armed until it is called. */
#include "http/lua/hook.h"

#include "sched/failure.h"

struct fo_hook {
  fo_engine *engine;
  fo_resource resource;
  fo_callback callback;
  fo_ref self;
};

static const fo_class hook_class;

/* Pops the hook's userdata. */
static void call(lua_State *L, fo_hook *hook) {
  fo_resource_disown(&hook->resource);
  fo_list_remove(&hook->callback.link);
  fo_ref_drop(hook->engine, &hook->self);
  fo_push_user_table(L, -1);
  lua_rawgeti(L, -1, 1);
  lua_pushnil(L);
  lua_rawseti(L, -3, 1);
  if (lua_isnil(L, -1))
    lua_pop(L, 1);
  else
    fo_call_back_reporting(L, hook->engine, 0);
  lua_pop(L, 2);
}

static void on_callback(lua_State *L, fo_callback *callback) {
  fo_hook *hook = FO_CONTAINER(callback, fo_hook, callback);
  fo_ref_push(L, hook->self);
  call(L, hook);
}

void fo_hook_queue(fo_hook *hook) {
  if (hook->self && !fo_list_linked(&hook->callback.link))
    fo_callback_queue(hook->engine, &hook->callback);
}

static void on_owner_gone(fo_resource *resource) {
  fo_hook_queue(FO_CONTAINER(resource, fo_hook, resource));
}

fo_hook *fo_hook_take(lua_State *L, int index) {
  fo_hook *hook = fo_check_object(L, index, &hook_class, "http", "hook");
  fo_resource_disown(&hook->resource);
  return hook->self ? hook : NULL;
}

static int hook_new(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_check_callable(L, 1, "http", "the hook");
  fo_hook *hook = fo_object_new(L, &hook_class, sizeof *hook);
  hook->engine = engine;
  hook->callback.call = on_callback;
  fo_list_init(&hook->callback.link);
  fo_resource_init(&hook->resource, on_owner_gone);
  fo_pack(L, 1, 1);
  fo_set_user_table(L, -2);
  return 1;
}

static int collect_nothing(lua_State *L, void *subject) {
  (void)L;
  (void)subject;
  return 0;
}

/* Hangs it on the task. That takes a wait, since outside a task only a wait opens one. */
static int hook_arm(lua_State *L) {
  static const fo_wait_kind kind = {.name = "http", .collect = collect_nothing};
  fo_engine *engine = fo_engine_of(L);
  fo_hook *hook = fo_check_object(L, 1, &hook_class, "http", "self");
  fo_task *task = fo_wait_prepare(L, engine, "http.request");
  fo_ref_set(L, engine, &hook->self, 1);
  fo_resource_own(task, &hook->resource);
  fo_wait_complete(task);
  return fo_wait_park(L, task, &kind, hook);
}

static int hook_call(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 1);
  call(L, fo_check_object(L, 1, &hook_class, "http", "self"));
  fo_flush(L, engine);
  return 0;
}

static const fo_function methods[] = {{"arm", hook_arm, true}, {"call", hook_call, false}, {0}};
static const fo_class hook_class = {"fanout.http.hook", methods, NULL};

void fo_hook_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"hook", hook_new, false}, {0}};
  fo_class_define(L, engine, &hook_class);
  fo_bind(L, engine, functions);
}

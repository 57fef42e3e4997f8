/* A hook is a userdata. It anchors itself from when it is armed until it is queued. */
#include "http/lua/hook.h"

#include "sched/failure.h"
#include "task/context.h"

struct fo_hook {
  fo_engine *engine;
  fo_posted *posted; /* NULL once it has been queued */
  fo_resource resource;
  fo_ref self;
};

static const fo_class hook_class;

static fo_hook *check_hook(lua_State *L, int index) {
  return fo_check_object(L, index, &hook_class, "http", "the hook");
}

void fo_hook_queue(fo_hook *hook) {
  fo_resource_disown(&hook->resource);
  if (hook->posted)
    fo_posted_queue(hook->posted);
  hook->posted = NULL;
  fo_ref_drop(hook->engine, &hook->self);
}

static void on_owner_gone(fo_resource *resource) {
  fo_hook_queue(FO_CONTAINER(resource, fo_hook, resource));
}

fo_hook *fo_hook_take(lua_State *L, int index) {
  fo_hook *hook = check_hook(L, index);
  fo_resource_disown(&hook->resource);
  return hook;
}

static int hook_new(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_hook *hook = fo_object_new(L, &hook_class, sizeof *hook);
  hook->engine = engine;
  fo_resource_init(&hook->resource, on_owner_gone);
  hook->posted = fo_posted_new(L, engine, 1);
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
  fo_hook *hook = check_hook(L, 1);
  fo_task *task = fo_wait_prepare(L, engine, "http.request");
  fo_ref_set(L, engine, &hook->self, 1);
  fo_resource_own(task, &hook->resource);
  fo_wait_complete(task);
  return fo_wait_park(L, task, &kind, hook);
}

static int hook_call(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_hook_queue(check_hook(L, 1));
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

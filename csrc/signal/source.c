/* Signals that code aborts: a controller's, and that of a task being cancelled. A controller holds
 * its signal through its user table, and a task anchors its own until it ends. */
#include <string.h>

#include "bind/error.h"
#include "sched/loop.h"
#include "sched/root.h"
#include "signal/listener.h"
#include "signal/state.h"

void fo_source_push_default_reason(lua_State *L, fo_signal *source) {
  fo_alarm *alarm = source->alarm;
  if (alarm && alarm->process_signal)
    lua_pushstring(L, alarm->process_signal);
  else if (alarm)
    fo_error_push_timeout(L, source->engine, alarm->duration, "a timeout signal");
  else if (source->task)
    fo_cause_push_error(L, source->engine, source->task->cause);
  else
    fo_error_push(L, source->engine, "aborted", "the signal was aborted");
}

/* Gives the signal at the top the reason at `reason`, unless it has aborted. */
static fo_signal *set_reason(lua_State *L, int reason) {
  fo_signal *signal = lua_touserdata(L, -1);
  if (!signal->aborted) {
    fo_push_user_table(L, -1);
    lua_pushvalue(L, reason);
    lua_rawseti(L, -2, FO_SIGNAL_REASON);
    lua_pop(L, 1);
  }
  return signal;
}

static const fo_class controller_class;

static void push_controlled(lua_State *L) {
  fo_push_user_table(L, 1);
  lua_rawgeti(L, -1, 1);
}

static int abort_controller(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_check_object(L, 1, &controller_class, "controller:abort", "self");
  lua_settop(L, 2);
  push_controlled(L);
  fo_listeners_fire(L, set_reason(L, 2));
  fo_loop_nudge(engine);
  return 0;
}

static int index_controller(lua_State *L) {
  if (lua_type(L, 2) != LUA_TSTRING || strcmp(lua_tostring(L, 2), "signal") != 0)
    return fo_push_method(L);
  push_controlled(L);
  return 1;
}

static const fo_class controller_class = {
    .name = "fanout.controller",
    .methods = (const fo_function[]){{"abort", abort_controller, false}, {0}},
    .metamethods = (const fo_function[]){{"__index", index_controller, false}, {0}}};

static int new_controller(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_object_new(L, &controller_class, 1);
  lua_createtable(L, 1, 0);
  fo_signal_new(L, engine, 0, 0);
  lua_rawseti(L, -2, 1);
  fo_set_user_table(L, -2);
  return 1;
}

static int aborted_signal(lua_State *L) {
  lua_settop(L, 1);
  fo_signal_new(L, fo_engine_of(L), 0, 0);
  set_reason(L, 1)->aborted = true;
  return 1;
}

void fo_signal_cancel_task(fo_task *task) {
  fo_signal_fire(task->extras->signal);
}

/* The reason comes from the task's cause, so it is made while that still exists. */
void fo_signal_close_task(lua_State *L, fo_task *task) {
  if (task->extras->signal->aborted) {
    fo_ref_push(L, task->extras->signal_ref);
    fo_signal_push_reason(L, -1);
    lua_pop(L, 2);
  }
}

void fo_signal_forget_task(fo_task *task) {
  task->extras->signal->task = NULL;
  task->extras->signal = NULL;
  fo_ref_drop(fo_task_engine(task), &task->extras->signal_ref);
}

static int current_signal(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_task *task = fo_task_check_current(L, engine, "fanout.signal.current");
  fo_extras *extras = fo_task_extras(L, task);
  fo_signal *signal = extras->signal ? NULL : fo_signal_new(L, engine, 0, 0);
  if (signal && !extras->signal) {
    extras->signal_ref = fo_ref_take(L, engine, -1);
    extras->signal = signal;
    signal->task = task;
    signal->aborted = fo_task_cancelled(task);
  }
  fo_ref_push(L, extras->signal_ref);
  return 1;
}

void fo_source_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"controller", new_controller, false},
                                          {"aborted_signal", aborted_signal, false},
                                          {"current_signal", current_signal, false},
                                          {0}};
  fo_class_define(L, engine, &controller_class);
  fo_bind(L, engine, functions);
}

/* Controllers. One holds its signal through its user table. */
#include <string.h>

#include "signal/state.h"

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
  fo_signal_abort(L, set_reason(L, 2));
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

void fo_controller_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"controller", new_controller, false},
                                          {"aborted_signal", aborted_signal, false},
                                          {"current_signal", fo_current_signal, false},
                                          {0}};
  fo_class_define(L, engine, &controller_class);
  fo_bind(L, engine, functions);
}

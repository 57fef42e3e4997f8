/* Abort listeners. Each is a userdata in its signal's user table, so a signal that nothing can
 * abort any more is collected along with its listeners, whatever they capture. While a signal has
 * listeners, its sources hold it, and a source that aborts by itself is anchored.
 *
 * A signal's user table maps a listener's address to the listener, and the listener to its
 * function. The engine's weak table maps a signal's address to the signal. */
#include "sched/host.h"
#include "signal/state.h"

typedef struct listener {
  fo_callback callback; /* in its signal, then in the engine's queue */
  fo_link member;       /* in its signal, until it is removed */
  fo_signal *signal;    /* NULL once removed */
  fo_resource root;     /* in the root that added it, while that is open */
  fo_resource request;  /* in the nginx request that added it */
  unsigned run;
} listener;

/* Pushes the signal's userdata, or nil if that is being collected. */
static void push_signal(lua_State *L, fo_signal *signal) {
  fo_ref_push(L, signal->engine->signals->by_address);
  lua_pushlightuserdata(L, signal);
  lua_rawget(L, -2);
  lua_remove(L, -2);
}

/* Makes each source of the derived signal at the top hold it, or stop holding it. */
static void set_held(lua_State *L, bool held) {
  int index = lua_gettop(L);
  fo_signal *signal = lua_touserdata(L, index);
  fo_push_user_table(L, index);
  for (int i = 0; i < signal->edge_count; i++, lua_pop(L, 2)) {
    lua_rawgeti(L, index + 1, FO_SIGNAL_FIRST_SOURCE + i);
    fo_push_user_table(L, -1);
    lua_pushvalue(L, index);
    if (held)
      lua_pushboolean(L, true);
    else
      lua_pushnil(L);
    lua_rawset(L, -3);
  }
  lua_pop(L, 1);
}

static int source_count(const fo_signal *signal) {
  return signal->edge_count ? signal->edge_count : 1;
}

static fo_signal *source_at(fo_signal *signal, int i) {
  return signal->edge_count ? signal->edges[i].source : signal;
}

/* The signal at the top has its first listener. Takes a reserved ref for each source at most. */
static void pin_sources(lua_State *L) {
  fo_signal *signal = lua_touserdata(L, -1);
  fo_push_user_table(L, -1);
  for (int i = 0; i < source_count(signal); i++) {
    fo_signal *source = source_at(signal, i);
    if (source->listened++ || !source->alarm)
      continue;
    if (source == signal)
      lua_pushvalue(L, -2);
    else
      lua_rawgeti(L, -1, FO_SIGNAL_FIRST_SOURCE + i);
    source->alarm->pin = fo_ref_take(L, signal->engine, -1);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

static void unpin_sources(fo_signal *signal) {
  for (int i = 0; i < source_count(signal); i++) {
    fo_signal *source = source_at(signal, i);
    if (--source->listened == 0 && source->alarm)
      fo_ref_drop(signal->engine, &source->alarm->pin);
  }
}

/* Clears only keys that exist, so it cannot raise. */
static void forget(lua_State *L, listener *self, bool last) {
  int top = lua_gettop(L);
  push_signal(L, self->signal);
  if (!lua_isnil(L, -1)) {
    if (last)
      set_held(L, false);
    fo_push_user_table(L, -1);
    lua_pushlightuserdata(L, self);
    lua_rawget(L, -2);
    lua_pushnil(L);
    lua_rawset(L, -3);
    lua_pushlightuserdata(L, self);
    lua_pushnil(L);
    lua_rawset(L, -3);
  }
  lua_settop(L, top);
}

static void remove_listener(listener *self) {
  fo_signal *signal = self->signal;
  if (!signal)
    return;
  fo_engine *engine = signal->engine;
  fo_list_remove(&self->callback.link);
  fo_list_remove(&self->member);
  fo_list_remove(&self->root.link);
  fo_list_remove(&self->request.link);
  fo_signal_counts_of(engine)->listeners -= self->run == engine->runs;
  bool last = fo_list_empty(&signal->members);
  if (!engine->binding.closed)
    forget(engine->binding.scratch, self, last);
  if (last)
    unpin_sources(signal);
  self->signal = NULL;
}

void fo_listeners_remove(fo_signal *signal) {
  while (!fo_list_empty(&signal->members))
    remove_listener(FO_CONTAINER(signal->members.next, listener, member));
}

static void root_died(fo_resource *root) {
  remove_listener(FO_CONTAINER(root, listener, root));
}

static void request_ended(fo_resource *request) {
  remove_listener(FO_CONTAINER(request, listener, request));
}

/* Calls the function at the top with the reason of the signal at `index`. */
static void call_with_reason(lua_State *L, fo_engine *engine, int index) {
  fo_signal_push_reason(L, index);
  fo_call_back_reporting(L, engine, 1);
}

static void call_listener(lua_State *L, fo_callback *callback) {
  listener *self = FO_CONTAINER(callback, listener, callback);
  fo_engine *engine = self->signal->engine;
  int top = lua_gettop(L);
  push_signal(L, self->signal);
  bool alive = !lua_isnil(L, -1);
  if (alive) {
    fo_push_user_table(L, -1);
    lua_pushlightuserdata(L, self);
    lua_rawget(L, -2);
    lua_rawget(L, -2);
  }
  remove_listener(self);
  if (alive)
    call_with_reason(L, engine, top + 1);
  lua_settop(L, top);
}

static int remove_from_lua(lua_State *L) {
  remove_listener(lua_touserdata(L, lua_upvalueindex(1)));
  return 0;
}

/* Enters the listener at index 3 in the tables. It runs no finalizer. */
static void enter(lua_State *L, fo_signal *signal) {
  fo_ref_push(L, signal->engine->signals->by_address);
  lua_pushlightuserdata(L, signal);
  lua_pushvalue(L, 1);
  lua_rawset(L, -3);
  fo_push_user_table(L, 1);
  lua_pushvalue(L, 3);
  lua_pushvalue(L, 2);
  lua_rawset(L, -3);
  lua_pushlightuserdata(L, lua_touserdata(L, 3));
  lua_pushvalue(L, 3);
  lua_rawset(L, -3);
  if (fo_list_empty(&signal->members)) {
    lua_pushvalue(L, 1);
    set_held(L, true);
    fo_refs_reserve(L, signal->engine, source_count(signal));
    pin_sources(L);
  }
  lua_settop(L, 4);
}

int fo_listener_add(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_signal *signal = fo_check_signal(L, 1, "signal:on_abort", "self");
  fo_check_callable(L, 2, "signal:on_abort", "the listener");
  lua_settop(L, 2);
  listener *self = fo_new_userdata(L, sizeof *self);
  *self = (listener){.callback.call = call_listener};
  lua_pushvalue(L, 3);
  lua_pushcclosure(L, remove_from_lua, 1);
  fo_link *request =
      engine->host->request_resources ? engine->host->request_resources(L, engine) : NULL;
  if (signal->aborted) {
    lua_pushvalue(L, 2);
    call_with_reason(L, engine, 1);
    fo_flush(L, engine);
    return 1;
  }
  if (signal->finalized)
    return 1;
  enter(L, signal);
  self->signal = signal;
  fo_list_append(&signal->listeners, &self->callback.link);
  fo_list_append(&signal->members, &self->member);
  fo_resource_init(&self->root, root_died);
  fo_resource_init(&self->request, request_ended);
  if (request)
    fo_list_append(request, &self->request.link);
  fo_task *task = fo_task_current(L, engine);
  if (task)
    fo_list_append(&task->root->dependents, &self->root.link);
  self->run = engine->runs;
  fo_signal_counts_of(engine)->listeners++;
  return 1;
}

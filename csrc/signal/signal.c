/* Signals: their graph, their watches and their methods. The collector owns a signal. */
#include <string.h>

#include "signal/cutoff.h"
#include "signal/state.h"

fo_signal *fo_signal_new(lua_State *L, fo_engine *engine, int sources, size_t extra) {
  size_t size = sizeof(fo_signal) + (size_t)sources * sizeof(fo_edge) + extra;
  lua_createtable(L, 1 + sources, 0);
  fo_signal *signal = fo_object_new(L, &fo_signal_class, size);
  signal->engine = engine;
  fo_list_init(&signal->watches);
  fo_list_init(&signal->waiters);
  fo_list_init(&signal->listeners);
  fo_list_init(&signal->members);
  fo_list_init(&signal->derived);
  lua_insert(L, -2);
  fo_set_user_table(L, -2);
  return signal;
}

static void leave_sources(fo_signal *signal) {
  for (int i = 0; i < signal->edge_count; i++)
    fo_list_remove(&signal->edges[i].link);
}

static void mark(fo_signal *signal) {
  signal->aborted = true;
  fo_list_splice(&signal->engine->signals->due_watches, &signal->watches);
  fo_list_splice(&signal->engine->callbacks, &signal->listeners);
}

void fo_signal_fire(fo_signal *source) {
  fo_signals *signals = source->engine->signals;
  if (source->aborted)
    return;
  mark(source);
  if (source->alarm)
    fo_alarm_stop(source->alarm);
  for (fo_link *link; (link = fo_list_shift(&source->derived));) {
    fo_edge *edge = FO_CONTAINER(link, fo_edge, link);
    edge->derived->origin = (int)(edge - edge->derived->edges);
    leave_sources(edge->derived);
    mark(edge->derived);
  }
  /* A watch cancels tasks, which may abort more signals: one loop serves them all. */
  if (signals->firing)
    return;
  signals->firing = true;
  for (fo_link *link; (link = fo_list_shift(&signals->due_watches));) {
    fo_watch *watch = FO_CONTAINER(link, fo_watch, link);
    watch->fire(watch);
  }
  signals->firing = false;
}

static void fire_source(void *source) {
  fo_signal_fire(source);
}

void fo_signal_abort(lua_State *L, fo_signal *source) {
  fo_callbacks_caused_by(L, source->engine, fire_source, source);
}

fo_engine *fo_signal_engine(const fo_signal *signal) {
  return signal->engine;
}

fo_signal_counts *fo_signal_counts_of(fo_engine *engine) {
  fo_signal_counts *counts = &engine->signals->counts;
  if (counts->run != engine->runs)
    *counts = (fo_signal_counts){.run = engine->runs};
  return counts;
}

bool fo_signal_aborted(const fo_signal *signal) {
  return signal->aborted;
}

bool fo_signal_observed(const fo_signal *source) {
  if (source->listened || !fo_list_empty(&source->watches))
    return true;
  FO_EACH(link, &source->derived) {
    if (!fo_list_empty(&FO_CONTAINER(link, fo_edge, link)->derived->watches))
      return true;
  }
  return false;
}

static void push_default_reason(lua_State *L, fo_signal *source) {
  fo_alarm *alarm = source->alarm;
  if (alarm && alarm->process_signal)
    lua_pushstring(L, alarm->process_signal);
  else if (alarm)
    fo_error_push_deadline(L, source->engine, alarm->duration, "a timeout signal");
  else if (source->task)
    fo_cause_push_error(L, source->engine, source->task->cause);
  else
    fo_error_push(L, source->engine, "aborted", "the signal was aborted");
}

void fo_signal_push_reason(lua_State *L, int index) {
  fo_signal *signal = lua_touserdata(L, index);
  fo_push_user_table(L, index);
  if (signal->edge_count) {
    lua_rawgeti(L, -1, FO_SIGNAL_FIRST_SOURCE + signal->origin);
    signal = lua_touserdata(L, -1);
    fo_push_user_table(L, -1);
    lua_replace(L, -3);
    lua_pop(L, 1);
  }
  lua_rawgeti(L, -1, FO_SIGNAL_REASON);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    push_default_reason(L, signal);
    lua_pushvalue(L, -1);
    lua_rawseti(L, -3, FO_SIGNAL_REASON);
  }
  lua_remove(L, -2);
}

void fo_signal_push_error(lua_State *L, int index) {
  fo_engine *engine = ((fo_signal *)lua_touserdata(L, index))->engine;
  fo_signal_push_reason(L, index);
  /* Those two kinds are only ever raised. */
  if (!fo_is_error(L, engine, -1, NULL) || fo_is_error(L, engine, -1, "cancelled") ||
      fo_is_error(L, engine, -1, "deadlock"))
    fo_error_wrap_reason(L, engine, "aborted", "stopped by a signal");
}

fo_signal *fo_check_signal(lua_State *L, int index, const char *call, const char *what) {
  fo_signal *signal = fo_check_object(L, index, &fo_signal_class, call, what);
  if (!signal->aborted && (signal->soonest || signal->polled))
    fo_alarm_catch_up(L, signal);
  return signal;
}

void fo_watch_start(lua_State *L, fo_watch *watch, int index, void (*fire)(fo_watch *watch)) {
  fo_signal *signal = lua_touserdata(L, index);
  watch->ref = fo_ref_take(L, signal->engine, index);
  watch->signal = signal;
  watch->fire = fire;
  fo_list_append(&signal->watches, &watch->link);
}

void fo_watch_push_error(lua_State *L, const fo_watch *watch) {
  fo_ref_push(L, watch->ref);
  fo_signal_push_error(L, -1);
  lua_remove(L, -2);
}

void fo_watch_stop(fo_watch *watch) {
  if (!watch->signal)
    return;
  fo_list_remove(&watch->link);
  fo_ref_drop(watch->signal->engine, &watch->ref);
  watch->signal = NULL;
}

fo_time fo_watch_deadline(const fo_watch *watch) {
  const fo_alarm *soonest = watch->signal ? watch->signal->soonest : NULL;
  return soonest ? soonest->timer.node.key : FO_NEVER;
}

static void release(void *subject) {
  fo_queue_wait_free(subject, sizeof(fo_queue_wait));
}

/* A wait that only its cutoff ends. */
static int wait_for_abort(lua_State *L) {
  static const fo_wait_kind kind = {
      .name = "signal:wait", .collect = fo_queue_wait_fail, .release = release};
  fo_signal *signal = fo_check_signal(L, 1, kind.name, "self");
  fo_task *task = fo_wait_prepare(L, fo_engine_of(L), kind.name);
  fo_cutoff_options options = {.timeout = FO_NEVER, .signal = 1};
  if (fo_cutoff_passed(L, options))
    return fo_return_failure(L);
  void *wait =
      fo_queue_wait_new(L, task, sizeof(fo_queue_wait), 1, &signal->waiters, options, kind.name);
  return wait ? fo_wait_park(L, task, &kind, wait) : fo_raise_no_memory(L);
}

static int index_signal(lua_State *L) {
  const char *key = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
  bool wants_reason = strcmp(key, "reason") == 0;
  if (!wants_reason && strcmp(key, "aborted") != 0)
    return fo_push_method(L);
  fo_engine_of(L);
  fo_signal *signal = fo_check_signal(L, 1, "signal", "self");
  if (!wants_reason)
    lua_pushboolean(L, signal->aborted);
  else if (signal->aborted)
    fo_signal_push_reason(L, 1);
  else
    lua_pushnil(L);
  return 1;
}

static int refuse_assignment(lua_State *L) {
  fo_misuse(L, "a signal is read-only; abort it through its controller");
}

static int finalize(lua_State *L) {
  fo_signal *signal = lua_touserdata(L, 1);
  signal->finalized = true;
  fo_listeners_remove(signal);
  leave_sources(signal);
  while (fo_list_shift(&signal->derived))
    continue;
  if (signal->alarm)
    fo_alarm_stop(signal->alarm);
  return 0;
}

static void link_source(lua_State *L, fo_signal *derived, int table) {
  fo_signal *source = lua_touserdata(L, -1);
  if (source->seen) {
    lua_pop(L, 1);
    return;
  }
  source->seen = true;
  lua_rawseti(L, table, FO_SIGNAL_FIRST_SOURCE + derived->edge_count);
  fo_edge *edge = &derived->edges[derived->edge_count++];
  *edge = (fo_edge){.source = source, .derived = derived};
  fo_list_init(&edge->link);
  if (!source->finalized)
    fo_list_append(&source->derived, &edge->link);
  derived->polled |= source->polled;
  fo_alarm *soonest = derived->soonest;
  if (source->soonest && (!soonest || source->soonest->timer.node.key < soonest->timer.node.key))
    derived->soonest = source->soonest;
}

/* Links the signal at the top to the sources of the `count` signals in the list at `inputs`. It
 * allocates nothing, so that no finalizer meets the `seen` marks. */
static void link_inputs(lua_State *L, int inputs, int count) {
  fo_signal *derived = lua_touserdata(L, -1);
  fo_push_user_table(L, -1);
  int table = lua_gettop(L);
  for (int i = 1; i <= count; i++, lua_settop(L, table)) {
    lua_rawgeti(L, inputs, i);
    fo_signal *input = lua_touserdata(L, -1);
    if (!input->edge_count) {
      link_source(L, derived, table);
      continue;
    }
    fo_push_user_table(L, -1);
    for (int edge = 0; edge < input->edge_count; edge++) {
      lua_rawgeti(L, -1, FO_SIGNAL_FIRST_SOURCE + edge);
      link_source(L, derived, table);
    }
  }
  for (int edge = 0; edge < derived->edge_count; edge++)
    derived->edges[edge].source->seen = false;
  lua_pop(L, 1);
}

/* Pushes a private copy of the list, which listeners and finalizers cannot change. Returns how
 * many sources it names at most. */
static int copy_inputs(lua_State *L, int count) {
  enum { MOST_SOURCES = 1000000 };
  const char *call = "fanout.signal.any";
  int keys = 0;
  for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1))
    keys++;
  if (keys != count)
    fo_misuse(L, "%s: the signals must be a list without holes or names", call);
  lua_createtable(L, count, 0);
  int sources = 0;
  for (int i = 1; i <= count; i++) {
    lua_rawgeti(L, 1, i);
    int edges = fo_check_signal(L, -1, call, "each input")->edge_count;
    sources += edges ? edges : 1;
    if (sources > MOST_SOURCES)
      fo_misuse(L, "%s: more than %d source signals", call, MOST_SOURCES);
    lua_rawseti(L, -2, i);
  }
  return sources;
}

static int any_signal(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  if (!lua_istable(L, 1))
    fo_expected(L, 1, "fanout.signal.any", "the signals", "a list");
  lua_settop(L, 1);
  int count = (int)lua_rawlen(L, 1);
  fo_signal *derived = fo_signal_new(L, engine, copy_inputs(L, count), 0);
  for (int i = 1; i <= count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, 2, i);
    if (((fo_signal *)lua_touserdata(L, -1))->aborted) {
      fo_push_user_table(L, 3);
      fo_signal_push_reason(L, -2);
      lua_rawseti(L, -2, FO_SIGNAL_REASON);
      derived->aborted = true;
      lua_settop(L, 3);
      return 1;
    }
  }
  link_inputs(L, 2, count);
  return 1;
}

const fo_class fo_signal_class = {
    .name = "fanout.signal",
    .methods = (const fo_function[]){{"on_abort", fo_listener_add, false},
                                     {"wait", wait_for_abort, true},
                                     {0}},
    .metamethods = (const fo_function[]){{"__index", index_signal, false},
                                         {"__newindex", refuse_assignment, false},
                                         {"__gc", finalize, false},
                                         {0}}};

static fo_signals *new_signals(lua_State *L, fo_engine *engine) {
  fo_signals *signals = fo_engine_new_state(L, engine, sizeof *signals);
  fo_list_init(&signals->due_watches);
  fo_list_init(&signals->alarms);
  fo_push_weak_values(L);
  signals->by_address = fo_ref_take(L, engine, -1);
  lua_pop(L, 1);
  return signals;
}

void fo_signal_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"any_signal", any_signal, false}, {0}};
  fo_class_define(L, engine, &fo_signal_class);
  fo_bind(L, engine, functions);
  if (!engine->signals)
    engine->signals = new_signals(L, engine);
  fo_controller_open(L, engine);
  fo_alarm_open(L, engine);
}

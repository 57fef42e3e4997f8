/* The calls that make a group: their arguments and options. All checks and Lua allocations come
 * first, so that nothing can raise once the group exists. */
#include "group/api.h"

#include "group/group.h"
#include "task/context.h"

enum { DEFAULT_LIMIT = 64 };

enum {
  TIMEOUT,
  SIGNAL,
  STOP,
  STAGGER,
  ON_PROGRESS,
  LIMIT,
  ON_RESULT,
  ON_FAILURE,
  ORDERED,
  ALL_OPTIONS
};

static const char *const option_names[] = {"timeout",   "signal",      "stop",
                                           "stagger",   "on_progress", "limit",
                                           "on_result", "on_failure",  "ordered"};

/* A combinator's call, checked. The ints are stack indices, and 0 for what is absent. */
typedef struct call_plan {
  const char *call;
  fo_rule rule;
  fo_input input;
  fo_table_shape shape;
  int64_t quorum, limit;
  fo_cutoff_options cutoff;
  fo_time stagger;
  int function, entries, keys, results, winners;
  int pool, custom_limit, custom_run;
  int options[ALL_OPTIONS];
} call_plan;

/* A limit written in Lua has `run` and `stats` methods, as a pool does. */
static void read_custom_limit(lua_State *L, call_plan *plan, int index) {
  lua_getfield(L, index, "run");
  lua_getfield(L, index, "stats");
  if (!fo_is_callable(L, -2) || !fo_is_callable(L, -1))
    fo_expected(L, index, plan->call, "limit", "a number or a pool");
  plan->custom_limit = index;
  plan->custom_run = lua_gettop(L) - 1;
  plan->limit = fo_custom_limit_read(L, index, plan->call);
}

static void read_limit(lua_State *L, call_plan *plan) {
  int index = plan->options[LIMIT];
  if (index && fo_object_test(L, index, &fo_pool_class))
    plan->pool = index;
  else if (index && lua_istable(L, index))
    read_custom_limit(L, plan, index);
  else if (index)
    plan->limit = fo_check_count(L, index, 1, plan->call, "limit");
  else if (!plan->pool &&
           (plan->rule == FO_ALL || plan->rule == FO_ALL_SETTLED || plan->rule == FO_EACH))
    plan->limit = DEFAULT_LIMIT;
}

static void read_options(lua_State *L, call_plan *plan, int index) {
  int *options = plan->options;
  int count = plan->rule == FO_EACH ? ALL_OPTIONS : ON_RESULT;
  if (plan->pool)
    count = LIMIT;
  int first = fo_check_options(L, index, option_names, count, plan->call);
  plan->cutoff = fo_check_cutoff(L, first + TIMEOUT, plan->call);
  for (int i = STOP; i < count; i++) {
    if (lua_isnil(L, first + i))
      continue;
    options[i] = first + i;
    if (i == STAGGER)
      plan->stagger = fo_check_duration(L, first + i, plan->call, option_names[i]);
    else if (i == STOP)
      fo_check_signal(L, first + i, plan->call, option_names[i]);
    else if (i == ORDERED && !lua_isboolean(L, first + i))
      fo_expected(L, first + i, plan->call, "ordered", "a boolean");
    else if (i != ORDERED && i != LIMIT)
      fo_check_callable(L, first + i, plan->call, option_names[i]);
  }
  if (options[ORDERED] && !lua_toboolean(L, options[ORDERED]))
    options[ORDERED] = 0;
}

static void refuse_names(lua_State *L, const call_plan *plan) {
  bool failover = plan->options[LIMIT] && (plan->rule == FO_ANY || plan->rule == FO_SOME) &&
                  (plan->limit != FO_UNLIMITED || plan->pool || plan->custom_limit);
  const char *option = failover ? "limit" : NULL;
  if (plan->options[STAGGER] || plan->options[ORDERED])
    option = plan->options[STAGGER] ? "stagger" : "ordered";
  if (option)
    fo_misuse(L, "%s: with %s the order matters, so the entries must be a list, not named",
              plan->call, option);
}

static int push_table(lua_State *L, int64_t size) {
  lua_createtable(L, (int)size, 0);
  return lua_gettop(L);
}

static void read_entries(lua_State *L, call_plan *plan) {
  if (plan->input != FO_ITERATOR) {
    /* `each` keeps nothing, not even a copy of its items. */
    bool shared = plan->rule == FO_EACH && plan->input == FO_ITEMS;
    plan->shape = fo_table_read(L, plan->entries, plan->input, shared, plan->call);
    plan->keys = lua_gettop(L);
    plan->entries = plan->keys - 1;
    if (plan->shape.named)
      refuse_names(L, plan);
    if (plan->rule == FO_RACE && !plan->shape.count)
      fo_misuse(L, "%s: there are no entries, so none can ever finish", plan->call);
  }
  /* Each value of `all` takes the place of its entry in the copy. */
  if (plan->rule == FO_ALL && plan->input != FO_ITERATOR)
    plan->results = plan->entries;
  else if (plan->rule != FO_RACE && plan->rule != FO_EACH)
    plan->results = push_table(L, plan->rule == FO_ALL_SETTLED ? plan->shape.count : 0);
  if (plan->rule == FO_SOME)
    plan->winners = push_table(L, 0);
}

static inline fo_ref anchor(lua_State *L, fo_group *group, int index) {
  return index ? fo_ref_take(L, group->engine, index) : 0;
}

/* Whether the value at `index` is in the set at the top, which it pops. */
static bool is_member(lua_State *L, int index) {
  lua_pushvalue(L, index);
  lua_rawget(L, -2);
  bool found = lua_toboolean(L, -1);
  lua_pop(L, 2);
  return found;
}

/* A direct mapper, given an item and a key, waits at most once, in a tail call. Its entries need no
 * thread. */
static bool is_direct_mapper(lua_State *L, fo_engine *engine, int index) {
  fo_ref_push(L, engine->direct_mappers);
  return is_member(L, index);
}

static int start(lua_State *L, const call_plan *plan) {
  fo_engine *engine = fo_engine_of(L);
  bool direct =
      plan->function && !plan->custom_limit && is_direct_mapper(L, engine, plan->function);
  fo_task *owner = fo_wait_prepare(L, engine, plan->call);
  fo_refs_reserve(L, engine, FO_WAIT_REFS + (int)plan->shape.watched);
  fo_group *group = fo_group_new(L, owner, plan->call, plan->rule);
  group->input = plan->input;
  group->direct = direct;
  group->total = plan->shape.count;
  group->quorum = plan->quorum;
  group->limit = plan->limit;
  group->function = anchor(L, group, plan->function);
  group->entries = anchor(L, group, plan->entries);
  group->channel = plan->input == FO_ITERATOR ? fo_channel_test(L, plan->entries) : NULL;
  group->keys = anchor(L, group, plan->keys);
  group->results = anchor(L, group, plan->results);
  group->winners = anchor(L, group, plan->winners);
  group->custom_limit = anchor(L, group, plan->custom_limit);
  group->custom_run = anchor(L, group, plan->custom_run);
  group->on_progress = anchor(L, group, plan->options[ON_PROGRESS]);
  group->delivery.on_result = anchor(L, group, plan->options[ON_RESULT]);
  group->delivery.on_failure = anchor(L, group, plan->options[ON_FAILURE]);
  group->delivery.ordered = plan->options[ORDERED] && fo_group_delivers(group);
  group->stagger = plan->stagger;
  if (plan->options[STAGGER])
    group->credits = plan->quorum;
  if (plan->pool)
    fo_group_use_pool(L, group, plan->pool);
  if (plan->options[STOP])
    fo_group_watch_stop(L, group, plan->options[STOP]);
  if (plan->shape.watched)
    fo_group_watch(L, group, plan->shape.watched);
  return fo_group_park(L, group, plan->cutoff);
}

/* Those of pairs and ipairs need arguments that an iterator is never given. */
static void refuse_table_iterator(lua_State *L, const call_plan *plan) {
  lua_getfield(L, LUA_REGISTRYINDEX, FO_TABLE_ITERATORS);
  if (is_member(L, plan->entries))
    fo_misuse(L, "%s: pass the table itself, not pairs or ipairs of it", plan->call);
}

/* The entries are at `plan->entries`, followed by the function, if any, and the options. */
static int combine(lua_State *L, call_plan *plan) {
  int index = plan->entries;
  bool mapped = fo_is_callable(L, index + 1);
  int type = lua_type(L, index);
  bool iterator = type == LUA_TFUNCTION || (type == LUA_TUSERDATA && fo_channel_test(L, index)) ||
                  (mapped && fo_is_callable(L, index));
  if (iterator)
    refuse_table_iterator(L, plan);
  if (!iterator && type != LUA_TTABLE)
    fo_expected(L, index, plan->call, "the entries",
                "a table or an iterator function, or a channel");
  if (!mapped && (iterator || plan->pool || !lua_isnoneornil(L, index + 2)))
    fo_expected(L, index + 1, plan->call, "fn", "a function");
  plan->input = mapped ? FO_ITEMS : FO_WORK;
  if (iterator)
    plan->input = FO_ITERATOR;
  plan->function = mapped ? index + 1 : 0;
  plan->limit = FO_UNLIMITED;
  plan->cutoff = FO_NO_CUTOFF;
  if (!lua_isnoneornil(L, index + 1 + mapped))
    read_options(L, plan, index + 1 + mapped);
  read_limit(L, plan);
  read_entries(L, plan);
  return start(L, plan);
}

static int combinator(lua_State *L, const char *call, fo_rule rule) {
  return combine(L, &(call_plan){.call = call, .rule = rule, .quorum = 1, .entries = 1});
}

static int all(lua_State *L) {
  return combinator(L, "fanout.all", FO_ALL);
}

static int all_settled(lua_State *L) {
  return combinator(L, "fanout.all_settled", FO_ALL_SETTLED);
}

static int race(lua_State *L) {
  return combinator(L, "fanout.race", FO_RACE);
}

static int any(lua_State *L) {
  return combinator(L, "fanout.any", FO_ANY);
}

static int each(lua_State *L) {
  return combinator(L, "fanout.each", FO_EACH);
}

static int some(lua_State *L) {
  const char *call = "fanout.some";
  int64_t quorum = fo_check_count(L, 1, 1, call, "count");
  if (quorum == FO_UNLIMITED)
    fo_expected(L, 1, call, "count", "finite");
  return combine(L, &(call_plan){.call = call, .rule = FO_SOME, .quorum = quorum, .entries = 2});
}

int fo_pool_map(lua_State *L) {
  const char *call = "pool:map";
  fo_check_object(L, 1, &fo_pool_class, call, "self");
  return combine(L,
                 &(call_plan){.call = call, .rule = FO_ALL, .quorum = 1, .entries = 2, .pool = 1});
}

/* A group whose one entry is the function at `index`, with the values above it as arguments. */
static fo_group *single(lua_State *L, const char *call, int index) {
  fo_engine *engine = fo_engine_of(L);
  fo_check_callable(L, index, call, "fn");
  int count = fo_values_prepare(L, index + 1);
  fo_group *group = fo_group_new(L, fo_wait_prepare(L, engine, call), call, FO_RACE);
  group->total = 1;
  lua_pushvalue(L, index);
  group->function = fo_ref_pop(L, engine);
  fo_values_take(L, engine, &group->arguments, index + 1, count);
  return group;
}

static fo_root *outermost(fo_group *group) {
  fo_root *root = group->owner->root;
  return group->owner == &root->task ? root : NULL;
}

static int park_run(lua_State *L, fo_group *group) {
  if (outermost(group))
    outermost(group)->closes_resources = true;
  return fo_group_park(L, group, FO_NO_CUTOFF);
}

static int run(lua_State *L) {
  return park_run(L, single(L, "fanout.run", 1));
}

static int run_virtual(lua_State *L) {
  fo_group *group = single(L, "testing.run", 1);
  fo_clock_enter_virtual(group->engine);
  /* A root also waits for detached tasks, which belong on the same clock. */
  *(outermost(group) ? &outermost(group)->virtual_time : &group->virtual_time) = true;
  return park_run(L, group);
}

static int timeout(lua_State *L) {
  fo_time duration = fo_check_duration(L, 1, "fanout.timeout", "the time");
  return fo_group_park(L, single(L, "fanout.timeout", 2), (fo_cutoff_options){.timeout = duration});
}

static int with(lua_State *L) {
  fo_check_signal(L, 1, "fanout.with", "signal");
  return fo_group_park(L, single(L, "fanout.with", 2),
                       (fo_cutoff_options){.timeout = FO_NEVER, .signal = 1});
}

/* with_context(key, value, fn, ...) */
static int with_context(lua_State *L) {
  const char *call = "context:with";
  fo_check_callable(L, 3, call, "fn");
  fo_context_push_extended(L, fo_engine_of(L));
  lua_replace(L, 2);
  fo_group *group = single(L, call, 3);
  group->context = fo_ref_take(L, group->engine, 2);
  return fo_group_park(L, group, FO_NO_CUTOFF);
}

int fo_pool_run(lua_State *L) {
  fo_check_object(L, 1, &fo_pool_class, "pool:run", "self");
  fo_group *group = single(L, "pool:run", 2);
  fo_group_use_pool(L, group, 1);
  return fo_group_park(L, group, FO_NO_CUTOFF);
}

void fo_combinators_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"all", all, true},
                                          {"all_settled", all_settled, true},
                                          {"race", race, true},
                                          {"any", any, true},
                                          {"some", some, true},
                                          {"each", each, true},
                                          {"run", run, true},
                                          {"run_virtual", run_virtual, true},
                                          {"timeout", timeout, true},
                                          {"with", with, true},
                                          {"with_context", with_context, true},
                                          {0}};
  fo_bind(L, engine, functions);
  lua_newtable(L);
  fo_ref_set(L, engine, &engine->direct_mappers, -1);
  lua_setfield(L, -2, "direct_mappers");
}

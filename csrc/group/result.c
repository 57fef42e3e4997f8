/* What a group's call returns or raises, once all its tasks have ended. */
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "group/group.h"

void fo_group_wrap_outcome(lua_State *L, bool fulfilled) {
  lua_createtable(L, 0, 2);
  lua_insert(L, -2);
  lua_setfield(L, -2, fulfilled ? "value" : "reason");
  lua_pushstring(L, fulfilled ? "fulfilled" : "rejected");
  lua_setfield(L, -2, "status");
}

/* Adds the keys of the entries that were running to the timeout error at the top. */
static void name_running(lua_State *L, fo_group *group) {
  enum { MOST_LISTED = 5 };
  int count = 0;
  lua_newtable(L);
  lua_getfield(L, -2, "message");
  for (; group->running[count]; count++) {
    fo_group_push_key(L, group, group->running[count]);
    if (count < MOST_LISTED) {
      lua_pushvalue(L, -2);
      lua_pushstring(L, count ? ", " : "; still running: ");
      lua_pushvalue(L, -3);
      lua_concat(L, 3);
      lua_replace(L, -3);
    }
    lua_rawseti(L, -3, count + 1);
  }
  if (count > MOST_LISTED) {
    lua_pushfstring(L, " and %d more", count - MOST_LISTED);
    lua_concat(L, 2);
  }
  lua_setfield(L, -3, "message");
  lua_setfield(L, -2, "running");
}

static void push_cutoff_error(lua_State *L, fo_group *group) {
  fo_site site;
  char what[sizeof site.text + 32];
  fo_site_of_task(L, group->owner, &site);
  (void)snprintf(what, sizeof what, "%s at %s", group->call, site.text);
  fo_cutoff_push_error(L, group->engine, &group->cutoff, what);
  if (group->running)
    name_running(L, group);
}

void fo_group_push_halt_error(lua_State *L, fo_group *group) {
  if (group->halt_error) {
    fo_ref_push(L, group->halt_error);
    return;
  }
  if (group->cutoff.state != FO_CUTOFF_PENDING)
    push_cutoff_error(L, group);
  else
    fo_watch_push_error(L, &group->stop);
  fo_ref_set(L, group->engine, &group->halt_error, -1);
}

/* Pushes `results` with the keys of the input. */
static void push_keyed(lua_State *L, fo_group *group) {
  fo_ref_push(L, group->results);
  if (!group->keys)
    return;
  lua_createtable(L, 0, (int)group->total);
  for (int i = 1; i <= group->total; i++) {
    fo_group_push_key(L, group, i);
    lua_rawgeti(L, -3, i);
    lua_rawset(L, -3);
  }
  lua_remove(L, -2);
}

static void hand_over_resources(fo_group *group) {
  fo_list_splice(&group->owner->resources, &group->resources);
}

static int return_result(lua_State *L, fo_group *group) {
  fo_result *result = &group->result;
  if (result->failure) {
    fo_ref_push(L, result->failure->error);
    fo_ref_push(L, result->failure->traceback);
    fo_traceback_pass(L, group->owner);
    fo_failure_free(group->engine, result->failure);
    result->failure = NULL;
    return FO_RAISE;
  }
  if (result->outcome == FO_SUCCEEDED)
    hand_over_resources(group);
  if (result->outcome == FO_SUCCEEDED || group->rule == FO_RACE)
    return fo_values_push(L, &result->values);
  lua_pushnil(L);
  fo_result_push_error(L, result);
  if (!group->result_entry)
    return 2;
  fo_group_push_key(L, group, group->result_entry);
  if (!FO_LUAJIT || lua_isstring(L, -2))
    return 3;
  /* Given a message that is no string, LuaJIT's assert raises its last argument instead. */
  lua_pushvalue(L, -2);
  return 4;
}

/* Appends the error at the top to the message below it, and pops it. */
static void list_error(lua_State *L, fo_group *group, int entry) {
  enum { LONGEST = 200 };
  size_t length = 0;
  fo_push_text(L, -1);
  const char *text = lua_tolstring(L, -1, &length);
  if (length > LONGEST)
    for (length = LONGEST; length && (text[length] & 0xC0) == 0x80;)
      length--;
  fo_group_push_key(L, group, entry);
  lua_pushfstring(L, "; [%s] ", lua_tostring(L, -1));
  lua_pushlstring(L, text, length);
  lua_concat(L, 2);
  lua_replace(L, -4);
  lua_pop(L, 2);
  lua_concat(L, 2);
}

/* How long the error at the top asks a caller to wait before trying again; infinite for never. */
static double retry_delay(lua_State *L, fo_engine *engine) {
  if (!fo_is_error(L, engine, -1, NULL))
    return HUGE_VAL;
  lua_getfield(L, -1, "retryable");
  lua_getfield(L, -2, "retry_after");
  double delay = lua_toboolean(L, -2) ? fmin(lua_tonumber(L, -1), DBL_MAX) : HUGE_VAL;
  lua_pop(L, 2);
  return delay;
}

static int return_aggregate(lua_State *L, fo_group *group) {
  enum { MOST_LISTED = 3 };
  int failures = 0;
  double delay = HUGE_VAL;
  char summary[160];
  (void)snprintf(summary, sizeof summary, "%s needed %lld of %lld entries to succeed", group->call,
                 (long long)group->quorum, (long long)group->total);
  fo_ref_push(L, group->results);
  lua_pushstring(L, summary);
  for (int i = 1; i <= group->total; i++) {
    lua_rawgeti(L, -2, i);
    delay = fmin(delay, retry_delay(L, group->engine));
    if (!lua_isnil(L, -1) && ++failures <= MOST_LISTED)
      list_error(L, group, i);
    else
      lua_pop(L, 1);
  }
  fo_error_push(L, group->engine, "aggregate", failures > MOST_LISTED ? "%s; and %d more" : "%s",
                lua_tostring(L, -1), failures - MOST_LISTED);
  push_keyed(L, group);
  lua_setfield(L, -2, "errors");
  lua_pushboolean(L, delay < HUGE_VAL);
  lua_setfield(L, -2, "retryable");
  if (delay > 0 && delay < HUGE_VAL) {
    lua_pushnumber(L, delay);
    lua_setfield(L, -2, "retry_after");
  }
  lua_replace(L, -3);
  lua_pop(L, 1);
  fo_failures_free(group->engine, &group->held);
  return fo_return_failure(L);
}

/* Rejects every entry that has no outcome with the error at the top. */
static void reject_rest(lua_State *L, fo_group *group) {
  fo_ref_push(L, group->results);
  for (int i = 1; i <= group->total; i++) {
    lua_rawgeti(L, -1, i);
    int type = lua_type(L, -1);
    lua_pop(L, 1);
    if (type == LUA_TTABLE)
      continue;
    lua_pushvalue(L, -2);
    fo_group_wrap_outcome(L, false);
    if (type == LUA_TNIL) {
      lua_pushboolean(L, false);
      lua_setfield(L, -2, "started");
    }
    lua_rawseti(L, -2, i);
  }
  lua_pop(L, 1);
}

static void push_results(lua_State *L, fo_group *group) {
  push_keyed(L, group);
  fo_failures_free(group->engine, &group->held);
  hand_over_resources(group);
}

static int return_halted(lua_State *L, fo_group *group) {
  fo_group_push_halt_error(L, group);
  if (group->rule != FO_ALL_SETTLED)
    return fo_return_failure(L);
  reject_rest(L, group);
  push_results(L, group);
  lua_insert(L, -2);
  return 2;
}

static int return_complete(lua_State *L, fo_group *group) {
  if (group->rule == FO_ALL || group->rule == FO_ALL_SETTLED) {
    push_results(L, group);
    return 1;
  }
  if (group->rule == FO_RACE) {
    fo_site site;
    fo_site_of_task(L, group->owner, &site);
    lua_pushfstring(L, "%s: %s: the iterator gave no entries", site.text, group->call);
    return FO_RAISE;
  }
  hand_over_resources(group);
  if (group->rule == FO_SOME)
    fo_ref_push(L, group->winners);
  else
    lua_pushinteger(L, (lua_Integer)group->successes);
  return 1;
}

int fo_group_collect(lua_State *L, void *subject) {
  fo_group *group = subject;
  switch (group->verdict) {
  case FO_DECIDED:
    return return_result(L, group);
  case FO_COMPLETE:
    return return_complete(L, group);
  case FO_AGGREGATE:
    return return_aggregate(L, group);
  case FO_CUT_OFF:
  case FO_STOPPED:
    return return_halted(L, group);
  case FO_OVERLOADED:
    fo_error_push(L, group->engine, "overloaded", "%s: the pool's queue is full (max_queue is %d)",
                  group->call, (int)group->claim.pool->max_queue);
    return fo_return_failure(L);
  default:
    lua_pushliteral(L, "not enough memory");
    return FO_RAISE;
  }
}

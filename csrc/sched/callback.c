/* Users' functions that run between tasks and cannot wait, the on_error handler among them. */
#include "sched/host.h"

static int note_error(lua_State *L) {
  lua_settop(L, 1);
  luaL_traceback(L, L, NULL, 1);
  fo_pack(L, 1, 2);
  return 1;
}

fo_failure *fo_call_back_in(lua_State *L, fo_engine *engine, fo_ref context, int arguments) {
  int handler = lua_gettop(L) - arguments;
  lua_pushcfunction(L, note_error);
  lua_insert(L, handler);
  fo_ref outer = engine->callback_context;
  engine->callback_context = context;
  engine->callback_depth++;
  int status = engine->host->call_back ? engine->host->call_back(L, engine, arguments, handler)
                                       : lua_pcall(L, arguments, 0, handler);
  engine->callback_depth--;
  engine->callback_context = outer;
  lua_remove(L, handler);
  if (status == LUA_OK)
    return NULL;
  if (status == LUA_ERRRUN && lua_istable(L, -1))
    fo_unpack(L, 2);
  else
    lua_pushnil(L);
  return fo_failure_take(L, engine);
}

void fo_call_back_reporting(lua_State *L, fo_engine *engine, int arguments) {
  fo_failure *failure = fo_call_back_in(L, engine, 0, arguments);
  if (failure)
    fo_failure_report(engine, failure);
}

void fo_callback_queue(fo_engine *engine, fo_callback *callback) {
  if (!fo_list_linked(&callback->link) && !engine->binding.closed)
    fo_list_append(&engine->callbacks, &callback->link);
}

static void call_from_round(lua_State *L, fo_engine *engine, uint64_t first_round) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  while (!fo_list_empty(&engine->callbacks)) {
    fo_callback *callback = FO_CONTAINER(engine->callbacks.next, fo_callback, link);
    if (callback->round < first_round)
      return;
    fo_list_remove(&callback->link);
    callback->call(L, callback);
  }
}

void fo_callbacks_caused_by(lua_State *L, fo_engine *engine, void (*action)(void *),
                            void *subject) {
  /* Past this depth the calls are left to an outer one, since Lua's C stack is small. */
  enum { DEEPEST = 32 };
  fo_link earlier;
  fo_list_init(&earlier);
  fo_list_splice(&earlier, &engine->callbacks);
  action(subject);
  uint64_t round = ++engine->sequence;
  FO_EACH(link, &engine->callbacks) {
    FO_CONTAINER(link, fo_callback, link)->round = round;
  }
  fo_list_splice(&engine->callbacks, &earlier);
  if (engine->callback_depth < DEEPEST)
    call_from_round(L, engine, round);
  fo_flush(L, engine);
}

/* Replaces a failure with its error and its traceback, which is always a string. */
static void push_failure(lua_State *L, fo_engine *engine, fo_failure *failure) {
  fo_ref_push(L, failure->error);
  fo_ref_push(L, failure->traceback);
  fo_failure_free(engine, failure);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    lua_pushliteral(L, "no traceback");
  }
}

/* Reports the error and the traceback at `index`, and returns what the handler raised. */
static fo_failure *call_handler(lua_State *L, fo_engine *engine, fo_ref handler, int index) {
  fo_ref_push(L, handler);
  lua_pushvalue(L, index);
  lua_pushvalue(L, index + 1);
  return fo_call_back_in(L, engine, 0, 2);
}

static void handle(lua_State *L, fo_engine *engine, fo_failure *failure) {
  int first = lua_gettop(L) + 1;
  push_failure(L, engine, failure);
  fo_ref handler = engine->error_handler ? engine->error_handler : engine->default_handler;
  fo_failure *own = call_handler(L, engine, handler, first);
  if (own) {
    push_failure(L, engine, own);
    fo_failure_free(engine, call_handler(L, engine, engine->default_handler, first));
    fo_failure_free(engine, call_handler(L, engine, engine->default_handler, first + 2));
  }
  lua_settop(L, first - 1);
}

void fo_flush_now(lua_State *L, fo_engine *engine) {
  /* Whoever called the callback that is running flushes when it returns. */
  if (engine->callback_depth)
    return;
  for (;;) {
    call_from_round(L, engine, 0);
    fo_link *link = fo_list_shift(&engine->reports);
    if (!link)
      return;
    handle(L, engine, FO_CONTAINER(link, fo_failure, link));
  }
}

static int on_error(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  lua_settop(L, 1);
  if (!lua_isnil(L, 1))
    fo_check_callable(L, 1, "fanout.on_error", "the handler");
  fo_ref_push(L, engine->error_handler ? engine->error_handler : engine->default_handler);
  fo_ref_set(L, engine, &engine->error_handler, 1);
  return 1;
}

void fo_callback_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"on_error", on_error, false}, {0}};
  fo_bind(L, engine, functions);
}

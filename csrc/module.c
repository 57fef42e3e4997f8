/* The module's one exported symbol. `require "fanout.core"` gives the functions of the host's C
 * half, and `open`, which takes the host's Lua half and returns everything else. Both may be
 * called again for one state, since busted reloads modules. */
#include "debug/inspect.h"
#include "group/api.h"
#include "host/luv.h"
#include "host/nginx/host.h"
#include "host/standalone.h"
#include "http/lua/api.h"
#include "io/fs/fs.h"
#include "io/net/tcp.h"
#include "io/process/process.h"
#include "sched/host.h"
#include "signal/signal.h"
#include "task/channel.h"
#include "task/features.h"
#include "task/spawn.h"
#include "json/json.h"

__attribute__((visibility("default"))) int luaopen_fanout_core(lua_State *L);

static void (*const parts[])(lua_State *L, fo_engine *engine) = {
    fo_error_open,       fo_check_open,  fo_failure_open, fo_callback_open, fo_time_open,
    fo_shield_open,      fo_defer_open,  fo_context_open, fo_channel_open,  fo_future_open,
    fo_spawn_open,       fo_signal_open, fo_pool_open,    fo_trace_open,    fo_dump_open,
    fo_combinators_open, fo_json_open,   fo_http_open,    fo_fs_open,       fo_tcp_open,
    fo_process_open,
};

/* open(wrap_waiting, log_error, library_path, table_iterators) */
static int open_engine(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  luaL_checktype(L, 1, LUA_TFUNCTION);
  luaL_checktype(L, 2, LUA_TFUNCTION);
  luaL_checktype(L, 3, LUA_TSTRING);
  luaL_checktype(L, 4, LUA_TTABLE);
  fo_ref_set(L, engine, &engine->binding.waiting_wrapper, 1);
  fo_ref_set(L, engine, &engine->default_handler, 2);
  fo_ref_set(L, engine, &engine->binding.library_path, 3);
  lua_pushvalue(L, 4);
  lua_setfield(L, LUA_REGISTRYINDEX, FO_TABLE_ITERATORS);
  lua_newtable(L);
  for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++)
    parts[i](L, engine);
  return 1;
}

int luaopen_fanout_core(lua_State *L) {
  static const fo_function functions[] = {{"open", open_engine, false}, {0}};
  if (!fo_lua_supported())
    return luaL_error(L, "fanout needs Lua 5.4 or LuaJIT 2.1; Lua 5.1 cannot yield across pcall");
  fo_engine *engine = fo_engine_push(L, fo_nginx_detect(L) ? &fo_nginx_host : &fo_standalone_host);
  lua_newtable(L);
  fo_bind(L, engine, functions);
  fo_push_engine_upvalue(L, engine);
  lua_setfield(L, -2, "RESULTS");
  fo_standalone_open(L, engine);
  if (engine->host == &fo_nginx_host)
    fo_nginx_open(L, engine);
  else
    fo_luv_open(L, engine);
  return 1;
}

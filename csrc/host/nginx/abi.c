/* Finds nginx's symbols in the running process. */
#include "host/nginx/abi.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/epoll.h>

#include "host/nginx/host.h"

/* The starts of ngx_connection_t, ngx_http_request_t and ngx_stream_lua_request_t, which no build
 * option changes. */
typedef struct connection {
  void *data, *read, *write;
  int fd;
  void *receive, *send, *receive_chain, *send_chain, *listening;
  int64_t sent;
  fo_ngx_log *log;
} connection;

typedef struct http_request {
  uint32_t signature;
  connection *connection;
} http_request;

typedef struct stream_request {
  connection *connection;
} stream_request;

/* Pushes ngx.config.subsystem, or whatever stands in the way of it. */
static const char *push_subsystem(lua_State *L) {
  static const char *const path[] = {"ngx", "config", "subsystem"};
  lua_getglobal(L, "_G");
  for (int i = 0; i < 3 && lua_istable(L, -1); i++) {
    lua_pushstring(L, path[i]);
    lua_rawget(L, -2);
    lua_remove(L, -2);
  }
  return lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
}

bool fo_nginx_detect(lua_State *L) {
  /* A spec may fake the `ngx` table, but not nginx. */
  bool found = FO_LUAJIT && dlsym(RTLD_DEFAULT, "ngx_cycle");
  if (found) {
    found = push_subsystem(L) != NULL;
    lua_pop(L, 1);
  }
  return found;
}

/* `field` is a pointer of any type. `format` may name the subsystem. */
static void find(lua_State *L, void *field, const char *format, const char *subsystem) {
  const char *name = lua_pushfstring(L, format, subsystem);
  void *symbol = dlsym(RTLD_DEFAULT, name);
  if (!symbol)
    luaL_error(L,
               "fanout: this nginx does not export %s; fanout needs ngx_lua 0.10.15 or later on "
               "OpenResty's LuaJIT, linked with its symbols visible",
               name);
  memcpy(field, &symbol, sizeof symbol);
  lua_pop(L, 1);
}

void fo_ngx_load(lua_State *L, fo_ngx *ngx) {
  const char *subsystem = push_subsystem(L);
  ngx->stream = strcmp(subsystem, "stream") == 0;
  find(L, &ngx->cycle, "ngx_cycle", "");
  find(L, &ngx->add_channel_event, "ngx_add_channel_event", "");
  find(L, &ngx->cleanup_add, "ngx_%s_cleanup_add", ngx->stream ? "stream_lua" : "http");
  find(L, &ngx->request_of, "lua_getexdata", "");
  find(L, &ngx->set_request, "lua_setexdata", "");
  find(L, &ngx->semaphore_new, "ngx_%s_lua_ffi_sema_new", subsystem);
  find(L, &ngx->semaphore_free, "ngx_%s_lua_ffi_sema_gc", subsystem);
  find(L, &ngx->semaphore_post, "ngx_%s_lua_ffi_sema_post", subsystem);
  find(L, &ngx->semaphore_count, "ngx_%s_lua_ffi_sema_count", subsystem);
  find(L, &ngx->semaphore_wait, "ngx_%s_lua_ffi_sema_wait", subsystem);
  lua_pop(L, 1);
}

bool fo_ngx_watch(const fo_ngx *ngx, int fd, void (*handler)(void *event)) {
  const intptr_t read_event = EPOLLIN | EPOLLRDHUP; /* NGX_READ_EVENT */
  return ngx->add_channel_event(*ngx->cycle, fd, read_event, handler) == FO_NGX_OK;
}

fo_ngx_log *fo_ngx_log_of(const fo_ngx *ngx, fo_ngx_request *request) {
  if (ngx->stream)
    return ((stream_request *)request)->connection->log;
  return ((http_request *)request)->connection->log;
}

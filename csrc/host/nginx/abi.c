/* Finds nginx's symbols in the running process, and reads the first fields of its structs. No build
 * option changes those, and they are the same from ngx_lua 0.10.15 to 0.10.29. */
#include "host/nginx/abi.h"

#include <dlfcn.h>
#include <string.h>

#include "base/rebind.h"
#include "host/nginx/host.h"

enum {
  READ_EVENT = 0x2001,          /* NGX_READ_EVENT, under epoll */
  HTTP_SIGNATURE = 0x50545448,  /* "HTTP" */
  STREAM_SIGNATURE = 0x4d525453 /* "STRM" */
};

typedef struct directive { /* ngx_command_t */
  size_t name_length;
  const char *name;
  uintptr_t type, set, conf, offset, post;
} directive;

typedef struct fo_ngx_module { /* ngx_module_t */
  uintptr_t context_index, index, name, spare[2], version, signature, context;
  const directive *directives;
} fo_ngx_module;

typedef struct connection { /* ngx_connection_t */
  void *data, *read_event;
} connection;

typedef void read_handler(fo_ngx_request *request);

typedef struct http_request { /* ngx_http_request_t */
  uint32_t signature;
  connection *connection;
  fo_ngx_context **contexts;
  char **main_conf, **server_conf, **location_conf;
  read_handler *on_read;
} http_request;

typedef struct stream_session { /* ngx_stream_session_t */
  uint32_t signature;
  connection *connection;
  int64_t received;
  uintptr_t start_seconds, start_milliseconds, log_handler;
  fo_ngx_context **contexts;
  char **main_conf, **server_conf;
} stream_session;

typedef struct stream_request { /* ngx_stream_lua_request_t */
  connection *connection;
  stream_session *session;
} stream_request;

struct fo_ngx_context { /* ngx_http_lua_ctx_t */
  void *vm_state;
  fo_ngx_request *request;
  void *resume_handler;
  fo_ngx_coroutine *running;
};

struct fo_ngx_coroutine { /* ngx_http_lua_co_ctx_t */
  void *data;
  lua_State *thread;
  fo_ngx_coroutine *parent;
  void *zombies; /* a list of the light threads of its own that have ended */
  /* In some versions a pointer to that list's last link, and then in all the function
   * that withdraws the coroutine's pending operation. */
  union {
    void *const *last_link;
    void (*withdraw)(void *coroutine);
  } rest[2];
};

/* What all the Lua states of the process share. */
static struct {
  const fo_ngx_hooks *hooks;
  void *volatile *cycle;
  void *const *event_actions; /* null until the process has an event loop */
  intptr_t (*add_channel_event)(void *cycle, int fd, intptr_t event, void (*handler)(void *event));
  read_handler *check_client;
  intptr_t (*probe_client)(fo_ngx_request *request, void *read_event);
  void (*reset_thread)(lua_State *L, lua_State *thread);
  bool reset_mended;
} process;

/* Pushes the value at a path of fields from the globals, or whatever stands in the way of it. */
static int push_field(lua_State *L, const char *first, const char *second) {
  const char *const path[] = {"ngx", first, second};
  lua_getglobal(L, "_G");
  for (int i = 0; i < 3 && lua_istable(L, -1); i++) {
    lua_pushstring(L, path[i]);
    lua_rawget(L, -2);
    lua_remove(L, -2);
  }
  return lua_type(L, -1);
}

bool fo_nginx_detect(lua_State *L) {
  /* A spec may fake the `ngx` table, but not nginx. A state of ngx.run_worker_thread has no timers.
   */
  if (!FO_LUAJIT || !dlsym(RTLD_DEFAULT, "ngx_cycle"))
    return false;
  bool found = push_field(L, "config", "subsystem") == LUA_TSTRING;
  found = push_field(L, "timer", "at") == LUA_TFUNCTION && found;
  lua_pop(L, 2);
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

/* ngx_lua reuses a handler's coroutine after lua_resetthread(L, thread), which closes the upvalues
 * of `L` instead of the thread's. A closure over the handler's locals then reads the stack of
 * whichever request comes next. Resetting the thread against itself closes the right ones. */
static void close_upvalues_and_reset(lua_State *L, lua_State *thread) {
  process.hooks->thread_reset(thread);
  process.reset_thread(thread, thread);
  process.reset_thread(L, thread);
}

static void mend_reset(const fo_ngx *ngx) {
  void *symbol = dlsym(RTLD_DEFAULT, "lua_resetthread");
  memcpy(&process.reset_thread, &symbol, sizeof symbol);
  process.reset_mended = !symbol || fo_rebind(ngx->module, "lua_resetthread",
                                              (void (*)(void))close_upvalues_and_reset);
}

void fo_ngx_load(lua_State *L, fo_ngx *ngx, const fo_ngx_hooks *hooks) {
  push_field(L, "config", "subsystem");
  const char *subsystem = lua_tostring(L, -1);
  ngx->stream = strcmp(subsystem, "stream") == 0;
  process.hooks = hooks;
  find(L, &process.cycle, "ngx_cycle", "");
  find(L, &process.event_actions, "ngx_event_actions", "");
  find(L, &process.add_channel_event, "ngx_add_channel_event", "");
  find(L, &ngx->module, "ngx_%s_lua_module", subsystem);
  find(L, &ngx->cleanup_add, "ngx_%s_cleanup_add", ngx->stream ? "stream_lua" : "http");
  find(L, &ngx->request_of, "lua_getexdata", "");
  find(L, &ngx->set_request, "lua_setexdata", "");
  find(L, &ngx->semaphore_new, "ngx_%s_lua_ffi_sema_new", subsystem);
  find(L, &ngx->semaphore_free, "ngx_%s_lua_ffi_sema_gc", subsystem);
  find(L, &ngx->semaphore_post, "ngx_%s_lua_ffi_sema_post", subsystem);
  find(L, &ngx->semaphore_count, "ngx_%s_lua_ffi_sema_count", subsystem);
  find(L, &ngx->semaphore_wait, "ngx_%s_lua_ffi_sema_wait", subsystem);
  if (!ngx->stream) {
    find(L, &process.check_client, "ngx_http_lua_rd_check_broken_connection", "");
    find(L, &process.probe_client, "ngx_http_lua_check_broken_connection", "");
    mend_reset(ngx);
  }
  lua_pop(L, 1);
}

static stream_session *session_of(fo_ngx_request *request) {
  return ((stream_request *)request)->session;
}

fo_ngx_context **fo_ngx_context_of(const fo_ngx *ngx, fo_ngx_request *request) {
  fo_ngx_context **contexts =
      ngx->stream ? session_of(request)->contexts : ((http_request *)request)->contexts;
  return &contexts[ngx->module->context_index];
}

void fo_ngx_check_request(lua_State *L, const fo_ngx *ngx, fo_ngx_request *request) {
  bool signed_right = ngx->stream ? session_of(request)->signature == STREAM_SIGNATURE
                                  : ((http_request *)request)->signature == HTTP_SIGNATURE;
  const fo_ngx_context *context = signed_right ? *fo_ngx_context_of(ngx, request) : NULL;
  if (!context || context->request != request)
    luaL_error(L, "fanout: this nginx lays its requests out in a way that fanout does not know");
}

bool fo_ngx_has_loop(void) {
  return *process.event_actions != NULL;
}

bool fo_ngx_watch(int fd, void (*handler)(void *event)) {
  return process.add_channel_event(*process.cycle, fd, READ_EVENT, handler) == FO_NGX_OK;
}

static void client_readable(fo_ngx_request *request) {
  if (process.probe_client(request, ((http_request *)request)->connection->read_event) != FO_NGX_OK)
    process.hooks->client_left(request);
  process.check_client(request);
}

void fo_ngx_watch_client(const fo_ngx *ngx, fo_ngx_request *request) {
  http_request *http = (http_request *)request;
  if (!ngx->stream && http->on_read == process.check_client)
    http->on_read = client_readable;
}

bool fo_ngx_closures_survive(const fo_ngx *ngx, fo_ngx_request *request) {
  /* The stream module reuses no coroutines. */
  if (ngx->stream || process.reset_mended)
    return true;
  const char *conf = ((http_request *)request)->main_conf[ngx->module->context_index];
  for (const directive *each = ngx->module->directives; each->name; each++)
    if (strcmp(each->name, "lua_thread_cache_max_entries") == 0)
      return *(const intptr_t *)(const void *)(conf + each->offset) == 0;
  return true;
}

void *fo_ngx_configuration(const fo_ngx *ngx, fo_ngx_request *request) {
  return ngx->stream ? session_of(request)->server_conf : ((http_request *)request)->location_conf;
}

fo_ngx_coroutine *fo_ngx_running(const fo_ngx *ngx, fo_ngx_request *request) {
  const fo_ngx_context *context = request ? *fo_ngx_context_of(ngx, request) : NULL;
  return context ? context->running : NULL;
}

fo_ngx_coroutine *fo_ngx_parent(const fo_ngx_coroutine *coroutine) {
  return coroutine->parent;
}

void fo_ngx_set_parent(fo_ngx_coroutine *coroutine, fo_ngx_coroutine *parent) {
  coroutine->parent = parent;
}

lua_State *fo_ngx_thread(const fo_ngx_coroutine *coroutine) {
  return coroutine->thread;
}

void fo_ngx_move_zombies(fo_ngx_coroutine *to, fo_ngx_coroutine *from) {
  assert(!to->zombies);
  to->zombies = from->zombies;
  from->zombies = NULL;
}

bool fo_ngx_has_zombies(const fo_ngx_coroutine *coroutine) {
  return coroutine->zombies != NULL;
}

static void withdraw_nested(fo_ngx_coroutine *thread, int at) {
  fo_ngx_coroutine *nested = thread->data;
  if (nested->rest[at].withdraw)
    nested->rest[at].withdraw(nested);
  nested->rest[at].withdraw = NULL;
}

static void withdraw_at_first(void *thread) {
  withdraw_nested(thread, 0);
}

static void withdraw_at_second(void *thread) {
  withdraw_nested(thread, 1);
}

void fo_ngx_tie_wait(fo_ngx_coroutine *thread, fo_ngx_coroutine *nested) {
  /* A list's last link is null, and a function's code is not. */
  int at = *nested->rest[0].last_link == NULL;
  assert(nested->rest[at].withdraw);
  thread->data = nested;
  thread->rest[at].withdraw = at ? withdraw_at_second : withdraw_at_first;
}

void fo_ngx_untie_wait(fo_ngx_coroutine *thread) {
  if (thread->rest[0].withdraw == withdraw_at_first)
    thread->rest[0].withdraw = NULL;
  else if (thread->rest[1].withdraw == withdraw_at_second)
    thread->rest[1].withdraw = NULL;
}

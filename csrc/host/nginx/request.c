/* The records of requests, and the calls into Lua that nginx's own events lead to. */
#include <stdlib.h>

#include "host/nginx/state.h"

void fo_nginx_push(lua_State *L, fo_nginx *nginx, const char *name) {
  fo_ref_push(L, nginx->lua_half);
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

bool fo_nginx_call(fo_nginx *nginx, fo_request_record *record, fo_ngx_context *context,
                   lua_CFunction call, void *data) {
  lua_State *L = nginx->own_thread;
  fo_ngx_context *unused = NULL;
  fo_ngx_context **slot = record ? fo_ngx_context_of(&nginx->ngx, record->request) : &unused;
  fo_ngx_context *present = *slot;
  int top = lua_gettop(L);
  *slot = context;
  nginx->ngx.set_request(L, record ? record->request : NULL);
  fo_push_engine_upvalue(L, nginx->engine);
  lua_pushcclosure(L, call, 1);
  lua_pushlightuserdata(L, data);
  int status = lua_pcall(L, 1, 0, 0);
  lua_settop(L, top);
  nginx->ngx.set_request(L, NULL);
  *slot = present;
  return status == LUA_OK;
}

/* A thread that an error has ended keeps that error at the top of its stack. */
static int log_uncaught(lua_State *L) {
  fo_request_record *record = lua_touserdata(L, 1);
  fo_nginx_push(L, record->nginx, "log_uncaught");
  lua_xmove(record->raiser, L, 1);
  if (fo_is_error(L, record->nginx->engine, -1, NULL))
    lua_call(L, 1, 0);
  return 0;
}

/* nginx logs a raised table as "unknown reason". */
static void explain_death(fo_request_record *record) {
  if (record->raiser && lua_status(record->raiser) == LUA_ERRRUN && lua_gettop(record->raiser))
    fo_nginx_call(record->nginx, record, record->context, log_uncaught, record);
  record->raiser = NULL;
}

void fo_request_watch_raiser(lua_State *L, fo_nginx *nginx, lua_State *thread) {
  fo_request_record *record = fo_request_record_of(L, nginx);
  if (record->raiser == thread)
    return;
  explain_death(record);
  lua_pushthread(thread);
  lua_xmove(thread, L, 1);
  fo_ref_set(L, nginx->engine, &record->raiser_ref, -1);
  lua_pop(L, 1);
  record->raiser = thread;
}

static void forget(fo_request_record *record) {
  fo_nginx *nginx = record->nginx;
  fo_resources_close(&record->resources);
  while (!fo_list_empty(&record->strays))
    fo_thread_free(nginx, FO_CONTAINER(record->strays.next, fo_thread, member));
  fo_index_remove(&nginx->requests_by_address, &record->entry);
  fo_ref_drop(nginx->engine, &record->raiser_ref);
  fo_list_remove(&record->link);
  record->nginx = NULL;
}

static int flush(lua_State *L) {
  fo_flush(L, fo_engine_of(L));
  return 0;
}

static void request_ended(void *data) {
  fo_request_record *record = data;
  fo_nginx *nginx = record->nginx;
  if (nginx) {
    bool held = !fo_list_empty(&record->resources) || !fo_list_empty(&record->executors);
    explain_death(record);
    while (!fo_list_empty(&record->executors))
      fo_executor_orphan(FO_CONTAINER(record->executors.next, fo_executor, link));
    /* Closing a stream queues its hook, and with lua_code_cache off no turn follows. */
    fo_resources_close(&record->resources);
    if (fo_callbacks_due(nginx->engine))
      fo_nginx_call(nginx, record, record->context, flush, NULL);
    fo_executors_retry_timers(record);
    forget(record);
    if (held)
      fo_nginx_upkeep(nginx);
  }
  free(record);
}

void fo_requests_forget(fo_nginx *nginx) {
  for (fo_link *link; (link = fo_list_shift(&nginx->requests));)
    forget(FO_CONTAINER(link, fo_request_record, link));
}

static fo_request_record *add_record(lua_State *L, fo_nginx *nginx, fo_ngx_request *request) {
  fo_ngx_check_request(L, &nginx->ngx, request);
  fo_ngx_cleanup *cleanup = nginx->ngx.cleanup_add(request, 0);
  fo_request_record *record = cleanup ? malloc(sizeof *record) : NULL;
  if (!record)
    fo_raise_no_memory(L);
  *record = (fo_request_record){.nginx = nginx, .request = request};
  fo_list_init(&record->executors);
  fo_list_init(&record->strays);
  fo_list_init(&record->resources);
  fo_list_append(&nginx->requests, &record->link);
  cleanup->handler = request_ended;
  cleanup->data = record;
  fo_index_add(&nginx->requests_by_address, &record->entry, request);
  return record;
}

fo_request_record *fo_request_record_of(lua_State *L, fo_nginx *nginx) {
  fo_ngx_request *request = fo_nginx_request(L, nginx);
  fo_request_record *record = fo_request_find(nginx, request);
  if (!record)
    record = add_record(L, nginx, request);
  record->context = *fo_ngx_context_of(&nginx->ngx, request);
  return record;
}

/* With lua_code_cache off there are several engines, of which the request's handler has one. */
static fo_request_record *find_record(fo_ngx_request *request) {
  FO_EACH(link, &fo_nginx_engines) {
    fo_nginx *nginx = FO_CONTAINER(link, fo_nginx, link);
    fo_request_record *record = fo_request_find(nginx, request);
    if (record && record->context == *fo_ngx_context_of(&nginx->ngx, request))
      return record;
  }
  return NULL;
}

static int handle_disconnect(lua_State *L) {
  fo_nginx_push(L, fo_nginx_of(fo_engine_of(L)), "handle_disconnect");
  lua_call(L, 0, 0);
  return 0;
}

static void client_left(fo_ngx_request *request) {
  fo_request_record *record = find_record(request);
  if (record)
    fo_executors_check_request(record);
  if (record && !fo_list_empty(&record->executors))
    fo_nginx_call(record->nginx, record, record->context, handle_disconnect, NULL);
}

static void thread_reset(lua_State *thread) {
  if (lua_status(thread) != LUA_ERRRUN || fo_list_empty(&fo_nginx_engines))
    return;
  const fo_nginx *any = FO_CONTAINER(fo_nginx_engines.next, fo_nginx, link);
  fo_request_record *record = find_record(any->ngx.request_of(thread));
  if (record && record->raiser == thread)
    explain_death(record);
}

const fo_ngx_hooks fo_request_hooks = {.client_left = client_left, .thread_reset = thread_reset};

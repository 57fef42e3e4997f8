/* What the host knows of a request: the resources that end with it, and the thread whose uncaught
 * error its log line should explain. nginx's cleanup of the request frees the record. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bind/error.h"
#include "host/nginx/state.h"

typedef struct request_record {
  fo_link link;    /* in the host */
  fo_nginx *nginx; /* NULL once the engine has closed */
  fo_ngx_request *request;
  fo_link resources;

  fo_link explaining; /* among the records whose log has our handler */
  fo_ngx_log *log;
  fo_ngx_log_handler *original_handler;
  lua_State *thread;
  fo_ref thread_ref;
} request_record;

/* nginx tells a log handler only which log it is. Only nginx's own thread comes here. */
static fo_link explained = {&explained, &explained};

void *fo_nginx_find(fo_nginx *nginx, void *address) {
  lua_State *L = nginx->engine->binding.scratch;
  fo_ref_push(L, nginx->index);
  lua_pushlightuserdata(L, address);
  lua_rawget(L, -2);
  void *record = lua_touserdata(L, -1);
  lua_pop(L, 2);
  return record;
}

void fo_nginx_enter(lua_State *L, fo_nginx *nginx, void *address, void *record) {
  fo_ref_push(L, nginx->index);
  lua_pushlightuserdata(L, address);
  if (record)
    lua_pushlightuserdata(L, record);
  else
    lua_pushnil(L);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

void fo_nginx_erase(fo_nginx *nginx, void *address, void *record) {
  if (fo_nginx_find(nginx, address) == record)
    fo_nginx_enter(nginx->engine->binding.scratch, nginx, address, NULL);
}

static void forget(request_record *record) {
  fo_nginx *nginx = record->nginx;
  fo_resources_close(&record->resources);
  fo_nginx_erase(nginx, record->request, record);
  fo_ref_drop(nginx->engine, &record->thread_ref);
  fo_list_remove(&record->link);
  record->thread = NULL;
  record->nginx = NULL;
}

static void request_ended(void *data) {
  request_record *record = data;
  fo_nginx *nginx = record->nginx;
  if (record->log)
    record->log->handler = record->original_handler;
  fo_list_remove(&record->explaining);
  if (nginx) {
    bool held = !fo_list_empty(&record->resources);
    forget(record);
    if (held && fo_nginx_attached(nginx))
      fo_nginx_upkeep(nginx);
  }
  free(record);
}

void fo_requests_forget(fo_nginx *nginx) {
  for (fo_link *link; (link = fo_list_shift(&nginx->requests));)
    forget(FO_CONTAINER(link, request_record, link));
}

static request_record *record_of(lua_State *L, fo_nginx *nginx) {
  fo_ngx_request *request = fo_nginx_request(L, nginx);
  request_record *record = fo_nginx_find(nginx, request);
  if (record)
    return record;
  fo_ngx_cleanup *cleanup = nginx->ngx.cleanup_add(request, 0);
  record = cleanup ? calloc(1, sizeof *record) : NULL;
  if (!record)
    fo_raise_no_memory(L);
  record->nginx = nginx;
  record->request = request;
  fo_list_init(&record->resources);
  fo_list_init(&record->explaining);
  fo_list_append(&nginx->requests, &record->link);
  cleanup->handler = request_ended;
  cleanup->data = record;
  fo_nginx_enter(L, nginx, request, record);
  return record;
}

fo_link *fo_request_resources(lua_State *L, fo_nginx *nginx) {
  return &record_of(L, nginx)->resources;
}

fo_link *fo_request_find(lua_State *L, fo_nginx *nginx) {
  request_record *record = fo_nginx_find(nginx, nginx->ngx.request_of(L));
  return record ? &record->resources : NULL;
}

/* A string field of the table at the top, found without allocating, so that no finalizer runs. */
static const char *peek_field(lua_State *L, const char *name) {
  const char *text = "?";
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
    if (lua_type(L, -2) == LUA_TSTRING && lua_type(L, -1) == LUA_TSTRING &&
        strcmp(lua_tostring(L, -2), name) == 0)
      text = lua_tostring(L, -1);
  return text;
}

/* nginx logs a dead thread's error while it is still at the top of that thread's stack. */
static size_t write_error(request_record *record, char *text, size_t room) {
  lua_State *thread = record->thread;
  if (!thread || room < 2 || lua_status(thread) != LUA_ERRRUN || !lua_gettop(thread))
    return 0;
  lua_State *L = record->nginx->engine->binding.scratch;
  size_t length = 0;
  lua_xmove(thread, L, 1);
  if (fo_is_error(L, record->nginx->engine, -1, NULL)) {
    (void)snprintf(text, room, "\nthe error was %s: %s", peek_field(L, "kind"),
                   peek_field(L, "message"));
    length = strlen(text);
  }
  lua_xmove(L, thread, 1);
  record->thread = NULL;
  return length;
}

static unsigned char *explain(fo_ngx_log *log, unsigned char *text, size_t room) {
  fo_ngx_log_handler *original = NULL;
  size_t used = 0;
  FO_EACH(link, &explained) {
    request_record *record = FO_CONTAINER(link, request_record, explaining);
    if (record->log == log) {
      original = record->original_handler;
      used += write_error(record, (char *)text + used, room - used);
    }
  }
  return original ? original(log, text + used, room - used) : text + used;
}

/* A subrequest shares its parent's log, which may have our handler already. */
static fo_ngx_log_handler *original_handler(fo_ngx_log *log) {
  if (log->handler != explain)
    return log->handler;
  FO_EACH(link, &explained) {
    request_record *record = FO_CONTAINER(link, request_record, explaining);
    if (record->log == log)
      return record->original_handler;
  }
  return NULL;
}

void fo_request_explain(lua_State *L, fo_nginx *nginx, lua_State *thread) {
  request_record *record = record_of(L, nginx);
  if (record->thread == thread)
    return;
  lua_pushthread(thread);
  lua_xmove(thread, L, 1);
  fo_ref_set(L, nginx->engine, &record->thread_ref, -1);
  lua_pop(L, 1);
  record->thread = thread;
  if (record->log)
    return;
  fo_ngx_log *log = fo_ngx_log_of(&nginx->ngx, record->request);
  record->original_handler = original_handler(log);
  record->log = log;
  log->handler = explain;
  fo_list_append(&explained, &record->explaining);
}

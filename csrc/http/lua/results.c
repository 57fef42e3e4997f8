#include "http/lua/results.h"

#include <time.h>

#include "bind/error.h"
#include "bind/ref.h"
#include "http/text.h"

/* Their addresses are registry keys. */
static const char response_metatable = 'r', headers_metatable = 'h';

static const char *const kinds[] = {[FO_HTTP_FAILURE_DNS] = "dns",
                                    [FO_HTTP_FAILURE_CONNECT] = "connect",
                                    [FO_HTTP_FAILURE_TLS] = "tls",
                                    [FO_HTTP_FAILURE_NETWORK] = "network",
                                    [FO_HTTP_FAILURE_TIMEOUT] = "timeout",
                                    [FO_HTTP_FAILURE_REDIRECT] = "redirect",
                                    [FO_HTTP_FAILURE_TOO_LARGE] = "too_large",
                                    [FO_HTTP_FAILURE_VERIFY] = "verify",
                                    [FO_HTTP_FAILURE_INVALID] = "invalid"};

fo_http_failure fo_http_failure_named(const char *kind) {
  for (fo_http_failure failure = FO_HTTP_FAILURE_DNS; failure <= FO_HTTP_FAILURE_VERIFY;
       failure++) {
    if (strcmp(kind, kinds[failure]) == 0)
      return failure;
  }
  return FO_HTTP_FAILURE_NONE;
}

static void remember(lua_State *L, const char *key, int index) {
  luaL_checktype(L, index, LUA_TTABLE);
  lua_pushlightuserdata(L, (void *)key);
  lua_pushvalue(L, index);
  lua_rawset(L, LUA_REGISTRYINDEX);
}

void fo_results_set_metatables(lua_State *L, int index) {
  remember(L, &response_metatable, index);
  remember(L, &headers_metatable, index + 1);
}

static void set_metatable(lua_State *L, const char *key) {
  lua_pushlightuserdata(L, (void *)key);
  lua_rawget(L, LUA_REGISTRYINDEX);
  lua_setmetatable(L, -2);
}

/* Adds the name at -2 and the value at -1 to the table below them, after any earlier value. */
static void join_header(lua_State *L) {
  lua_pushvalue(L, -2);
  lua_rawget(L, -4);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
  } else {
    lua_pushliteral(L, ", ");
    lua_pushvalue(L, -3);
    lua_concat(L, 3);
    lua_replace(L, -2);
  }
  lua_rawset(L, -3);
}

static void add_cookie(lua_State *L, const fo_field *field) {
  lua_getfield(L, -1, "set-cookie");
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    lua_createtable(L, 1, 0);
    lua_pushvalue(L, -1);
    lua_setfield(L, -3, "set-cookie");
  }
  lua_pushlstring(L, field->value, field->value_size);
  lua_rawseti(L, -2, (int)lua_rawlen(L, -2) + 1);
  lua_pop(L, 1);
}

/* One of 64 bits. Most names have a bit of their own, which shows that they are no repeats. */
static uint64_t name_bit(const fo_field *field) {
  size_t last = (unsigned char)field->name[field->name_size - 1];
  return UINT64_C(1) << ((field->name_size + 5 * last) % 64);
}

static void push_headers(lua_State *L, const fo_head *head) {
  lua_createtable(L, 0, head->count);
  uint64_t seen = 0;
  fo_field field;
  for (size_t cursor = 0; fo_head_next(head, &cursor, &field);) {
    if (fo_is_word(field.name, field.name_size, "set-cookie")) {
      add_cookie(L, &field);
      continue;
    }
    lua_pushlstring(L, field.name, field.name_size);
    lua_pushlstring(L, field.value, field.value_size);
    if (seen & name_bit(&field))
      join_header(L);
    else
      lua_rawset(L, -3);
    seen |= name_bit(&field);
  }
  set_metatable(L, &headers_metatable);
}

static void set_url(lua_State *L, const fo_url *url) {
  lua_pushlstring(L, fo_url_text(url), fo_url_length(url));
  lua_setfield(L, -2, "url");
}

void fo_push_response(lua_State *L, const fo_call *call) {
  const fo_head *head = &call->head;
  lua_createtable(L, 0, 6);
  lua_pushinteger(L, head->status);
  lua_setfield(L, -2, "status");
  push_headers(L, head);
  lua_setfield(L, -2, "headers");
  set_url(L, &call->request.url);
  if (head->version >= 20)
    lua_pushinteger(L, head->version / 10);
  else
    lua_pushnumber(L, head->version / 10.0);
  lua_setfield(L, -2, "version");
  lua_pushnumber(L, fo_seconds(call->elapsed));
  lua_setfield(L, -2, "elapsed");
  if (call->rules.mode == FO_CALL_BUFFER || call->fate == FO_FATE_REJECT) {
    lua_pushlstring(L, fo_bytes_first(&call->body), fo_bytes_size(&call->body));
    lua_setfield(L, -2, "body");
  } else if (call->draft) {
    lua_pushstring(L, fo_draft_path(call->draft));
    lua_setfield(L, -2, "path");
  }
  set_metatable(L, &response_metatable);
}

static void set_retryable(lua_State *L, const fo_call *call, bool retryable) {
  set_url(L, &call->request.url);
  lua_pushboolean(L, retryable);
  lua_setfield(L, -2, "retryable");
}

static bool status_is_retryable(const fo_call *call) {
  int status = call->head.status;
  /* A 429 says that nothing was done, unless it answers the GET that followed a POST. */
  if (status == 429)
    return !(call->spent && call->request.idempotent);
  bool transient = status == 408 || status == 500 || (status >= 502 && status <= 504);
  return transient && fo_call_repeatable(call);
}

void fo_push_status_error(lua_State *L, const fo_call *call, int response) {
  const fo_request *request = &call->request;
  fo_error_push(L, fo_call_engine(call), "status", "%s %s: status %d", request->method,
                fo_url_text(&request->url), call->head.status);
  set_retryable(L, call, status_is_retryable(call));
  lua_pushinteger(L, call->head.status);
  lua_setfield(L, -2, "status");
  lua_pushvalue(L, response);
  lua_setfield(L, -2, "response");
  int64_t retry_after = fo_head_retry_after(&call->head, time(NULL));
  if (retry_after >= 0) {
    lua_pushinteger(L, (lua_Integer)retry_after);
    lua_setfield(L, -2, "retry_after");
  }
}

static const char *unix_socket_of(const fo_request *request) {
  FO_EACH_STRING(entry, &request->route) {
    if (*entry == FO_ROUTE_UNIX_SOCKET)
      return entry + 1;
  }
  return NULL;
}

static void push_transfer_error(lua_State *L, const fo_call *call) {
  fo_engine *engine = fo_call_engine(call);
  const char *method = call->request.method;
  const char *url = fo_url_text(&call->request.url);
  if (call->failure == FO_HTTP_FAILURE_IO && call->reason[0]) {
    fo_error_push_io(L, engine, call->code, "%s %s: %s %s", method, url, call->reason,
                     fo_bytes_first(&call->path));
  } else if (call->failure == FO_HTTP_FAILURE_IO) {
    fo_error_push_io(L, engine, call->code, "%s %s", method, url);
  } else if (call->failure == FO_HTTP_FAILURE_TIMEOUT && call->expired) {
    fo_error_push_timeout(L, engine, call->overrun,
                          lua_pushfstring(L, "%s%s %s", call->reason, method, url));
    lua_remove(L, -2);
  } else if (call->failure == FO_HTTP_FAILURE_CONNECT && unix_socket_of(&call->request)) {
    fo_error_push(L, engine, "connect", "%s %s: could not connect to the Unix socket %s", method,
                  url, unix_socket_of(&call->request));
  } else {
    fo_error_push(L, engine, kinds[call->failure], "%s %s: %s", method, url, call->reason);
  }
  bool transient = call->failure <= FO_HTTP_FAILURE_TIMEOUT && call->failure != FO_HTTP_FAILURE_TLS;
  set_retryable(L, call, transient && fo_call_repeatable(call));
}

void fo_push_call_error(lua_State *L, const fo_job *job) {
  const fo_call *call = &job->call;
  if (call->failure == FO_HTTP_FAILURE_MEMORY) {
    fo_raise_no_memory(L);
  } else if (call->failure == FO_HTTP_FAILURE_ABORTED) {
    fo_watch_push_error(L, &job->watch);
  } else if (call->failure == FO_HTTP_FAILURE_INVALID && !call->transfer.request) {
    fo_error_push(L, fo_call_engine(call), "invalid", "%s", call->reason);
  } else {
    push_transfer_error(L, call);
  }
}

void fo_push_request(lua_State *L, const fo_request *request) {
  lua_createtable(L, 0, 6);
  lua_pushstring(L, request->method);
  lua_setfield(L, -2, "method");
  set_url(L, &request->url);
  if (request->body) {
    lua_pushlstring(L, request->body->memory, (size_t)request->body->size);
    lua_setfield(L, -2, "body");
  }
  lua_newtable(L);
  FO_EACH_STRING(line, &request->headers) {
    size_t size = strcspn(line, ":;");
    if (strcmp(line + size, ":") == 0)
      continue;
    luaL_Buffer name;
    luaL_buffinit(L, &name);
    for (size_t i = 0; i < size; i++)
      luaL_addchar(&name, fo_lower(line[i]));
    luaL_pushresult(&name);
    lua_pushstring(L, line[size] == ':' ? line + size + 2 : "");
    join_header(L);
  }
  set_metatable(L, &headers_metatable);
  lua_setfield(L, -2, "headers");
}

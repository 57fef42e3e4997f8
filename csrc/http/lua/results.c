#include "http/lua/results.h"

#include <math.h>
#include <time.h>

#include "http/lua/slice.h"
#include "http/retry_after.h"

/* What every response is made of is kept in a list, since making a string anew costs as much as
 * storing a field. A function that takes `kept` takes that list's stack index. */
typedef enum kept_item {
  STATUS = 1,
  HEADERS,
  URL,
  REASON,
  VERSION,
  ELAPSED,
  PEER,
  REUSED,
  TIMINGS,
  DNS,
  CONNECT,
  TLS,
  FIRST_BYTE,
  REDIRECTS,
  BODY,
  RESPONSE_METATABLE,
  HEADERS_METATABLE
} kept_item;

static const char *const field_names[RESPONSE_METATABLE] = {[STATUS] = "status",
                                                            [HEADERS] = "headers",
                                                            [URL] = "url",
                                                            [REASON] = "reason",
                                                            [VERSION] = "version",
                                                            [ELAPSED] = "elapsed",
                                                            [PEER] = "peer",
                                                            [REUSED] = "reused",
                                                            [TIMINGS] = "timings",
                                                            [DNS] = "dns",
                                                            [CONNECT] = "connect",
                                                            [TLS] = "tls",
                                                            [FIRST_BYTE] = "first_byte",
                                                            [REDIRECTS] = "redirects",
                                                            [BODY] = "body"};

enum { DEEPEST_STACK = 12 }; /* for a repeated header of a redirect */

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

void fo_results_set_metatables(lua_State *L, int index) {
  luaL_checktype(L, index, LUA_TTABLE);
  luaL_checktype(L, index + 1, LUA_TTABLE);
  lua_pushlightuserdata(L, (void *)field_names);
  lua_createtable(L, HEADERS_METATABLE, 0);
  for (int item = STATUS; item <= HEADERS_METATABLE; item++) {
    if (item < RESPONSE_METATABLE)
      lua_pushstring(L, field_names[item]);
    else
      lua_pushvalue(L, index + item - RESPONSE_METATABLE);
    lua_rawseti(L, -2, item);
  }
  lua_rawset(L, LUA_REGISTRYINDEX);
}

static void set_metatable(lua_State *L, int kept, kept_item metatable) {
  lua_rawgeti(L, kept, metatable);
  lua_setmetatable(L, -2);
}

/* Sets a field of the table at the top to the value that the call `push` pushes. */
#define SET_FIELD(name, push) (lua_rawgeti(L, kept, name), push, lua_rawset(L, -3))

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
  fo_push_slice(L, field->value);
  lua_rawseti(L, -2, (int)lua_rawlen(L, -2) + 1);
  lua_pop(L, 1);
}

/* One of 64 bits. Most names have a bit of their own, which shows that they are no repeats. */
static uint64_t name_bit(const fo_field *field) {
  size_t last = (unsigned char)field->name.at[field->name.size - 1];
  return UINT64_C(1) << ((field->name.size + 5 * last) % 64);
}

static bool describes_encoding(const fo_field *field) {
  return fo_field_is(field, "content-encoding") || fo_field_is(field, "content-length") ||
         fo_field_is(field, "content-md5") || fo_field_is(field, "content-digest") ||
         fo_field_is(field, "repr-digest") || fo_field_is(field, "digest");
}

/* Like fo_head_next, but passes over what decoding has made untrue. */
static bool next_field(const fo_head *head, bool decoded, size_t *cursor, fo_field *field) {
  while (fo_head_next(head, cursor, field)) {
    if (!decoded || !describes_encoding(field))
      return true;
  }
  return false;
}

static void push_headers(lua_State *L, int kept, const fo_head *head, bool decoded) {
  lua_createtable(L, 0, head->count);
  uint64_t seen = 0;
  fo_field field;
  for (size_t cursor = 0; next_field(head, decoded, &cursor, &field);) {
    if (fo_field_is(&field, "set-cookie")) {
      add_cookie(L, &field);
      continue;
    }
    fo_push_slice(L, field.name);
    fo_push_slice(L, field.value);
    if (seen & name_bit(&field))
      join_header(L);
    else
      lua_rawset(L, -3);
    seen |= name_bit(&field);
  }
  set_metatable(L, kept, HEADERS_METATABLE);
}

void fo_push_raw_fields(lua_State *L, const fo_head *head, bool decoded) {
  lua_createtable(L, 2 * head->count, 0);
  int count = 0;
  fo_field field;
  for (size_t cursor = 0; next_field(head, decoded, &cursor, &field);) {
    lua_pushlstring(L, field.sent_name, field.name.size);
    lua_rawseti(L, -2, ++count);
    fo_push_slice(L, field.value);
    lua_rawseti(L, -2, ++count);
  }
}

static void set_string(lua_State *L, const char *name, const char *text) {
  lua_pushstring(L, text);
  lua_setfield(L, -2, name);
}

static void set_boolean(lua_State *L, const char *name, bool value) {
  lua_pushboolean(L, value);
  lua_setfield(L, -2, name);
}

static void push_seconds(lua_State *L, fo_time time) {
  lua_pushnumber(L, fo_seconds(time));
}

/* What a response and a redirect have in common. */
static void set_head(lua_State *L, int kept, const fo_head *head, bool decoded, const char *url) {
  SET_FIELD(STATUS, lua_pushinteger(L, head->status));
  SET_FIELD(HEADERS, push_headers(L, kept, head, decoded));
  SET_FIELD(URL, lua_pushstring(L, url));
}

static void push_redirects(lua_State *L, int kept, const fo_exchange *exchange) {
  int index = (int)exchange->hop_count;
  lua_createtable(L, index, 0);
  for (const fo_hop *hop = exchange->hops; hop; hop = hop->previous) {
    lua_createtable(L, 0, 3);
    set_head(L, kept, &hop->head, false, hop->url);
    lua_rawseti(L, -2, index--);
  }
}

static void push_timings(lua_State *L, int kept, const fo_exchange *exchange) {
  lua_createtable(L, 0, 4);
  SET_FIELD(DNS, push_seconds(L, exchange->connection.dns));
  SET_FIELD(CONNECT, push_seconds(L, exchange->connection.connect));
  SET_FIELD(TLS, push_seconds(L, exchange->connection.tls));
  SET_FIELD(FIRST_BYTE, push_seconds(L, exchange->first_byte));
}

static void push_version(lua_State *L, int version) {
  if (version >= 20)
    lua_pushinteger(L, version / 10);
  else
    lua_pushnumber(L, version / 10.0);
}

void fo_push_response(lua_State *L, const fo_call *call) {
  const fo_exchange *exchange = &call->exchange;
  const fo_head *head = &exchange->head;
  luaL_checkstack(L, DEEPEST_STACK, NULL);
  lua_pushlightuserdata(L, (void *)field_names);
  lua_rawget(L, LUA_REGISTRYINDEX);
  int kept = lua_gettop(L);
  lua_createtable(L, 0, 12);
  set_head(L, kept, head, exchange->decoded, fo_url_text(&exchange->request.url));
  SET_FIELD(REASON, lua_pushstring(L, head->reason));
  SET_FIELD(VERSION, push_version(L, head->version));
  SET_FIELD(ELAPSED, push_seconds(L, exchange->elapsed));
  SET_FIELD(PEER, lua_pushstring(L, exchange->connection.peer));
  SET_FIELD(REUSED, lua_pushboolean(L, exchange->connection.reused));
  SET_FIELD(TIMINGS, push_timings(L, kept, exchange));
  SET_FIELD(REDIRECTS, push_redirects(L, kept, exchange));
  if (call->raw_headers) {
    fo_push_raw_fields(L, head, exchange->decoded);
    lua_setfield(L, -2, "raw_headers");
    fo_push_raw_fields(L, &exchange->trailers, false);
    lua_setfield(L, -2, "raw_trailers");
  }
  if (!fo_call_has_stream(call))
    SET_FIELD(BODY, fo_push_slice(L, fo_slice_in(&exchange->body.bytes)));
  set_metatable(L, kept, RESPONSE_METATABLE);
  lua_replace(L, kept);
}

void fo_describe_call(const fo_call *call, char *text, size_t room) {
  const fo_request *request = &call->exchange.request;
  size_t used = (size_t)snprintf(text, room, "%s ", request->method);
  if (used < room)
    fo_url_show(&request->url, text + used, room - used);
}

void fo_push_refusal(lua_State *L, fo_engine *engine, const char *what, fo_slice text,
                     const char *problem) {
  if (problem == fo_http_no_memory)
    fo_raise_no_memory(L);
  char shown[160];
  fo_url_redact(text, shown, sizeof shown);
  fo_error_push(L, engine, "invalid", "bad %s%s%s%s: %s", what, text.size ? " \"" : "", shown,
                text.size ? "\"" : "", problem);
  set_boolean(L, "retryable", false);
}

/* Whether a reader has given something that it cannot give again. */
static bool has_used_reader(const fo_call *call) {
  for (size_t i = 0; i < call->pipe_count; i++) {
    if (!call->pipes[i].repeatable && call->pipes[i].state != FO_PIPE_UNREAD)
      return true;
  }
  return false;
}

static bool is_retryable(const fo_exchange *exchange) {
  if (exchange->error.failure)
    return exchange->error.transient && fo_exchange_repeatable(exchange);
  int status = exchange->head.status;
  /* A 429 says that nothing was done, unless it answers the GET that followed a POST. */
  if (status == 429)
    return !(exchange->had_effect && exchange->request.idempotent);
  bool transient = status == 408 || status == 500 || (status >= 502 && status <= 504);
  return transient && fo_exchange_repeatable(exchange);
}

static void set_response(lua_State *L, const fo_call *call) {
  const fo_head *head = &call->exchange.head;
  fo_set_count(L, "status", head->status);
  fo_push_response(L, call);
  lua_setfield(L, -2, "response");
  double seconds = fo_retry_after(head, time(NULL));
  if (seconds < 0)
    return;
  if (seconds == floor(seconds))
    lua_pushinteger(L, (lua_Integer)seconds);
  else
    lua_pushnumber(L, seconds);
  lua_setfield(L, -2, "retry_after");
}

/* The reason is the phase that the timeout guarded, and empty for the whole call's. */
static void push_expiry(lua_State *L, const fo_exchange *exchange, const char *subject) {
  const fo_exchange_error *error = &exchange->error;
  if (!error->reason[0]) {
    fo_error_push_deadline(L, exchange->engine, error->timeout, subject);
    return;
  }
  fo_error_push_timeout(L, exchange->engine, error->timeout,
                        lua_pushfstring(L, "%s%s", error->reason, subject));
  lua_remove(L, -2);
}

void fo_push_call_error(lua_State *L, const fo_call *call) {
  const fo_exchange *exchange = &call->exchange;
  const fo_exchange_error *error = &exchange->error;
  char subject[1024];
  fo_describe_call(call, subject, sizeof subject);
  switch (error->failure) {
  case FO_HTTP_FAILURE_MEMORY:
    fo_raise_no_memory(L);
  case FO_HTTP_FAILURE_ABORTED:
    fo_watch_push_error(L, &call->watch);
    return;
  case FO_HTTP_FAILURE_NONE:
    fo_error_push(L, exchange->engine, "status", "%s: status %d", subject, exchange->head.status);
    break;
  case FO_HTTP_FAILURE_IO:
    fo_error_push_io(L, exchange->engine, error->code, "%s", subject);
    break;
  case FO_HTTP_FAILURE_EXPIRED:
    push_expiry(L, exchange, subject);
    break;
  default:
    fo_error_push(L, exchange->engine, kinds[error->failure], "%s: %s", subject, error->reason);
  }
  set_string(L, "url", fo_url_text(&exchange->request.url));
  set_boolean(L, "retryable", is_retryable(exchange) && !has_used_reader(call));
  if (exchange->verdict == FO_VERDICT_REJECT || exchange->verdict == FO_VERDICT_FOLLOW)
    set_response(L, call);
}

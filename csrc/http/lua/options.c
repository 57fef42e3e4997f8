#include "http/lua/options.h"

#include <stdlib.h>

#include "http/lua/mock.h"
#include "http/lua/slice.h"
#include "json/json.h"
#include "json/parser.h"

enum {
  TIMEOUT,
  CONNECT_TIMEOUT,
  IDLE_TIMEOUT,
  SIGNAL,
  STREAM,
  ACCEPT,
  DECODE,
  MAX_BODY,
  REDIRECTS,
  SHA256,
  VERIFY,
  RAW_HEADERS,
  TLS,
  PROXY,
  CONNECT_TO,
  UNIX_SOCKET,
  HTTP_VERSION
};

/* Those after "http_version" are read in Lua. */
static const char *const names[] = {"timeout",      "connect_timeout",
                                    "idle_timeout", "signal",
                                    "stream",       "accept",
                                    "decode",       "max_body",
                                    "redirects",    "sha256",
                                    "verify",       "raw_headers",
                                    "tls",          "proxy",
                                    "connect_to",   "unix_socket",
                                    "http_version", "headers",
                                    "query",        "body",
                                    "json",         "form",
                                    "file",         "multipart",
                                    "length"};

enum { OPTION_COUNT = sizeof names / sizeof names[0] };

enum {
  SOURCE_NAME,
  SOURCE_FILENAME,
  SOURCE_TYPE,
  SOURCE_VALUE,
  SOURCE_REPEATABLE,
  SOURCE_SIZE,
  SOURCE_FIELDS
};

/* The option's stack index, or 0 if it was not given. */
static int given(lua_State *L, const fo_options *options, int option) {
  return options->first && !lua_isnil(L, options->first + option) ? options->first + option : 0;
}

static void check_type(lua_State *L, const fo_options *options, int index, int type,
                       const char *what, const char *expected) {
  if (index && !lua_isnil(L, index) && lua_type(L, index) != type)
    fo_expected(L, index, options->name, what, expected);
}

static bool check_flag(lua_State *L, const fo_options *options, int option, bool usual) {
  int index = given(L, options, option);
  check_type(L, options, index, LUA_TBOOLEAN, names[option], "a boolean");
  return index ? lua_toboolean(L, index) : usual;
}

static fo_time check_duration(lua_State *L, const fo_options *options, int option, fo_time usual) {
  int index = given(L, options, option);
  return index ? fo_check_duration(L, index, options->name, names[option]) : usual;
}

static int64_t check_count(lua_State *L, const fo_options *options, int option, int64_t usual) {
  int index = given(L, options, option);
  return index ? fo_check_count(L, index, 0, options->name, names[option]) : usual;
}

/* Pushes all the digits of a number or a big number, the same on every Lua: tostring writes 3.0, or
 * 1e+15, or rounds. Returns false for any other value. */
static bool push_digits(lua_State *L, int index) {
  char text[FO_JSON_NUMBER_SIZE];
  fo_slice digits = {text, 0};
  double number = lua_tonumber(L, index);
  if (lua_type(L, index) != LUA_TNUMBER)
    digits.at = fo_json_big_digits(L, index, &digits.size);
#if !FO_LUAJIT
  else if (lua_isinteger(L, index))
    digits.size = (size_t)(fo_json_write_integer(text, lua_tointeger(L, index)) - text);
#endif
  else if (number >= -0x1p63 && number < 0x1p63 && number == (double)(int64_t)number)
    digits.size = (size_t)(fo_json_write_integer(text, (int64_t)number) - text);
  else
    digits.size = (size_t)(fo_json_write_float(text, number) - text);
  if (digits.at)
    fo_push_slice(L, digits);
  return digits.at;
}

/* Adds the name at `name` and the value at the top to the list, and pops the value. */
static void list_header(lua_State *L, const fo_options *options, int name, int *count) {
  int value = lua_gettop(L);
  if (lua_type(L, value) != LUA_TSTRING && lua_toboolean(L, value)) {
    if (!push_digits(L, value))
      fo_expected(L, value, options->name, lua_pushfstring(L, "header %s", lua_tostring(L, name)),
                  "a string, a number, a list of them, or false");
    lua_replace(L, value);
  }
  lua_pushvalue(L, name);
  lua_rawseti(L, options->headers, ++*count);
  lua_rawseti(L, options->headers, ++*count);
}

static void check_headers(lua_State *L, fo_options *options) {
  check_type(L, options, FO_ARGUMENT_HEADERS, LUA_TTABLE, "headers", "a table");
  lua_createtable(L, 8, 0);
  options->headers = lua_gettop(L);
  int count = 0;
  int name = options->headers + 1;
  for (lua_pushnil(L); lua_next(L, FO_ARGUMENT_HEADERS); lua_settop(L, name)) {
    check_type(L, options, name, LUA_TSTRING, "a header's name", "a string");
    if (!lua_istable(L, -1)) {
      list_header(L, options, name, &count);
      continue;
    }
    for (int i = 1; lua_rawgeti(L, name + 1, i), !lua_isnil(L, -1); i++)
      list_header(L, options, name, &count);
  }
}

/* The copy may not allocate in Lua, as looking a field up by its name can. */
static void list_sources(lua_State *L, fo_options *options) {
  static const char *const fields[SOURCE_FIELDS] = {"name",  "filename",   "type",
                                                    "value", "repeatable", "size"};
  int count = (int)lua_rawlen(L, FO_ARGUMENT_BODY);
  lua_newtable(L);
  options->sources = lua_gettop(L);
  for (int i = 0; i < count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, FO_ARGUMENT_BODY, i + 1);
    for (int field = 0; field < SOURCE_FIELDS; field++) {
      lua_getfield(L, -1, fields[field]);
      lua_rawseti(L, options->sources, i * SOURCE_FIELDS + field + 1);
    }
  }
}

/* A function is Lua's to call, once the rules have let every status through. */
static void check_accept(lua_State *L, fo_options *options, int index) {
  fo_rules *rules = &options->rules;
  if (fo_is_callable(L, index) || (lua_isboolean(L, index) && lua_toboolean(L, index))) {
    rules->accept = FO_ACCEPT_ALL;
    return;
  }
  check_type(L, options, index, LUA_TTABLE, "accept", "true, a list of statuses, or a function");
  fo_flatten(L, index);
  rules->accept = FO_ACCEPT_LISTED;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    int top = lua_gettop(L);
    int64_t status = fo_check_count(L, top, 100, options->name, "a status in accept");
    if (status >= FO_STATUS_LIMIT)
      fo_expected(L, top, options->name, "a status in accept", "below 1000");
    rules->listed[status / 8] |= (uint8_t)(1 << (status % 8));
  }
}

static void check_digest(lua_State *L, fo_options *options, int index) {
  fo_slice hex = fo_to_slice(L, index);
  size_t size = sizeof options->rules.digest.hex - 1;
  if (hex.at && hex.size != size)
    fo_misuse(L, "%s: sha256 must be 64 hexadecimal digits, got %d characters", options->name,
              (int)hex.size);
  for (size_t i = 0; i < size; i++) {
    if (!hex.at || fo_hex(hex.at[i]) < 0)
      fo_expected(L, index, options->name, "sha256", "64 hexadecimal digits");
    options->rules.digest.hex[i] = fo_lower(hex.at[i]);
  }
}

static void check_route(lua_State *L, fo_options *options) {
  int proxy = given(L, options, PROXY);
  if (proxy && lua_toboolean(L, proxy))
    check_type(L, options, proxy, LUA_TSTRING, "proxy", "a string or false");
  check_type(L, options, given(L, options, CONNECT_TO), LUA_TSTRING, "connect_to", "a string");
  check_type(L, options, given(L, options, UNIX_SOCKET), LUA_TSTRING, "unix_socket", "a string");

  int version = given(L, options, HTTP_VERSION);
  if (version) {
    lua_Number number = lua_tonumber(L, version);
    if (number != 1.1 && number != 2)
      fo_expected(L, version, options->name, "http_version", "1.1 or 2");
    options->version = number == 2 ? 20 : 11;
  }
  int tls = given(L, options, TLS);
  check_type(L, options, tls, LUA_TTABLE, "tls", "a table");
  options->tls = tls ? fo_tls_check_options(L, tls, options->name, NULL) : 0;
}

/* A transfer that may be of any size is bounded by its stalls rather than by its length. */
static void check_rules(lua_State *L, fo_options *options) {
  fo_rules *rules = &options->rules;
  options->stream = check_flag(L, options, STREAM, false);
  bool unbounded = options->stream || options->sources;
  rules->timeout = check_duration(L, options, TIMEOUT, unbounded ? FO_NEVER : 30 * FO_SECOND);
  rules->connect_timeout = check_duration(L, options, CONNECT_TIMEOUT, 10 * FO_SECOND);
  rules->idle_timeout =
      check_duration(L, options, IDLE_TIMEOUT, unbounded ? 30 * FO_SECOND : FO_NEVER);
  rules->max_body = check_count(L, options, MAX_BODY, options->stream ? FO_UNLIMITED : 64 << 20);
  rules->redirects = check_count(L, options, REDIRECTS, 10);
  rules->decode = check_flag(L, options, DECODE, true);
  if (given(L, options, ACCEPT))
    check_accept(L, options, options->first + ACCEPT);
  if (given(L, options, SHA256))
    check_digest(L, options, options->first + SHA256);
  if (given(L, options, VERIFY))
    fo_check_callable(L, options->first + VERIFY, options->name, "verify");
}

void fo_options_check(lua_State *L, fo_options *options) {
  lua_settop(L, FO_ARGUMENT_COUNT);
  *options = (fo_options){.name = luaL_checkstring(L, FO_ARGUMENT_NAME),
                          .jar = fo_check_jar(L, FO_ARGUMENT_JAR),
                          .transport = fo_check_transport(L, FO_ARGUMENT_TRANSPORT)};
  fo_check_slice(L, FO_ARGUMENT_METHOD, options->name, "method");
  fo_check_slice(L, FO_ARGUMENT_URL, options->name, "url");
  if (!lua_isnil(L, FO_ARGUMENT_OPTIONS))
    options->first = fo_check_options(L, FO_ARGUMENT_OPTIONS, names, OPTION_COUNT, options->name);
  if (!lua_isnil(L, FO_ARGUMENT_HEADERS))
    check_headers(L, options);
  if (lua_istable(L, FO_ARGUMENT_BODY))
    list_sources(L, options);
  check_rules(L, options);
  if (!options->first)
    return;
  check_route(L, options);
  options->raw_headers = check_flag(L, options, RAW_HEADERS, false);
  options->signal = given(L, options, SIGNAL);
  if (options->signal)
    fo_check_signal(L, options->signal, options->name, "signal");
}

/* Notes a problem, and says whether there was none. */
static bool usable(fo_refusal *refusal, const char *problem, const char *what, fo_slice text) {
  *refusal = (fo_refusal){what, problem, text};
  return !problem;
}

static const fo_slice no_text = {"", 0};

/* The list goes on holding the string. */
static fo_slice item_of(lua_State *L, int list, int index) {
  lua_rawgeti(L, list, index);
  fo_slice text = fo_to_slice(L, -1);
  lua_pop(L, 1);
  return text;
}

static bool copy_headers(lua_State *L, int list, fo_request *request, fo_refusal *refusal) {
  int count = list ? (int)lua_rawlen(L, list) : 0;
  for (int i = 1; i < count; i += 2) {
    fo_slice name = item_of(L, list, i);
    assert(name.at);
    const char *problem = fo_request_add_header(request, name, item_of(L, list, i + 1));
    /* A whole header line given as a name may hold a secret after its colon. */
    if (problem)
      return usable(refusal, problem, "header", (fo_slice){name.at, strcspn(name.at, ":")});
  }
  return true;
}

static bool copy_route(lua_State *L, const fo_options *options, fo_request *request,
                       fo_refusal *refusal) {
  static const fo_route_tag tags[] = {FO_ROUTE_PROXY, FO_ROUTE_CONNECT_TO, FO_ROUTE_UNIX_SOCKET};
  if (options->tls && !fo_tls_pack_options(L, options->tls, &request->route))
    return usable(refusal, fo_http_no_memory, "tls", no_text);
  for (int option = PROXY; option <= UNIX_SOCKET; option++) {
    int index = given(L, options, option);
    if (!index)
      continue;
    fo_slice text = lua_toboolean(L, index) ? fo_to_slice(L, index) : no_text;
    if (!usable(refusal, fo_request_add_route(request, tags[option - PROXY], text), names[option],
                no_text))
      return false;
  }
  return true;
}

/* `first` is where the source's fields start in the list. */
static void copy_source(lua_State *L, int list, int first, fo_call *call, size_t index) {
  fo_pipe *pipe = &call->pipes[index];
  fo_slice value = item_of(L, list, first + SOURCE_VALUE);
  lua_rawgeti(L, list, first + SOURCE_SIZE);
  int64_t size = lua_isnumber(L, -1) ? (int64_t)lua_tonumber(L, -1) : -1;
  lua_rawgeti(L, list, first + SOURCE_REPEATABLE);
  bool repeatable = lua_toboolean(L, -1);
  lua_pop(L, 2);
  if (value.at)
    *pipe = (fo_pipe){
        .source = fo_source_of(value.at, value.size), .state = FO_PIPE_ENDED, .repeatable = true};
  else
    *pipe = fo_pipe_new(size, repeatable, fo_call_wake, call);
  call->parts[index] = (fo_part){item_of(L, list, first + SOURCE_NAME).at,
                                 item_of(L, list, first + SOURCE_FILENAME).at,
                                 item_of(L, list, first + SOURCE_TYPE).at, &pipe->source};
}

static const char *copy_sources(lua_State *L, int list, fo_call *call) {
  fo_request *request = &call->exchange.request;
  size_t count = lua_rawlen(L, FO_ARGUMENT_BODY);
  assert(count > 0);
  call->pipes = calloc(count, sizeof *call->pipes);
  call->parts = calloc(count, sizeof *call->parts);
  if (!call->pipes || !call->parts)
    return fo_http_no_memory;
  call->pipe_count = count;
  for (size_t i = 0; i < count; i++)
    copy_source(L, list, (int)i * SOURCE_FIELDS + 1, call, i);
  if (call->parts[0].name) {
    request->parts = call->parts;
    request->part_count = count;
  } else {
    request->body = &call->pipes[0].source;
  }
  return NULL;
}

static const char *copy_body(lua_State *L, const fo_options *options, fo_call *call) {
  fo_request *request = &call->exchange.request;
  call->body_ref =
      fo_ref_take(L, call->exchange.engine, options->sources ? options->sources : FO_ARGUMENT_BODY);
  fo_slice text = fo_to_slice(L, FO_ARGUMENT_BODY);
  const char *problem = NULL;
  if (options->sources) {
    problem = copy_sources(L, options->sources, call);
  } else if (text.at || fo_request_is(request, "POST") || fo_request_is(request, "PUT") ||
             fo_request_is(request, "PATCH")) {
    /* Servers ask these methods for a length even when there is nothing to send. */
    call->text = fo_source_of(text.at ? text.at : "", text.size);
    request->body = &call->text;
  }
  return problem ? problem
                 : fo_request_describe_body(request, fo_to_slice(L, FO_ARGUMENT_CONTENT_TYPE).at);
}

bool fo_options_copy(lua_State *L, const fo_options *options, fo_call *call, fo_refusal *refusal) {
  fo_exchange *exchange = &call->exchange;
  fo_request *request = &exchange->request;
  fo_slice method = fo_to_slice(L, FO_ARGUMENT_METHOD);
  fo_slice url = fo_to_slice(L, FO_ARGUMENT_URL);
  if (!usable(refusal, fo_request_set_method(request, method), "method", method) ||
      !usable(refusal, fo_url_parse(&request->url, url), "URL", url) ||
      !copy_headers(L, options->headers, request, refusal) ||
      !usable(refusal, copy_body(L, options, call), "body", no_text) ||
      !copy_route(L, options, request, refusal))
    return false;

  exchange->rules = options->rules;
  request->version = options->version;
  call->raw_headers = options->raw_headers;
  call->resource.is_stream = options->stream;
  /* A server may answer while it reads, and nobody reads the answer before the upload has ended. */
  if (options->stream)
    exchange->window = options->sources ? 64 << 20 : FO_STREAM_WINDOW;
  if (options->jar) {
    call->jar = options->jar;
    call->jar->users++;
    request->cookies = call->jar->cookies;
  }
  if (options->transport) {
    exchange->transfer.transport = options->transport;
    call->transport_ref = fo_ref_take(L, exchange->engine, FO_ARGUMENT_TRANSPORT);
  }
  if (options->signal) {
    fo_watch_start(L, &call->watch, options->signal, fo_call_on_abort);
    if (fo_signal_aborted(call->watch.signal))
      fo_call_on_abort(&call->watch);
  }
  return true;
}

/* Returns nothing for a value that is no number. */
static int number_text(lua_State *L) {
  return push_digits(L, 1);
}

void fo_options_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"number_text", number_text, false}, {0}};
  fo_bind(L, engine, functions);
  lua_createtable(L, OPTION_COUNT, 0);
  for (int i = 0; i < OPTION_COUNT; i++) {
    lua_pushstring(L, names[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "option_names");
}

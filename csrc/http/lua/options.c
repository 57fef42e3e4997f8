#include "http/lua/options.h"

#include <stdio.h>
#include <stdlib.h>

#include "bind/bind.h"
#include "bind/ref.h"
#include "http/text.h"

enum {
  HEADERS,
  TIMEOUT,
  BODY,
  JSON,
  FORM,
  QUERY,
  TLS,
  SIGNAL,
  ACCEPT,
  SHA256,
  VERIFY,
  CONNECT_TIMEOUT,
  IDLE_TIMEOUT,
  MAX_BODY,
  REDIRECTS,
  PROXY,
  UNIX_SOCKET,
  HTTP_VERSION,
  STREAM,
  ON_PROGRESS,
  OPTION_COUNT
};

static const char *const names[OPTION_COUNT] = {
    "headers",      "timeout",    "body",      "json",   "form",        "query",
    "tls",          "signal",     "accept",    "sha256", "verify",      "connect_timeout",
    "idle_timeout", "max_body",   "redirects", "proxy",  "unix_socket", "http_version",
    "stream",       "on_progress"};

enum { CA_FILE, CERT_FILE, KEY_FILE, TLS_VERIFY, TLS_COUNT };
static const char *const tls_names[TLS_COUNT] = {"ca_file", "cert_file", "key_file", "verify"};

/* The option's stack index, or 0 if it was not given. */
static int given(lua_State *L, const fo_options *options, int option) {
  return options->first && !lua_isnil(L, options->first + option) ? options->first + option : 0;
}

static void check_type(lua_State *L, const fo_options *options, int index, int type,
                       const char *what, const char *expected) {
  if (index && !lua_isnil(L, index) && lua_type(L, index) != type)
    fo_expected(L, index, options->name, what, expected);
}

static void check_duration(lua_State *L, const fo_options *options, int option, fo_time *duration) {
  int index = given(L, options, option);
  if (index)
    *duration = fo_check_duration(L, index, options->name, names[option]);
}

static void check_count(lua_State *L, const fo_options *options, int option, int64_t *count) {
  int index = given(L, options, option);
  if (index)
    *count = fo_check_count(L, index, 0, options->name, names[option]);
}

void fo_number_to_text(lua_State *L) {
#if !FO_LUAJIT
  if (lua_isinteger(L, -1)) {
    lua_tostring(L, -1);
    return;
  }
#endif
  double number = lua_tonumber(L, -1);
  char text[32];
  if (number >= -0x1p63 && number < 0x1p63 && number == (double)(long long)number) {
    snprintf(text, sizeof text, "%lld", (long long)number);
  } else {
    int digits = 15;
    do
      snprintf(text, sizeof text, "%.*g", digits, number);
    while (strtod(text, NULL) != number && ++digits <= 17);
  }
  char *comma = strchr(text, ','); /* a locale's decimal point */
  if (comma)
    *comma = '.';
  lua_pop(L, 1);
  lua_pushstring(L, text);
}

/* Adds the name at `name` and the value at the top to the list, and pops the value. */
static void list_header(lua_State *L, const fo_options *options, int name, int *count) {
  int value = lua_gettop(L);
  if (lua_type(L, -1) == LUA_TNUMBER)
    fo_number_to_text(L);
  else if (lua_type(L, -1) != LUA_TSTRING && (!lua_isboolean(L, -1) || lua_toboolean(L, -1)))
    fo_expected(L, value, options->name, lua_pushfstring(L, "header %s", lua_tostring(L, name)),
                "a string, a number, a list of them, or false");
  lua_pushvalue(L, name);
  lua_rawseti(L, options->headers, ++*count);
  lua_rawseti(L, options->headers, ++*count);
}

static void check_headers(lua_State *L, fo_options *options, int table) {
  check_type(L, options, table, LUA_TTABLE, "headers", "a table");
  lua_createtable(L, 8, 0);
  options->headers = lua_gettop(L);
  int count = 0;
  int name = options->headers + 1;
  for (lua_pushnil(L); lua_next(L, table); lua_settop(L, name)) {
    check_type(L, options, name, LUA_TSTRING, "a header's name", "a string");
    if (!lua_istable(L, -1)) {
      list_header(L, options, name, &count);
      continue;
    }
    for (int i = 1; lua_rawgeti(L, name + 1, i), !lua_isnil(L, -1); i++)
      list_header(L, options, name, &count);
  }
}

static void check_accept(lua_State *L, fo_options *options, int index) {
  fo_rules *rules = &options->rules;
  options->judged_in_lua = fo_is_callable(L, index);
  if (options->judged_in_lua || (lua_isboolean(L, index) && lua_toboolean(L, index))) {
    rules->accept = FO_ACCEPT_ALL;
    return;
  }
  check_type(L, options, index, LUA_TTABLE, "accept", "true, a list of statuses, or a function");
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
  static const char digits[16] = {'0', '1', '2', '3', '4', '5', '6', '7',
                                  '8', '9', 'a', 'b', 'c', 'd', 'e', 'f'};
  size_t size = 0;
  const char *hex = lua_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &size) : "";
  if (lua_type(L, index) == LUA_TSTRING && size != 2 * sizeof options->rules.digest)
    fo_misuse(L, "%s: sha256 must be 64 hexadecimal digits, got %d characters", options->name,
              (int)size);
  uint8_t *digest = options->rules.digest;
  for (size_t i = 0; i < 2 * sizeof options->rules.digest; i++) {
    const char *digit =
        size == 2 * sizeof options->rules.digest ? memchr(digits, fo_lower(hex[i]), 16) : NULL;
    if (!digit)
      fo_expected(L, index, options->name, "sha256", "64 hexadecimal digits");
    digest[i / 2] = (uint8_t)(digest[i / 2] * 16 + (int)(digit - digits));
  }
  options->rules.check_digest = true;
}

static void check_route(lua_State *L, fo_options *options) {
  int proxy = given(L, options, PROXY);
  if (proxy && lua_toboolean(L, proxy))
    check_type(L, options, proxy, LUA_TSTRING, "proxy", "a string or false");
  check_type(L, options, given(L, options, UNIX_SOCKET), LUA_TSTRING, "unix_socket", "a string");

  int version = given(L, options, HTTP_VERSION);
  if (version) {
    lua_Number number = lua_tonumber(L, version);
    if (number != 1.1 && number != 2)
      fo_expected(L, version, options->name, "http_version", "1.1 or 2");
    options->version = number == 2 ? 20 : 11;
  }

  int tls = given(L, options, TLS);
  if (!tls)
    return;
  check_type(L, options, tls, LUA_TTABLE, "tls", "a table");
  options->tls = fo_check_options(L, tls, tls_names, TLS_COUNT, options->name);
  for (int i = CA_FILE; i <= KEY_FILE; i++)
    check_type(L, options, options->tls + i, LUA_TSTRING, tls_names[i], "a string");
  check_type(L, options, options->tls + TLS_VERIFY, LUA_TBOOLEAN, "tls.verify", "a boolean");
}

static void check_mode(lua_State *L, fo_options *options) {
  int stream = given(L, options, STREAM);
  check_type(L, options, stream, LUA_TBOOLEAN, "stream", "a boolean");
  bool streams = stream && lua_toboolean(L, stream);
  bool downloads = !lua_isnil(L, FO_ARGUMENT_PATH);
  check_type(L, options, FO_ARGUMENT_PATH, LUA_TSTRING, "path", "a string");
  if (streams && downloads)
    fo_misuse(L, "%s: a download cannot be a stream", options->name);

  fo_rules *rules = &options->rules;
  rules->mode = downloads ? FO_CALL_DOWNLOAD : streams ? FO_CALL_STREAM : FO_CALL_BUFFER;
  bool buffers = rules->mode == FO_CALL_BUFFER;
  rules->timeout = buffers ? 30 * FO_SECOND : FO_NEVER;
  rules->connect_timeout = 10 * FO_SECOND;
  rules->idle_timeout = buffers ? FO_NEVER : 30 * FO_SECOND;
  rules->max_body = buffers ? (int64_t)64 << 20 : FO_UNLIMITED;
  rules->redirects = 10;
  rules->scripted = lua_toboolean(L, FO_ARGUMENT_SCRIPTED);
}

static void check_rules(lua_State *L, fo_options *options) {
  fo_rules *rules = &options->rules;
  check_duration(L, options, TIMEOUT, &rules->timeout);
  check_duration(L, options, CONNECT_TIMEOUT, &rules->connect_timeout);
  check_duration(L, options, IDLE_TIMEOUT, &rules->idle_timeout);
  check_count(L, options, MAX_BODY, &rules->max_body);
  check_count(L, options, REDIRECTS, &rules->redirects);
  if (given(L, options, ACCEPT))
    check_accept(L, options, options->first + ACCEPT);
  if (given(L, options, SHA256))
    check_digest(L, options, options->first + SHA256);
  if (given(L, options, VERIFY))
    fo_check_callable(L, options->first + VERIFY, options->name, "verify");
  if (given(L, options, ON_PROGRESS)) {
    fo_check_callable(L, options->first + ON_PROGRESS, options->name, "on_progress");
    options->wants_progress = rules->mode == FO_CALL_DOWNLOAD;
  }
}

void fo_options_check(lua_State *L, fo_options *options) {
  lua_settop(L, FO_ARGUMENT_COUNT);
  *options = (fo_options){.name = luaL_checkstring(L, FO_ARGUMENT_NAME)};
  if (lua_type(L, FO_ARGUMENT_METHOD) != LUA_TSTRING)
    fo_expected(L, FO_ARGUMENT_METHOD, options->name, "method", "a string");
  if (lua_type(L, FO_ARGUMENT_URL) != LUA_TSTRING)
    fo_expected(L, FO_ARGUMENT_URL, options->name, "url", "a string");
  check_type(L, options, FO_ARGUMENT_BODY, LUA_TSTRING, "body", "a string");
  check_type(L, options, FO_ARGUMENT_CONTENT_TYPE, LUA_TSTRING, "the content type", "a string");
  if (!lua_isnil(L, FO_ARGUMENT_OPTIONS)) {
    luaL_checkstack(L, OPTION_COUNT + TLS_COUNT + LUA_MINSTACK, NULL);
    options->first = fo_check_options(L, FO_ARGUMENT_OPTIONS, names, OPTION_COUNT, options->name);
  }
  check_mode(L, options);
  if (!options->first)
    return;
  check_rules(L, options);
  check_route(L, options);
  if (given(L, options, HEADERS))
    check_headers(L, options, options->first + HEADERS);
  options->signal = given(L, options, SIGNAL);
  if (options->signal)
    fo_check_signal(L, options->signal, options->name, "signal");
}

/* Fails the call if there is a problem, and says whether there was none. */
static bool sound(fo_call *call, const char *problem, const char *what, const char *text,
                  size_t size) {
  if (!problem)
    return true;
  char shown[160];
  fo_url_redact(text, size, shown, sizeof shown);
  fo_call_fail(call,
               problem == fo_http_no_memory ? FO_HTTP_FAILURE_MEMORY : FO_HTTP_FAILURE_INVALID,
               "bad %s%s%s%s: %s", what, size ? " \"" : "", shown, size ? "\"" : "", problem);
  return false;
}

static bool copy_headers(lua_State *L, int list, fo_call *call) {
  int count = list ? (int)lua_rawlen(L, list) : 0;
  for (int i = 1; i < count; i += 2) {
    size_t name_size = 0;
    size_t value_size = 0;
    lua_rawgeti(L, list, i);
    lua_rawgeti(L, list, i + 1);
    const char *name = lua_tolstring(L, -2, &name_size);
    const char *value = lua_tolstring(L, -1, &value_size);
    lua_pop(L, 2);
    const char *problem = fo_request_add_header(&call->request, name, name_size, value, value_size);
    /* A whole header line given as a name may hold a secret after its colon. */
    if (!sound(call, problem, "header", name, problem ? strcspn(name, ":") : 0))
      return false;
  }
  return true;
}

static bool copy_route(lua_State *L, int index, fo_route_tag tag, const char *what, fo_call *call) {
  if (!index || lua_isnil(L, index))
    return true;
  size_t size = 0;
  const char *text = lua_tolstring(L, index, &size);
  return sound(call, fo_request_add_route(&call->request, tag, text ? text : "", size), what, "",
               0);
}

/* The CA file goes first, which is where the pool looks for it. */
static bool copy_routes(lua_State *L, const fo_options *options, fo_call *call) {
  static const fo_route_tag tags[] = {FO_ROUTE_CA_FILE, FO_ROUTE_CERT_FILE, FO_ROUTE_KEY_FILE,
                                      FO_ROUTE_UNVERIFIED};
  for (int i = 0; options->tls && i < TLS_COUNT; i++) {
    bool verified = i == TLS_VERIFY && lua_toboolean(L, options->tls + i);
    if (!verified && !copy_route(L, options->tls + i, tags[i], tls_names[i], call))
      return false;
  }
  return copy_route(L, given(L, options, PROXY), FO_ROUTE_PROXY, "proxy", call) &&
         copy_route(L, given(L, options, UNIX_SOCKET), FO_ROUTE_UNIX_SOCKET, "unix_socket", call);
}

static bool copy_path(lua_State *L, fo_call *call) {
  size_t size = 0;
  const char *path = lua_tolstring(L, FO_ARGUMENT_PATH, &size);
  const char *problem = NULL;
  if (path && strlen(path) != size)
    problem = "it contains NUL";
  else if (path && !fo_bytes_append(&call->path, path, size + 1))
    problem = fo_http_no_memory;
  return sound(call, problem, "path", "", 0);
}

static bool copy_body(lua_State *L, fo_job *job) {
  fo_call *call = &job->call;
  size_t size = 0;
  const char *body = lua_tolstring(L, FO_ARGUMENT_BODY, &size);
  job->body = fo_ref_take(L, fo_call_engine(call), FO_ARGUMENT_BODY);
  const char *problem = body && fo_request_is(&call->request, "HEAD")
                            ? "a HEAD request cannot have one"
                            : fo_request_set_body(&call->request, body, size,
                                                  lua_tostring(L, FO_ARGUMENT_CONTENT_TYPE));
  return sound(call, problem, "body", "", 0);
}

void fo_options_copy(lua_State *L, const fo_options *options, fo_job *job) {
  fo_call *call = &job->call;
  fo_request *request = &call->request;
  call->rules = options->rules;
  request->version = options->version;
  request->paced = options->rules.mode != FO_CALL_BUFFER;
  job->wants_progress = options->wants_progress;
  job->judged_in_lua = options->judged_in_lua;

  size_t method_size = 0;
  size_t url_size = 0;
  const char *method = lua_tolstring(L, FO_ARGUMENT_METHOD, &method_size);
  const char *url = lua_tolstring(L, FO_ARGUMENT_URL, &url_size);
  bool usable = sound(call, fo_request_set_method(request, method, method_size), "method", method,
                      method_size) &&
                sound(call, fo_url_parse(&request->url, url, url_size), "URL", url, url_size) &&
                copy_headers(L, options->headers, call) && copy_body(L, job) &&
                copy_routes(L, options, call) && copy_path(L, call);
  if (!usable || !options->signal)
    return;
  fo_watch_start(L, &job->watch, options->signal, fo_job_on_abort);
  if (fo_signal_aborted(job->watch.signal))
    fo_job_on_abort(&job->watch);
}

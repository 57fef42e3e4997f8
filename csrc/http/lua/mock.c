#include "http/lua/mock.h"

#include "http/lua/results.h"
#include "http/lua/slice.h"
#include "http/mock.h"

static const fo_class mock_class;

static fo_mock *check_mock(lua_State *L, int index) {
  return fo_check_object(L, index, &mock_class, "testing.http", "the transport");
}

fo_transport *fo_check_transport(lua_State *L, int index) {
  return lua_isnil(L, index) ? NULL : &check_mock(L, index)->transport;
}

static int mock_new(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  fo_mock_init(fo_object_new(L, &mock_class, sizeof(fo_mock)), engine);
  return 1;
}

static bool yields(const fo_mock *mock) {
  return mock->transfer && mock->transfer->yields;
}

static void add_headers(lua_State *L, const fo_bytes *headers) {
  FO_EACH_STRING(header, headers) {
    lua_pushstring(L, header);
    lua_rawseti(L, -2, (int)lua_rawlen(L, -2) + 1);
  }
}

/* Returns the method, the URL, the header lines, the content of each source, and whether those are
 * the parts of a form; or nothing if the transfer has been stopped. The caller holds the call's
 * handle, so no finalizer can free the request meanwhile. */
static int mock_request(lua_State *L) {
  fo_mock *mock = check_mock(L, 1);
  char *upload = fo_new_userdata(L, fo_bytes_size(&mock->upload));
  if (!yields(mock))
    return 0;
  memcpy(upload, fo_bytes_first(&mock->upload), fo_bytes_size(&mock->upload));
  const fo_request *request = mock->transfer->request;
  lua_pushstring(L, request->method);
  lua_pushstring(L, fo_url_text(&request->url));
  lua_newtable(L);
  add_headers(L, &request->headers);
  add_headers(L, &request->proxy_headers);
  lua_newtable(L);
  for (size_t i = 0; i < fo_request_source_count(request); i++) {
    size_t size = (size_t)fo_request_source(request, i)->offset;
    lua_pushlstring(L, upload, size);
    lua_rawseti(L, -2, (int)i + 1);
    upload += size;
  }
  lua_pushboolean(L, request->parts != NULL);
  return 5;
}

/* mock:add(delay or nil, kind of failure or nil, bytes) */
static int mock_add(lua_State *L) {
  fo_mock *mock = check_mock(L, 1);
  fo_slice bytes = fo_check_slice(L, 4, "testing.http", "body");
  fo_mock_step step = {.delay =
                           lua_isnil(L, 2) ? -1 : fo_check_duration(L, 2, "testing.http", "delay"),
                       .failure = lua_isnil(L, 3) ? FO_HTTP_FAILURE_NONE
                                                  : fo_http_failure_named(luaL_checkstring(L, 3)),
                       .size = bytes.size};
  if (yields(mock) && !fo_mock_add_step(mock, step, bytes.at))
    fo_raise_no_memory(L);
  return 0;
}

static int mock_play(lua_State *L) {
  fo_mock *mock = check_mock(L, 1);
  if (yields(mock) && fo_bytes_size(&mock->steps))
    fo_mock_play(mock);
  return 0;
}

static int mock_outcome(lua_State *L) {
  static const char *const names[] = {NULL, "answered", "failed", "cancelled"};
  lua_pushstring(L, names[check_mock(L, 1)->outcome]);
  return 1;
}

static const fo_function methods[] = {{"request", mock_request, false},
                                      {"add", mock_add, false},
                                      {"play", mock_play, false},
                                      {"outcome", mock_outcome, false},
                                      {0}};
static const fo_class mock_class = {"fanout.http.mock", methods, NULL};

void fo_mock_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"mock", mock_new, false}, {0}};
  fo_class_define(L, engine, &mock_class);
  fo_bind(L, engine, functions);
}

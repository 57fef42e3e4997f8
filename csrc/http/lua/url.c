/* Each function makes room for its result first, so that nothing raises while it holds memory. */
#include "http/lua/url.h"

#include "http/lua/results.h"
#include "http/lua/slice.h"

/* Escapes triple a text, and an international name grows to 255 bytes at most. */
static char *make_room(lua_State *L, size_t size) {
  return fo_new_userdata(L, 3 * size + 512);
}

/* Frees `text`. */
static int return_text(lua_State *L, char *room, fo_bytes *text) {
  size_t size = fo_bytes_size(text);
  assert(size <= lua_rawlen(L, -1));
  memcpy(room, fo_bytes_first(text), size);
  fo_bytes_free(text);
  lua_pushlstring(L, room, size);
  return 1;
}

static int return_refusal(lua_State *L, const char *what, fo_slice text, const char *problem) {
  fo_push_refusal(L, fo_engine_of(L), what, text, problem);
  return fo_return_failure(L);
}

static int url_resolve(lua_State *L) {
  fo_slice culprit = fo_check_slice(L, 1, "http.resolve", "base");
  fo_slice reference = fo_check_slice(L, 2, "http.resolve", "reference");
  char *room = make_room(L, culprit.size + reference.size);
  fo_url base = {0};
  fo_url url = {0};
  fo_bytes text = {0};
  const char *problem = fo_url_parse(&base, culprit);
  if (!problem) {
    culprit = reference;
    problem = fo_url_resolve(&url, &base, reference);
  }
  bool written = !problem && fo_url_write_private(&url, &text);
  text.end -= written;
  written = written && fo_slice_append(&text, fo_url_fragment(reference));
  fo_url_free(&base);
  fo_url_free(&url);
  if (written)
    return return_text(L, room, &text);
  fo_bytes_free(&text);
  return return_refusal(L, "URL", culprit, problem ? problem : fo_http_no_memory);
}

/* join(base, path [, encoded query]) */
static int url_join(lua_State *L) {
  fo_slice base = fo_check_slice(L, 1, "http.join", "base");
  fo_slice path = fo_check_slice(L, 2, "http.join", "path");
  fo_slice query = lua_isstring(L, 3) ? fo_to_slice(L, 3) : (fo_slice){"", 0};
  char small[1024];
  size_t size = base.size + path.size + query.size + sizeof "/?&&";
  char *room = size <= sizeof small ? small : fo_new_userdata(L, size);
  fo_bytes text = {.memory = room, .capacity = size}; /* which never has to grow */
  const char *problem = fo_url_join(&text, base, path, query);
  if (problem)
    return return_refusal(L, "path", path, problem);
  fo_push_slice(L, fo_slice_in(&text));
  return 1;
}

/* Returns the URL as it is sent, with a path, and then its host and its path; or nothing. */
static int url_normalize(lua_State *L) {
  fo_slice text = fo_check_slice(L, 1, "http", "url");
  char *room = make_room(L, text.size);
  fo_url url = {0};
  if (fo_url_parse(&url, text)) {
    fo_url_free(&url);
    return 0;
  }
  fo_slice host = {room + (fo_url_host(&url) - fo_url_text(&url)), url.host_length};
  memcpy(room, fo_url_text(&url), fo_bytes_size(&url.text));
  fo_url_free(&url);
  const char *target = host.at + strcspn(host.at, "/?");
  lua_pushlstring(L, room, (size_t)(target - room));
  lua_pushfstring(L, "%s%s", *target == '/' ? "" : "/", target);
  lua_concat(L, 2);
  fo_push_slice(L, host);
  fo_push_slice(L, *target == '/' ? (fo_slice){target, strcspn(target, "?")} : fo_slice_of("/"));
  return 3;
}

static int url_redact(lua_State *L) {
  fo_slice text = fo_check_slice(L, 1, "http.redact", "url");
  char *room = make_room(L, 2 * text.size);
  fo_url url = {0};
  if (fo_url_parse(&url, text))
    fo_url_redact(text, room, lua_rawlen(L, -1));
  else
    fo_url_show(&url, room, lua_rawlen(L, -1));
  fo_url_free(&url);
  lua_pushstring(L, room);
  return 1;
}

/* Returns how the second URL stands to the first, or nothing if it is only a path. */
static int url_kinship(lua_State *L) {
  static const char *const names[] = {"same", "upgraded", "other"};
  fo_slice base = fo_check_slice(L, 1, "http", "base_url");
  fo_slice text = fo_check_slice(L, 2, "http", "url");
  if (!fo_url_is_whole(text))
    return 0;
  fo_url from = {0};
  fo_url to = {0};
  bool parsed = !fo_url_parse(&from, base) && !fo_url_parse(&to, text);
  fo_kinship kinship = parsed ? fo_url_kinship(&from, &to) : FO_OTHER_ORIGIN;
  fo_url_free(&from);
  fo_url_free(&to);
  lua_pushstring(L, names[kinship]);
  return 1;
}

static int is_public_header(lua_State *L) {
  lua_pushboolean(L, fo_header_is_public(fo_to_slice(L, 1)));
  return 1;
}

void fo_url_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"resolve", url_resolve, false},
                                          {"join", url_join, false},
                                          {"normalize", url_normalize, false},
                                          {"redact", url_redact, false},
                                          {"kinship", url_kinship, false},
                                          {"is_public_header", is_public_header, false},
                                          {0}};
  fo_bind(L, engine, functions);
}

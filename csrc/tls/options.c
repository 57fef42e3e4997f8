#include "tls/options.h"

#include <string.h>

#include "bind/bind.h"

enum { VERIFY = FO_TLS_OPTION_COUNT - 1, PEM_OPTIONS = 6 };

static const char tags[FO_TLS_OPTION_COUNT] = {FO_TLS_CA_FILE,   FO_TLS_CA_TEXT,   FO_TLS_CERT_FILE,
                                               FO_TLS_CERT_TEXT, FO_TLS_KEY_FILE,  FO_TLS_KEY_TEXT,
                                               FO_TLS_PASSWORD,  FO_TLS_UNVERIFIED};

const char *fo_tls_option(const fo_bytes *options, char tag) {
  const char *entry = fo_bytes_first(options);
  for (const char *end = entry + fo_bytes_size(options); entry < end; entry += strlen(entry) + 1) {
    if (*entry == tag)
      return entry + 1;
  }
  return NULL;
}

bool fo_tls_copy_options(fo_bytes *to, const fo_bytes *from) {
  for (size_t i = 0; i < sizeof tags; i++) {
    const char *text = fo_tls_option(from, tags[i]);
    if (text && !fo_bytes_append(to, text - 1, strlen(text) + 2))
      return false;
  }
  return true;
}

int fo_tls_check_options(lua_State *L, int index, const char *call, const char *other) {
  const char *const names[] = {"ca_file", "ca",       "cert_file", "cert", "key_file",
                               "key",     "password", "verify",    other};
  int first = fo_check_options(L, index, names, FO_TLS_OPTION_COUNT + (other != NULL), call);
  for (int i = 0; i < FO_TLS_OPTION_COUNT; i++) {
    int value = first + i;
    if (lua_isnil(L, value))
      continue;
    if (lua_type(L, value) != (i == VERIFY ? LUA_TBOOLEAN : LUA_TSTRING))
      fo_expected(L, value, call, lua_pushfstring(L, "tls.%s", names[i]),
                  i == VERIFY ? "a boolean" : "a string");
    if (i < PEM_OPTIONS && i % 2 && !lua_isnil(L, value - 1))
      fo_misuse(L, "%s: give tls.%s or tls.%s, not both", call, names[i - 1], names[i]);
    size_t size = 0;
    const char *text = lua_tolstring(L, value, &size);
    if (text && strlen(text) != size)
      fo_misuse(L, "%s: tls.%s must not contain NUL", call, names[i]);
  }
  return first;
}

bool fo_tls_pack_options(lua_State *L, int first, fo_bytes *list) {
  for (int i = 0; i < FO_TLS_OPTION_COUNT; i++) {
    if (lua_isnil(L, first + i) || (i == VERIFY && lua_toboolean(L, first + i)))
      continue;
    const char *text = i == VERIFY ? "" : lua_tostring(L, first + i);
    if (!fo_bytes_append(list, &tags[i], 1) || !fo_bytes_append(list, text, strlen(text) + 1))
      return false;
  }
  return true;
}

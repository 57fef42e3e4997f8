/* The `tls` options, as a list of NUL-terminated strings laid end to end, which is cheap to
 * compare. The first character of each is its tag, and its text follows. */
#ifndef FO_TLS_OPTIONS_H
#define FO_TLS_OPTIONS_H

#include "base/buffer.h"
#include "bind/compat.h"

/* A TEXT is PEM, and never comes with its FILE. */
typedef enum fo_tls_tag {
  FO_TLS_CA_FILE = 'a',
  FO_TLS_CA_TEXT = 'A',
  FO_TLS_CERT_FILE = 'c',
  FO_TLS_CERT_TEXT = 'C',
  FO_TLS_KEY_FILE = 'k',
  FO_TLS_KEY_TEXT = 'K',
  FO_TLS_PASSWORD = 'w',
  FO_TLS_UNVERIFIED = 'n'
} fo_tls_tag;

/* The text of the entry with that tag, or NULL. */
const char *fo_tls_option(const fo_bytes *options, char tag);

/* Appends the TLS entries of a list that may hold others. Returns false when out of memory. */
bool fo_tls_copy_options(fo_bytes *to, const fo_bytes *from);

enum { FO_TLS_OPTION_COUNT = 8 };

/* Checks a table of options, which may be nil, and raises on misuse. Pushes FO_TLS_OPTION_COUNT
 * values and returns the index of the first. `other` is NULL, or names one more option of the
 * caller's, whose value is pushed after them. */
int fo_tls_check_options(lua_State *L, int index, const char *call, const char *other);

/* Appends the checked values to a list. It never raises, and returns false when out of memory. */
bool fo_tls_pack_options(lua_State *L, int first, fo_bytes *list);

#endif

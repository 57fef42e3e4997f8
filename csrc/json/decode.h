/* Builds Lua values from a parsed document. */
#ifndef FO_JSON_DECODE_H
#define FO_JSON_DECODE_H

#include "bind/compat.h"
#include "json/parser.h"

/* Pushes the whole document. */
void fo_json_push_document(lua_State *L, const fo_json_document *document);

/* Pushes a table with the keys of the table at the absolute index `picks`, and for each the value
 * that its pointer leads to. */
void fo_json_push_picks(lua_State *L, const fo_json_document *document, int picks);

#endif

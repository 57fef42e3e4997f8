/* Where things are in the user's source. Sites are read from live stacks when a message needs
 * them, so they cost nothing until then. */
#ifndef FO_SITE_H
#define FO_SITE_H

#include "bind/binding.h"

/* The innermost line of `thread` outside fanout. Returns false, and writes "?", if it has none. */
bool fo_site_of_thread(fo_engine *engine, lua_State *thread, fo_site *site);

/* Pops a function, and returns whether it is the user's. A `line` of 0 means where it was defined.
 */
bool fo_site_of_function(lua_State *L, fo_engine *engine, int line, fo_site *site);

#endif

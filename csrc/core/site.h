/* Where things are in the user's source. Sites are read from live stacks when a message needs
 * them, so they cost nothing until then. */
#ifndef FO_SITE_H
#define FO_SITE_H

#include "core/engine.h"

typedef struct fo_site {
  char text[LUA_IDSIZE + 16]; /* "file:line" */
} fo_site;

/* The innermost line of `thread` outside fanout. Returns false, and writes "?", if it has none. */
bool fo_site_of_thread(fo_engine *engine, lua_State *thread, fo_site *site);

/* Pops a function. A `line` of 0 means where it was defined. */
void fo_site_of_function(lua_State *L, int line, fo_site *site);

/* Where the task is now, or failing that where its function was defined. */
void fo_site_of_task(lua_State *L, fo_task *task, fo_site *site);

#endif

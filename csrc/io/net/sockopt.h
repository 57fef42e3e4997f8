/* LuaSocket's socket options. They are remembered, since a socket has no descriptor until it has
 * connected. */
#ifndef FO_SOCKOPT_H
#define FO_SOCKOPT_H

#include "sched/engine.h"

enum { FO_SOCKOPT_COUNT = 10 };

typedef struct fo_sockopts {
  unsigned given; /* one bit for each option */
  int values[FO_SOCKOPT_COUNT];
} fo_sockopts;

/* Only tcp-nodelay is set: without it, a request sent in two parts stalls for 40 ms. */
void fo_sockopts_init(fo_sockopts *options);

/* Remembers the name and value at `index` and after it, or raises. */
void fo_sockopts_check(lua_State *L, int index, fo_sockopts *options);

/* Returns 0, or the libuv error of an option that the system refused, which is then forgotten. */
int fo_sockopts_apply(fo_sockopts *options, int descriptor);

#endif

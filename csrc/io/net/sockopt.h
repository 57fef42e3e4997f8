/* LuaSocket's socket options and the local address. They are remembered, since a socket has no
 * descriptor until it has connected. */
#ifndef FO_SOCKOPT_H
#define FO_SOCKOPT_H

#include "io/net/connect.h"

enum { FO_SOCKOPT_COUNT = 10 };

typedef struct fo_sockopts {
  unsigned given; /* one bit for each option */
  int values[FO_SOCKOPT_COUNT];
  bool changed;     /* since they were last applied */
  fo_address local; /* of no family, if any will do */
  int local_port;
} fo_sockopts;

/* Only tcp-nodelay is set: without it, a request sent in two parts stalls for 40 ms. */
void fo_sockopts_init(fo_sockopts *options);

/* Remembers the name and value at `index` and after it, or raises. */
void fo_sockopts_check(lua_State *L, int index, fo_sockopts *options);

/* Returns 0, or the libuv error of an option that the system refused, which is then forgotten. */
int fo_sockopts_apply(fo_sockopts *options, int descriptor);

/* Pushes the value of the option named at `index`. With a descriptor of -1, it is the one that is
 * remembered. */
void fo_sockopts_push(lua_State *L, int index, const fo_sockopts *options, int descriptor);

/* Remembers the local address, which may be "*". Returns false if it is not an address. */
bool fo_sockopts_bind(fo_sockopts *options, const char *address, int port);

/* The `prepare` of an fo_destination, whose data is an fo_sockopts. */
int fo_sockopts_prepare(void *data, int descriptor, int family);

#endif

/* A client's cookie jar, which lasts while the client or one of its calls does. */
#ifndef FO_HTTP_JAR_H
#define FO_HTTP_JAR_H

#include "http/request.h"
#include "sched/sched.h"

typedef struct fo_jar {
  fo_cookie_jar *cookies;
  size_t users;
} fo_jar;

/* The jar at `index`, or NULL for nil. */
fo_jar *fo_check_jar(lua_State *L, int index);

/* Counts one user less. NULL is allowed. */
void fo_jar_release(fo_jar *jar);

/* Adds `jar` to the table at the top. */
void fo_jar_open(lua_State *L, fo_engine *engine);

#endif

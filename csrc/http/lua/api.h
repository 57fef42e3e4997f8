/* The C half of fanout.http. */
#ifndef FO_HTTP_H
#define FO_HTTP_H

#include "sched/engine.h"

void fo_http_open(lua_State *L, fo_engine *engine);

#endif

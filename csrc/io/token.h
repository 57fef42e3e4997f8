/* Random names that no other process will make, a forked one included. */
#ifndef FO_TOKEN_H
#define FO_TOKEN_H

#include "sched/engine.h"

void fo_token_open(lua_State *L, fo_engine *engine);

#endif

#ifndef FO_PROCESS_H
#define FO_PROCESS_H

#include "sched/engine.h"

/* Adds `process`, the table on which lua/fanout/process.lua is built. */
void fo_process_open(lua_State *L, fo_engine *engine);

#endif

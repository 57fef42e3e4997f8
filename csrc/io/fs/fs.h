/* Files for Lua: `read`, `write` and the reader behind `lines`. */
#ifndef FO_FS_H
#define FO_FS_H

#include "sched/engine.h"

void fo_fs_open(lua_State *L, fo_engine *engine);

#endif

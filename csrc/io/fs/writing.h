#ifndef FO_FS_WRITING_H
#define FO_FS_WRITING_H

#include "sched/engine.h"

/* Adds `write` and `create` to the table at the top. */
void fo_fs_bind_writing(lua_State *L, fo_engine *engine);

#endif

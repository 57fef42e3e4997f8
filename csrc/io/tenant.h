/* Files and sockets that stay open between waits. They are closed when their loop goes: at the end
 * of the Lua state, and in a forked child. */
#ifndef FO_TENANT_H
#define FO_TENANT_H

#include "sched/engine.h"

/* Initialise `link` with fo_list_init, and leave with fo_list_remove. */
typedef struct fo_tenant {
  fo_link link;
  void (*evict)(struct fo_tenant *tenant);
} fo_tenant;

/* Joins the engine's loop and sets `*loop`. Returns 0 or a libuv error. */
int fo_tenant_join(fo_engine *engine, fo_tenant *tenant, void (*evict)(fo_tenant *tenant),
                   uv_loop_t **loop);

/* Call before using a tenant from Lua: in a forked child, this is what evicts it. */
void fo_tenant_check(fo_engine *engine, const fo_tenant *tenant);

#endif

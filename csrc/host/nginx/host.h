/* The host inside an nginx worker. Without a request, as in init_by_lua, it leaves the work to the
 * standalone host. */
#ifndef FO_NGINX_H
#define FO_NGINX_H

#include "sched/host.h"

extern const fo_host fo_nginx_host;

/* Whether `L` belongs to nginx's Lua module. */
bool fo_nginx_detect(lua_State *L);

/* Adds the field `nginx`, with the functions that the host's Lua half needs, to the table at the
 * top. Raises if this nginx lacks something. */
void fo_nginx_open(lua_State *L, fo_engine *engine);

#endif

/* From a call to Lua values: responses and errors. Each function pushes one value, and may raise.
 */
#ifndef FO_HTTP_RESULTS_H
#define FO_HTTP_RESULTS_H

#include "http/lua/job.h"

/* Keeps the two tables from `index` on as the metatables of responses and of their headers. */
void fo_results_set_metatables(lua_State *L, int index);

void fo_push_response(lua_State *L, const fo_call *call);

/* The `status` error for the response at `response`. */
void fo_push_status_error(lua_State *L, const fo_call *call, int response);

/* The error of a failed call. */
void fo_push_call_error(lua_State *L, const fo_job *job);

/* What a scripted route is shown: `{ method, url, headers, body }`. */
void fo_push_request(lua_State *L, const fo_request *request);

/* The failure that a scripted reply may name, or FO_HTTP_FAILURE_NONE. */
fo_http_failure fo_http_failure_named(const char *kind);

#endif

/* From a call to Lua values. Each function may raise. */
#ifndef FO_HTTP_RESULTS_H
#define FO_HTTP_RESULTS_H

#include "http/lua/call.h"

/* Keeps the two tables from `index` on as the metatables of responses and of their headers. */
void fo_results_set_metatables(lua_State *L, int index);

void fo_push_response(lua_State *L, const fo_call *call);

/* A list of names and values in turn. */
void fo_push_raw_fields(lua_State *L, const fo_head *head, bool decoded);

/* The error of a call that failed, or whose status was rejected. */
void fo_push_call_error(lua_State *L, const fo_call *call);

/* The `invalid` error for a part of a request. */
void fo_push_refusal(lua_State *L, fo_engine *engine, const char *what, fo_slice text,
                     const char *problem);

/* The method and the URL, as messages show them. */
void fo_describe_call(const fo_call *call, char *text, size_t room);

/* The failure that a scripted reply may name, or FO_HTTP_FAILURE_NONE. */
fo_http_failure fo_http_failure_named(const char *kind);

#endif

/* From Lua's arguments to a call's request and rules, in two steps: a check, which may raise and
 * changes nothing, and a copy, which runs no Lua. Both read the arguments from the stack. */
#ifndef FO_HTTP_OPTIONS_H
#define FO_HTTP_OPTIONS_H

#include "http/lua/call.h"

/* The arguments of the functions that start a call. Lua has added the option `query` to the URL,
 * flattened `headers`, and made a body of `body`, `json`, `form`, `file` or `multipart`. */
enum {
  FO_ARGUMENT_NAME = 1, /* such as "http.get" */
  FO_ARGUMENT_METHOD,
  FO_ARGUMENT_URL,
  FO_ARGUMENT_OPTIONS,
  FO_ARGUMENT_HEADERS,
  FO_ARGUMENT_BODY, /* a string, or a list of fanout.http.Source (body.lua) */
  FO_ARGUMENT_CONTENT_TYPE,
  FO_ARGUMENT_JAR,
  FO_ARGUMENT_TRANSPORT, /* in place of libcurl */
  FO_ARGUMENT_COUNT = FO_ARGUMENT_TRANSPORT
};

typedef struct fo_options {
  const char *name;
  fo_rules rules;
  int version;
  bool stream, raw_headers;
  fo_jar *jar;
  fo_transport *transport;
  /* Stack indexes, or 0. */
  int first;   /* of the options' values */
  int tls;     /* of the values in `tls` */
  int headers; /* a list of names and values, as strings; a withheld header's value is false */
  int sources; /* a list of each source's fields in turn */
  int signal;
} fo_options;

void fo_options_check(lua_State *L, fo_options *options);

/* Why a request cannot be sent. */
typedef struct fo_refusal {
  const char *what, *problem;
  fo_slice text; /* on the stack; it may hold a secret */
} fo_refusal;

/* Returns false if the data is unusable. Takes three refs. */
bool fo_options_copy(lua_State *L, const fo_options *options, fo_call *call, fo_refusal *refusal);

/* Adds `number_text` and `option_names` to the table at the top. */
void fo_options_open(lua_State *L, fo_engine *engine);

#endif

/* From Lua's arguments to a call's request and rules, in two steps: a check, which may raise and
 * changes nothing, and a copy, which runs no Lua. Both read the arguments from the stack. */
#ifndef FO_HTTP_OPTIONS_H
#define FO_HTTP_OPTIONS_H

#include "http/lua/job.h"

/* The arguments of the functions that start a call. `body` and its type replace the options `json`
 * and `form`, which Lua encodes, as it adds `query` to the URL. */
enum {
  FO_ARGUMENT_NAME = 1, /* such as "http.get" */
  FO_ARGUMENT_METHOD,
  FO_ARGUMENT_URL,
  FO_ARGUMENT_OPTIONS,
  FO_ARGUMENT_BODY,
  FO_ARGUMENT_CONTENT_TYPE,
  FO_ARGUMENT_PATH,
  FO_ARGUMENT_SCRIPTED,
  FO_ARGUMENT_COUNT = FO_ARGUMENT_SCRIPTED
};

typedef struct fo_options {
  const char *name;
  fo_rules rules;
  int version;
  bool wants_progress, judged_in_lua;
  /* Stack indexes, or 0. */
  int first;   /* of the options' values */
  int tls;     /* of the values in `tls` */
  int headers; /* a list of names and values, as strings; a withheld header's value is false */
  int signal;
} fo_options;

void fo_options_check(lua_State *L, fo_options *options);

/* Fails the job's call if the data is unusable. Needs two reserved refs. */
void fo_options_copy(lua_State *L, const fo_options *options, fo_job *job);

/* Replaces the number at the top with a text that has all its digits, the same on every Lua:
 * tostring writes 3.0, or 1e+15, or rounds. */
void fo_number_to_text(lua_State *L);

#endif

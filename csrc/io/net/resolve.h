/* Host-name look-ups. getaddrinfo cannot be interrupted, so each name gets a detached thread: on
 * libuv's pool a dead resolver would hold up file work and the end of the process. Requests for one
 * name share the look-up that is under way. */
#ifndef FO_LOOKUP_H
#define FO_LOOKUP_H

#include <netdb.h>

#include "sched/engine.h"

/* Initialise `link` with fo_list_init, and withdraw the request with fo_list_remove. */
typedef struct fo_lookup_request {
  fo_link link;
  /* Called from the loop with a libuv status. `found` lasts only for the call. */
  void (*answer)(struct fo_lookup_request *request, int status, const struct addrinfo *found);
} fo_lookup_request;

/* Returns 0 or a libuv error. The engine must have its loop. */
int fo_lookup_start(fo_engine *engine, const char *name, fo_lookup_request *request);

#endif

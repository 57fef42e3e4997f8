/* Host-name look-ups. getaddrinfo blocks, so each name gets a detached thread: on libuv's pool a
 * dead name server would hold up file work and the end of the process. Requests for one name share
 * a look-up. The threads of a process are limited, and further names wait their turn. */
#ifndef FO_RESOLVE_H
#define FO_RESOLVE_H

#include <netdb.h>

#include "sched/engine.h"

typedef struct fo_resolve_request fo_resolve_request;

/* Called from the loop with a libuv status. `found` lasts only for the call. */
typedef void fo_resolve_callback(fo_resolve_request *request, int status,
                                 const struct addrinfo *found);

struct fo_resolve_request {
  fo_link link;
  struct fo_lookup *lookup; /* while it waits */
  fo_resolve_callback *answer;
};

static inline void fo_resolve_init(fo_resolve_request *request, fo_resolve_callback *answer) {
  *request = (fo_resolve_request){.answer = answer};
}

/* Returns 0 or a libuv error. The engine must have its loop. */
int fo_resolve_start(fo_engine *engine, const char *name, fo_resolve_request *request);

/* Allowed at any time, and harmless when repeated. */
void fo_resolve_cancel(fo_resolve_request *request);

#endif

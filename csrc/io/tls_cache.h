/* An engine's loaded `tls` options. Each set is parsed once, on the thread pool, and again when one
 * of its files changes. A failure is not remembered. */
#ifndef FO_TLS_CACHE_H
#define FO_TLS_CACHE_H

#include "sched/engine.h"
#include "tls/context.h"

typedef struct fo_tls_request fo_tls_request;

/* Called from the loop. Ask fo_tls_problem first, and retain `tls` to keep it. */
typedef void fo_tls_callback(fo_tls_request *request, fo_tls *tls);

struct fo_tls_request {
  fo_link link;
  fo_tls_callback *answer;
};

static inline void fo_tls_request_init(fo_tls_request *request, fo_tls_callback *answer) {
  fo_list_init(&request->link);
  request->answer = answer;
}

/* Returns 0 or a libuv error. Sets `*ready` to what is loaded already, retained for the caller, or
 * to NULL if the request is to be answered later. The engine must have its loop. */
int fo_tls_get(fo_engine *engine, const fo_bytes *options, fo_tls_request *request, fo_tls **ready);

/* Allowed at any time, and harmless when repeated. */
static inline void fo_tls_cancel(fo_tls_request *request) {
  fo_list_remove(&request->link);
}

#endif

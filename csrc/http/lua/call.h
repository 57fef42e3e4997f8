/* A call: an exchange as Lua holds it, with its waiting tasks, its anchors and its signal. The
 * engine's HTTP service owns every call. One is in use from fo_call_new until it has been closed
 * and no task is waiting on it any more, or until the service closes. */
#ifndef FO_HTTP_CALL_H
#define FO_HTTP_CALL_H

#include "http/exchange.h"
#include "http/lua/hook.h"
#include "http/lua/jar.h"
#include "http/pipe.h"
#include "signal/signal.h"

typedef struct fo_http fo_http;
typedef struct fo_call fo_call;

/* The userdata of a call that takes more than one wait. */
typedef struct fo_handle {
  fo_call *call; /* NULL once the call has gone */
} fo_handle;

/* What a task can wait for. Each has room for one task. */
typedef enum fo_call_role {
  FO_FOR_RESPONSE, /* or for a stream's next chunk */
  FO_FOR_HUNGER,   /* a pipe that wants a piece */
  FO_FOR_STOP,     /* a timeout or an abort */
  FO_CALL_ROLES
} fo_call_role;

typedef struct fo_call_waiter {
  fo_call *call;
  fo_task *task;
  fo_ref handle; /* keeps the userdata from being collected under the wait */
} fo_call_waiter;

typedef enum fo_call_state {
  FO_CALL_PENDING,
  FO_CALL_STREAMING, /* a stream's response has been handed over */
  FO_CALL_CLOSED
} fo_call_state;

struct fo_call {
  fo_exchange exchange; /* the only member that a spare call keeps */
  fo_link link;
  fo_http *http;
  fo_call_state state;
  fo_handle *handle;
  fo_resource resource;
  fo_call_waiter waiters[FO_CALL_ROLES];
  fo_watch watch;
  fo_done_hook *on_close; /* which the handle holds */
  fo_jar *jar;
  fo_ref body_ref, transport_ref;

  /* The request's body: `text`, or else a pipe for the body or for each of its parts. The pipe of a
   * part that is in memory has only its source set, and has ended. */
  fo_source text;
  fo_pipe *pipes;
  fo_part *parts;
  size_t pipe_count;

  bool counted; /* in fanout.stats */
  bool raw_headers;
};

/* Sets `*made` and returns 0, or returns a libuv error. Its transport is libcurl. */
int fo_call_new(fo_engine *engine, fo_call **made);

/* Starts the exchange, unless it has been started or aborted. */
void fo_call_start(fo_call *call);

/* Stops it and wakes its waiters. The call must not be used afterwards, except by them. */
void fo_call_close(fo_call *call);

/* Completes each wait that has what it waits for. It takes the call, as a pipe's owner. */
void fo_call_wake(void *call);

/* A wait's release function. */
void fo_call_unwait(void *waiter);

/* For fo_watch_start. */
void fo_call_on_abort(fo_watch *watch);

/* The first pipe that wants a piece, or NULL. */
fo_pipe *fo_call_hungry_pipe(const fo_call *call);

/* Whether a part of the body has yet to be written. */
bool fo_call_uploading(const fo_call *call);

static inline bool fo_call_has_stream(const fo_call *call) {
  return call->exchange.window && call->exchange.verdict == FO_VERDICT_ACCEPT;
}

#endif

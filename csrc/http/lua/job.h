/* A job: a call as Lua holds it, with its waiting tasks, its anchors and its signal. The engine's
 * HTTP service owns every job. One is in use from fo_job_new until it has been closed and no task
 * is waiting on it any more, or until the service closes. */
#ifndef FO_HTTP_JOB_H
#define FO_HTTP_JOB_H

#include "http/call.h"
#include "sched/sched.h"
#include "signal/signal.h"

typedef struct fo_http fo_http;
typedef struct fo_job fo_job;

/* The userdata of a call that takes more than one wait. */
typedef struct fo_handle {
  fo_job *job; /* NULL once the job has gone */
} fo_handle;

typedef struct fo_job_waiter {
  fo_job *job;
  fo_task *task;
  fo_ref handle; /* keeps the userdata from being collected under the wait */
} fo_job_waiter;

struct fo_job {
  fo_link link;
  fo_http *http;
  fo_handle *handle;
  fo_resource resource;
  fo_job_waiter driver;   /* wants the next event or chunk */
  fo_job_waiter observer; /* wants only to hear of a timeout or an abort */
  fo_watch watch;
  fo_ref body;
  int64_t reported; /* the bytes in the last progress event, or -1 before the first */
  bool wants_progress;
  bool judged_in_lua; /* `accept` is a function */
  bool opened;        /* a stream's response has been handed over */
  bool closed;
  fo_call call;
};

/* Sets `*made` and returns 0, or returns a libuv error. */
int fo_job_new(fo_engine *engine, void (*changed)(fo_call *call), fo_job **made);

/* Stops the call and wakes its waiters. The job must not be used afterwards, except by them. */
void fo_job_close(fo_job *job);

/* A wait's release function. */
void fo_job_unwait(void *waiter);

/* For fo_watch_start. */
void fo_job_on_abort(fo_watch *watch);

#endif

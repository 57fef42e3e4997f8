#include "http/lua/job.h"

#include <stdlib.h>
#include <string.h>

#include "bind/ref.h"
#include "http/curl/curl.h"
#include "sched/sched.h"

enum { MOST_SPARES = 2048 };

struct fo_http {
  fo_service service;
  fo_transport *transport;
  fo_link jobs, spares;
  int spare_count;
};

static void free_job(fo_job *job) {
  fo_call_free(&job->call);
  free(job);
}

static void retire(fo_job *job) {
  fo_http *http = job->http;
  fo_ref_drop(fo_call_engine(&job->call), &job->body);
  fo_watch_stop(&job->watch);
  if (job->handle)
    job->handle->job = NULL;
  fo_list_remove(&job->link);
  if (http->spare_count == MOST_SPARES) {
    free_job(job);
    return;
  }
  fo_call_reset(&job->call);
  fo_list_prepend(&http->spares, &job->link);
  http->spare_count++;
}

void fo_job_close(fo_job *job) {
  job->closed = true;
  fo_call_stop(&job->call);
  if (job->handle)
    fo_resource_disown(&job->resource);
  if (job->driver.task)
    fo_wait_complete(job->driver.task);
  if (job->observer.task)
    fo_wait_complete(job->observer.task);
  if (!job->driver.task && !job->observer.task)
    retire(job);
}

void fo_job_unwait(void *waiter) {
  fo_job_waiter *released = waiter;
  fo_job *job = released->job;
  released->task = NULL;
  fo_ref_drop(fo_call_engine(&job->call), &released->handle);
  if (job->closed || !job->handle)
    fo_job_close(job);
  else if (job->opened && released == &job->driver)
    fo_call_attend(&job->call, false);
}

void fo_job_on_abort(fo_watch *watch) {
  fo_job *job = FO_CONTAINER(watch, fo_job, watch);
  if (!job->closed)
    fo_call_fail(&job->call, FO_HTTP_FAILURE_ABORTED, "aborted");
}

static void close_resource(fo_resource *resource) {
  fo_job_close(FO_CONTAINER(resource, fo_job, resource));
}

static void close_service(fo_service *service) {
  fo_http *http = FO_CONTAINER(service, fo_http, service);
  for (fo_link *link; (link = fo_list_shift(&http->jobs));)
    fo_job_close(FO_CONTAINER(link, fo_job, link));
  for (fo_link *link; (link = fo_list_shift(&http->spares));)
    free_job(FO_CONTAINER(link, fo_job, link));
  fo_curl_close(http->transport);
  free(http);
}

static void disinherit(fo_service *service) {
  fo_http *http = FO_CONTAINER(service, fo_http, service);
  fo_curl_forked(http->transport);
  FO_EACH(link, &http->jobs) {
    fo_call *call = &FO_CONTAINER(link, fo_job, link)->call;
    if (call->draft)
      fo_draft_forget(call->draft);
    call->draft = NULL;
  }
}

static int find_service(fo_engine *engine, fo_http **found) {
  static const fo_service_kind kind = {.close = close_service, .forked = disinherit};
  uv_loop_t *loop = NULL;
  int code = fo_engine_loop(engine, &loop);
  if (code)
    return code;
  fo_service *service = fo_service_find(engine, &kind);
  if (service) {
    *found = FO_CONTAINER(service, fo_http, service);
    return 0;
  }
  fo_http *http = calloc(1, sizeof *http);
  if (!http || !(http->transport = fo_curl_open(engine, loop))) {
    free(http);
    return UV_ENOMEM;
  }
  fo_list_init(&http->jobs);
  fo_list_init(&http->spares);
  fo_service_add(engine, &http->service, &kind);
  *found = http;
  return 0;
}

int fo_job_new(fo_engine *engine, void (*changed)(fo_call *call), fo_job **made) {
  fo_http *http = NULL;
  int code = find_service(engine, &http);
  if (code)
    return code;
  fo_link *spare = fo_list_shift(&http->spares);
  fo_job *job = spare ? FO_CONTAINER(spare, fo_job, link) : calloc(1, sizeof *job);
  if (!job)
    return UV_ENOMEM;
  http->spare_count -= spare != NULL;
  memset(job, 0, offsetof(fo_job, call));
  job->http = http;
  job->driver.job = job->observer.job = job;
  job->reported = -1;
  job->call.transport = http->transport;
  job->call.engine = engine;
  job->call.changed = changed;
  fo_resource_init(&job->resource, close_resource);
  fo_list_append(&http->jobs, &job->link);
  *made = job;
  return 0;
}

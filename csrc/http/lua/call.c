#include "http/lua/call.h"

#include <stdlib.h>

#include "base/free_list.h"
#include "http/curl/curl.h"
#include "sched/idle.h"
#include "sched/task.h"

enum { MOST_SPARES = 2048 };

struct fo_http {
  fo_service service;
  fo_engine *engine;
  fo_transport *curl;
  fo_link calls;
  fo_free_list spares;
  fo_buffer_cache buffers;
  fo_idle idle;
};

static void free_call(fo_call *call) {
  fo_exchange_free(&call->exchange);
  free(call);
}

static void free_spares(fo_idle *idle) {
  fo_http *http = FO_CONTAINER(idle, fo_http, idle);
  for (fo_call *call; (call = fo_free_list_take(&http->spares));)
    free_call(call);
  fo_buffer_cache_empty(&http->buffers);
}

static void retire(fo_call *call) {
  fo_http *http = call->http;
  fo_engine *engine = call->exchange.engine;
  FO_REFS_DROP(engine, &call->body_ref, &call->transport_ref);
  fo_watch_stop(&call->watch);
  fo_jar_release(call->jar);
  for (size_t i = 0; i < call->pipe_count; i++)
    fo_bytes_free(&call->pipes[i].bytes);
  free(call->pipes);
  free(call->parts);
  if (call->handle)
    call->handle->call = NULL;
  fo_list_remove(&call->link);

  fo_idle_note_use(engine, &http->idle);
  fo_exchange_reset(&call->exchange);
  if (!fo_free_list_keep(&http->spares, call, MOST_SPARES))
    free_call(call);
}

fo_pipe *fo_call_hungry_pipe(const fo_call *call) {
  if (!call->exchange.transfer.state || !fo_request_source_count(&call->exchange.request))
    return NULL;
  for (size_t i = 0; i < call->pipe_count; i++) {
    if (fo_pipe_hungry(&call->pipes[i]))
      return &call->pipes[i];
  }
  return NULL;
}

bool fo_call_uploading(const fo_call *call) {
  if (!call->exchange.transfer.state || !fo_request_source_count(&call->exchange.request))
    return false;
  for (size_t i = 0; i < call->pipe_count; i++) {
    if (call->pipes[i].state != FO_PIPE_ENDED)
      return true;
  }
  return false;
}

static bool is_ready(const fo_call *call, fo_call_role role) {
  const fo_exchange *exchange = &call->exchange;
  if (call->state == FO_CALL_CLOSED)
    return true;
  if (role == FO_FOR_HUNGER)
    return fo_call_hungry_pipe(call);
  if (role == FO_FOR_STOP)
    return fo_exchange_interrupted(exchange);
  if (fo_exchange_over(exchange) || exchange->transfer.yields)
    return true;
  if (call->state == FO_CALL_STREAMING)
    return fo_bytes_size(&exchange->body.bytes) > 0;
  return fo_call_has_stream(call) && !fo_call_uploading(call);
}

void fo_call_wake(void *call) {
  fo_call *self = call;
  for (fo_call_role role = 0; role < FO_CALL_ROLES; role++) {
    if (self->waiters[role].task && is_ready(self, role))
      fo_wait_complete(self->waiters[role].task);
  }
}

static void set_counted(fo_call *call, bool counted) {
  call->exchange.engine->transfers += (size_t)counted - (size_t)call->counted;
  call->counted = counted;
}

static void on_changed(fo_exchange *exchange) {
  fo_call *call = FO_CONTAINER(exchange, fo_call, exchange);
  if (exchange->state == FO_EXCHANGE_FAILED)
    set_counted(call, false);
  fo_call_wake(call);
}

void fo_call_start(fo_call *call) {
  if (call->exchange.state != FO_EXCHANGE_NEW)
    return;
  set_counted(call, true);
  fo_exchange_start(&call->exchange);
}

void fo_call_close(fo_call *call) {
  call->state = FO_CALL_CLOSED;
  fo_exchange_stop(&call->exchange);
  set_counted(call, false);
  fo_resource_disown(&call->resource);
  if (call->on_close)
    fo_done_hook_queue(call->on_close);
  call->on_close = NULL;
  fo_call_wake(call);
  for (fo_call_role role = 0; role < FO_CALL_ROLES; role++) {
    if (call->waiters[role].task)
      return;
  }
  retire(call);
}

void fo_call_unwait(void *waiter) {
  fo_call_waiter *released = waiter;
  fo_call *call = released->call;
  bool reading = call->state == FO_CALL_STREAMING && released == &call->waiters[FO_FOR_RESPONSE];
  const fo_cause *cause = released->task->cause;
  call->exchange.timed_out |= cause && cause->is_deadline;
  released->task = NULL;
  fo_ref_drop(call->exchange.engine, &released->handle);
  if (call->state == FO_CALL_CLOSED || !call->handle)
    fo_call_close(call);
  else if (reading)
    fo_exchange_attend(&call->exchange, false);
  else if (released == &call->waiters[FO_FOR_STOP])
    fo_exchange_keep_deadline(&call->exchange, false);
}

/* An answer that has come stays one, unless there is more to do with it. */
void fo_call_on_abort(fo_watch *watch) {
  fo_call *call = FO_CONTAINER(watch, fo_call, watch);
  bool answered = call->exchange.state == FO_EXCHANGE_DONE && !fo_call_has_stream(call) &&
                  !call->waiters[FO_FOR_STOP].task;
  call->exchange.timed_out |= fo_watch_deadline(watch) <= fo_now(call->exchange.engine);
  if (call->state != FO_CALL_CLOSED && !answered)
    fo_exchange_abort(&call->exchange);
}

static void close_resource(fo_resource *resource) {
  fo_call_close(FO_CONTAINER(resource, fo_call, resource));
}

static void close_service(fo_service *service) {
  fo_http *http = FO_CONTAINER(service, fo_http, service);
  for (fo_link *link; (link = fo_list_shift(&http->calls));)
    fo_call_close(FO_CONTAINER(link, fo_call, link));
  free_spares(&http->idle);
  fo_timer_stop(http->engine, &http->idle.timer);
  fo_curl_close(http->curl);
  free(http);
}

static void on_fork(fo_service *service) {
  fo_curl_forked(FO_CONTAINER(service, fo_http, service)->curl);
}

static int find_service(fo_engine *engine, fo_http **found) {
  static const fo_service_kind kind = {.close = close_service, .forked = on_fork};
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
  if (!http || !(http->curl = fo_curl_open(engine, loop))) {
    free(http);
    return UV_ENOMEM;
  }
  http->engine = engine;
  http->idle.release = free_spares;
  fo_list_init(&http->calls);
  fo_service_add(engine, &http->service, &kind);
  *found = http;
  return 0;
}

int fo_call_new(fo_engine *engine, fo_call **made) {
  fo_http *http = NULL;
  int code = find_service(engine, &http);
  if (code)
    return code;
  fo_call *call = fo_free_list_take(&http->spares);
  if (!call && !(call = calloc(1, sizeof *call)))
    return UV_ENOMEM;
  FO_ZERO_FROM(call, fo_call, link);
  call->http = http;
  for (fo_call_role role = 0; role < FO_CALL_ROLES; role++)
    call->waiters[role].call = call;
  call->exchange.engine = engine;
  call->exchange.changed = on_changed;
  call->exchange.transfer.transport = http->curl;
  call->exchange.body.cache = &http->buffers;
  fo_resource_init(&call->resource, close_resource);
  fo_list_append(&http->calls, &call->link);
  *made = call;
  return 0;
}

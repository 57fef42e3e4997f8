#include "http/exchange.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* A redirect's body is read only to keep its connection, which is worth this much. */
enum { REDIRECT_BODY_LIMIT = 64 << 10 };
#define REDIRECT_BODY_TIME (100 * FO_MILLISECOND)

/* A stream's body may never end, so that of its error is read only up to a point. */
enum { STREAM_ERROR_BODY_LIMIT = 1 << 20 };
#define STREAM_ERROR_BODY_TIME FO_SECOND

static void send_request(fo_exchange *exchange, fo_time now);
static void on_ended(fo_transfer *transfer, const fo_transfer_end *outcome);

static fo_exchange *exchange_of(fo_transfer *transfer) {
  return FO_CONTAINER(transfer, fo_exchange, transfer);
}

static const fo_transport_kind *transport_of(const fo_exchange *exchange) {
  return exchange->transfer.transport->kind;
}

static bool wants_body(const fo_exchange *exchange) {
  return exchange->verdict == FO_VERDICT_NONE || exchange->verdict == FO_VERDICT_ACCEPT;
}

static fo_time age_of(const fo_exchange *exchange) {
  return fo_now(exchange->engine) - exchange->started_at;
}

static void stop_transfer(fo_exchange *exchange) {
  if (exchange->transfer.state)
    transport_of(exchange)->stop(&exchange->transfer, exchange->timed_out);
  assert(!exchange->transfer.state);
  fo_timer_stop(exchange->engine, &exchange->stall);
}

void fo_exchange_stop(fo_exchange *exchange) {
  stop_transfer(exchange);
  fo_timer_stop(exchange->engine, &exchange->deadline);
  fo_timer_stop(exchange->engine, &exchange->catch_up);
  fo_body_stop(&exchange->body);
}

/* Ends it, as a failure if one has been noted. Never called inside libcurl. */
static void finish(fo_exchange *exchange) {
  exchange->state = exchange->error.failure ? FO_EXCHANGE_FAILED : FO_EXCHANGE_DONE;
  if (!exchange->window || exchange->verdict != FO_VERDICT_ACCEPT)
    exchange->elapsed = age_of(exchange);
  fo_exchange_stop(exchange);
  exchange->changed(exchange);
}

/* Records a failure, which takes effect in `finish`. */
__attribute__((format(printf, 3, 4))) static fo_intake
note(fo_exchange *exchange, fo_http_failure failure, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(exchange->error.reason, sizeof exchange->error.reason, format, arguments);
  va_end(arguments);
  exchange->error.failure = failure;
  exchange->error.transient =
      failure == FO_HTTP_FAILURE_NETWORK || failure == FO_HTTP_FAILURE_EXPIRED;
  return FO_STOP;
}

static fo_intake note_no_memory(fo_exchange *exchange) {
  return note(exchange, FO_HTTP_FAILURE_MEMORY, "%s", fo_http_no_memory);
}

/* The fault of a body that was not asked for only ends it early. */
static fo_intake note_body(fo_exchange *exchange, fo_body_status status) {
  if (status == FO_BODY_OK)
    return FO_TAKEN;
  if (status == FO_BODY_NO_MEMORY)
    return note_no_memory(exchange);
  if (exchange->verdict != FO_VERDICT_ACCEPT)
    return FO_STOP;
  if (status == FO_BODY_TOO_LARGE)
    return note(exchange, FO_HTTP_FAILURE_TOO_LARGE,
                "the body is larger than the max_body of %" PRId64 " bytes", exchange->body.limit);
  return note(exchange, FO_HTTP_FAILURE_NETWORK, "the compressed body %s",
              status == FO_BODY_CORRUPT ? "is corrupt" : "ends early");
}

static void interrupt(fo_exchange *exchange, fo_http_failure failure, const char *phase) {
  note(exchange, failure, "%s", phase);
  exchange->verdict = FO_VERDICT_NONE;
  fo_bytes_clear(&exchange->body.bytes);
  finish(exchange);
}

void fo_exchange_abort(fo_exchange *exchange) {
  if (exchange->state != FO_EXCHANGE_FAILED)
    interrupt(exchange, FO_HTTP_FAILURE_ABORTED, "");
}

/* Goes on without the rest of a body that was not asked for. */
static void cut_short(fo_exchange *exchange) {
  stop_transfer(exchange);
  on_ended(&exchange->transfer, &(fo_transfer_end){0});
}

static void on_slow_body(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  cut_short(FO_CONTAINER(timer, fo_exchange, stall));
}

static void limit_body_time(fo_exchange *exchange, fo_time time) {
  fo_timer_start(exchange->engine, &exchange->stall, fo_now(exchange->engine) + time, on_slow_body);
}

static void time_out(fo_exchange *exchange, fo_time timeout, const char *phase) {
  if (exchange->verdict == FO_VERDICT_REJECT && exchange->transfer.state) {
    cut_short(exchange);
    return;
  }
  exchange->error.timeout = timeout;
  exchange->timed_out = true;
  interrupt(exchange, FO_HTTP_FAILURE_EXPIRED, phase);
}

static void on_deadline(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_exchange *exchange = FO_CONTAINER(timer, fo_exchange, deadline);
  time_out(exchange, exchange->rules.timeout, "");
}

static void start_deadline(fo_exchange *exchange) {
  fo_timer_start(exchange->engine, &exchange->deadline,
                 fo_after(exchange->started_at, exchange->rules.timeout), on_deadline);
}

void fo_exchange_keep_deadline(fo_exchange *exchange, bool kept) {
  if (exchange->state != FO_EXCHANGE_DONE)
    return;
  if (kept)
    start_deadline(exchange);
  else
    fo_timer_stop(exchange->engine, &exchange->deadline);
}

static void on_connect_timeout(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_exchange *exchange = FO_CONTAINER(timer, fo_exchange, stall);
  time_out(exchange, exchange->rules.connect_timeout, "connecting for ");
}

static void note_activity(fo_exchange *exchange) {
  if (exchange->rules.idle_timeout != FO_NEVER)
    exchange->active_at = fo_now(exchange->engine);
}

static void on_idle_timer(fo_engine *engine, fo_timer *timer);

/* Only a poll shows how an upload is doing, so the timer goes in short steps until the answer. */
static void watch_for_idleness(fo_exchange *exchange, fo_time now) {
  fo_time timeout = exchange->rules.idle_timeout;
  fo_time due = fo_after(exchange->active_at, timeout);
  if (due != FO_NEVER && !exchange->verdict && fo_request_source_count(&exchange->request) &&
      due - now > timeout / 16 + FO_MILLISECOND)
    due = now + timeout / 16 + FO_MILLISECOND;
  fo_timer_start(exchange->engine, &exchange->stall, due, on_idle_timer);
}

/* Arriving bytes only note the time; the timer moves itself on when it finds that they did. */
static void on_idle_timer(fo_engine *engine, fo_timer *timer) {
  fo_exchange *exchange = FO_CONTAINER(timer, fo_exchange, stall);
  fo_time now = fo_now(engine);
  int64_t uploaded = transport_of(exchange)->uploaded(&exchange->transfer);
  if (uploaded != exchange->uploaded)
    exchange->active_at = now;
  exchange->uploaded = uploaded;
  if (fo_after(exchange->active_at, exchange->rules.idle_timeout) <= now)
    time_out(exchange, exchange->rules.idle_timeout, "waiting for the next byte of ");
  else
    watch_for_idleness(exchange, now);
}

static void on_connected(fo_transfer *transfer) {
  fo_exchange *exchange = exchange_of(transfer);
  exchange->state = FO_EXCHANGE_TRANSFERRING;
  fo_head_reset(&exchange->head);
  fo_exchange_attend(exchange, true);
}

void fo_exchange_attend(fo_exchange *exchange, bool attended) {
  if (exchange->state != FO_EXCHANGE_TRANSFERRING || !wants_body(exchange))
    return;
  note_activity(exchange);
  if (attended)
    watch_for_idleness(exchange, exchange->active_at);
  else
    fo_timer_stop(exchange->engine, &exchange->stall);
}

static fo_hop *new_hop(const fo_exchange *exchange) {
  const fo_bytes *url = &exchange->request.url.text;
  fo_hop *hop = malloc(sizeof *hop + fo_bytes_size(url));
  if (hop)
    memcpy(hop->url, fo_bytes_first(url), fo_bytes_size(url));
  return hop;
}

/* Turns the request into the next hop's, or notes why not. */
static bool redirect(fo_exchange *exchange) {
  if (exchange->hop_count == exchange->rules.redirects) {
    note(exchange, FO_HTTP_FAILURE_REDIRECT, "more than the limit of %" PRId64 " redirects",
         exchange->rules.redirects);
    return false;
  }
  fo_slice location = {0};
  fo_head_find(&exchange->head, "location", &location);
  int status = exchange->head.status;
  exchange->had_effect |= !exchange->request.idempotent;
  const char *problem = fo_request_redirect(&exchange->request, status, location);
  if (problem) {
    char shown[200];
    fo_url_redact(location, shown, sizeof shown);
    note(exchange, problem == fo_http_no_memory ? FO_HTTP_FAILURE_MEMORY : FO_HTTP_FAILURE_REDIRECT,
         "will not follow the redirect to %s: %s", shown, problem);
  }
  return !problem;
}

static void follow(fo_exchange *exchange) {
  fo_hop *hop = new_hop(exchange);
  if (!hop)
    note_no_memory(exchange);
  if (!hop || !redirect(exchange)) {
    free(hop);
    finish(exchange);
    return;
  }
  hop->previous = exchange->hops;
  hop->head = exchange->head;
  exchange->hops = hop;
  exchange->hop_count++;
  exchange->head = (fo_head){0};
  fo_head_reset(&exchange->trailers);
  exchange->verdict = FO_VERDICT_NONE;
  exchange->uploaded = 0;
  fo_body_reset(&exchange->body);
  send_request(exchange, fo_now(exchange->engine));
  exchange->changed(exchange);
}

static fo_verdict judge(const fo_exchange *exchange) {
  const fo_rules *rules = &exchange->rules;
  int status = exchange->head.status;
  bool moved = (status >= 301 && status <= 303) || status == 307 || status == 308;
  fo_slice location;
  if (moved && rules->redirects > 0 && fo_head_find(&exchange->head, "location", &location))
    return FO_VERDICT_FOLLOW;
  bool accepted = rules->accept == FO_ACCEPT_LISTED
                      ? (rules->listed[status / 8] >> (status % 8)) & 1
                      : rules->accept == FO_ACCEPT_ALL || status < 400;
  return accepted ? FO_VERDICT_ACCEPT : FO_VERDICT_REJECT;
}

static void keep_error_body(fo_exchange *exchange) {
  fo_body *body = &exchange->body;
  if (exchange->window && body->limit > STREAM_ERROR_BODY_LIMIT)
    body->limit = body->size > STREAM_ERROR_BODY_LIMIT ? body->size : STREAM_ERROR_BODY_LIMIT;
  if (exchange->window && exchange->transfer.state)
    limit_body_time(exchange, STREAM_ERROR_BODY_TIME);
  body->window = 0;
}

static fo_intake begin_body(fo_exchange *exchange) {
  fo_body *body = &exchange->body;
  body->limit = exchange->rules.max_body;
  body->window = exchange->window;
  int64_t size = fo_request_is(&exchange->request, "HEAD") ? 0 : fo_head_body_size(&exchange->head);
  /* A range is a piece of the encoded body, which cannot be decoded alone. */
  bool decodes = exchange->rules.decode && size && exchange->head.status != 206;
  const char *problem = decodes ? fo_decoder_new(&exchange->head, &body->decoder) : NULL;
  exchange->decoded = body->decoder != NULL;
  if (exchange->verdict == FO_VERDICT_REJECT) {
    keep_error_body(exchange);
    return FO_TAKEN;
  }
  if (problem)
    return note(exchange, FO_HTTP_FAILURE_NETWORK, "%s", problem);
  if (!body->decoder && size > body->limit)
    return note_body(exchange, FO_BODY_TOO_LARGE);
  if (exchange->rules.digest.hex[0]) {
    body->digest = &exchange->digest;
    sha256_init(body->digest);
  }
  fo_body_expect(body, size);
  return FO_TAKEN;
}

static void inspect_connection(fo_exchange *exchange) {
  fo_connection_info *info = &exchange->connection;
  transport_of(exchange)->inspect(&exchange->transfer, info);
  fo_time *steps[] = {&info->dns, &info->connect, &info->tls};
  for (size_t i = 0; i < sizeof steps / sizeof steps[0]; i++)
    *steps[i] += *steps[i] ? exchange->sent_at - exchange->started_at : 0;
}

static fo_intake on_head(fo_exchange *exchange) {
  inspect_connection(exchange);
  exchange->verdict = judge(exchange);
  if (exchange->verdict == FO_VERDICT_FOLLOW) {
    exchange->body.limit = REDIRECT_BODY_LIMIT;
    limit_body_time(exchange, REDIRECT_BODY_TIME);
    return FO_TAKEN;
  }
  fo_intake intake = begin_body(exchange);
  if (exchange->window && intake == FO_TAKEN) {
    exchange->elapsed = age_of(exchange);
    exchange->changed(exchange);
  }
  return intake;
}

static fo_intake on_line(fo_transfer *transfer, const char *line, size_t size) {
  fo_exchange *exchange = exchange_of(transfer);
  note_activity(exchange);
  if (!exchange->head.received)
    exchange->first_byte = age_of(exchange);
  switch (exchange->verdict ? fo_trailers_feed(&exchange->trailers, line, size)
                            : fo_head_feed(&exchange->head, line, size)) {
  case FO_HEAD_MORE:
    return FO_TAKEN;
  case FO_HEAD_ENDED:
    return on_head(exchange);
  case FO_HEAD_MALFORMED:
    return note(exchange, FO_HTTP_FAILURE_NETWORK, "the response's status line is malformed");
  case FO_HEAD_TOO_LARGE:
    return note(exchange, FO_HTTP_FAILURE_TOO_LARGE,
                "the headers pass the limit of " FO_HEAD_LIMIT_TEXT);
  case FO_HEAD_NO_MEMORY:
    break;
  }
  return note_no_memory(exchange);
}

static void on_catch_up(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_exchange_resume(FO_CONTAINER(timer, fo_exchange, catch_up));
}

static void catch_up_soon(fo_exchange *exchange) {
  if (fo_body_lags(&exchange->body) && !fo_timer_armed(&exchange->catch_up))
    fo_timer_start(exchange->engine, &exchange->catch_up, fo_now(exchange->engine), on_catch_up);
}

static fo_intake on_data(fo_transfer *transfer, const char *bytes, size_t size) {
  fo_exchange *exchange = exchange_of(transfer);
  if (!exchange->verdict)
    return note(exchange, FO_HTTP_FAILURE_NETWORK, "the response has no complete head");
  note_activity(exchange);
  fo_intake intake = note_body(exchange, fo_body_take(&exchange->body, bytes, size));
  if (intake == FO_TAKEN)
    catch_up_soon(exchange);
  if (exchange->window)
    exchange->changed(exchange);
  return intake;
}

static bool is_full(fo_transfer *transfer) {
  return fo_body_full(&exchange_of(transfer)->body);
}

static void check_digest(fo_exchange *exchange) {
  fo_sha256_text digest = fo_sha256_finish(exchange->digest);
  if (strcmp(digest.hex, exchange->rules.digest.hex) != 0)
    note(exchange, FO_HTTP_FAILURE_VERIFY, "the body's sha256 is %s, not the one expected",
         digest.hex);
}

void fo_exchange_resume(fo_exchange *exchange) {
  if (exchange->state == FO_EXCHANGE_NEW || fo_exchange_over(exchange))
    return;
  fo_body *body = &exchange->body;
  bool ended = exchange->state == FO_EXCHANGE_DECODING;
  if (exchange->verdict == FO_VERDICT_ACCEPT)
    body->window = exchange->window;
  if (note_body(exchange, fo_body_decode(body, ended)) == FO_STOP &&
      exchange->verdict != FO_VERDICT_FOLLOW) {
    finish(exchange);
  } else if (!ended) {
    transport_of(exchange)->resume(&exchange->transfer);
    exchange->changed(exchange);
  } else if (!body->backlog) {
    if (body->digest && exchange->verdict == FO_VERDICT_ACCEPT)
      check_digest(exchange);
    finish(exchange);
  }
  catch_up_soon(exchange);
}

void fo_exchange_reject(fo_exchange *exchange) {
  if (exchange->verdict != FO_VERDICT_ACCEPT)
    return;
  exchange->verdict = FO_VERDICT_REJECT;
  exchange->error.failure = FO_HTTP_FAILURE_NONE;
  if (exchange->state == FO_EXCHANGE_FAILED)
    exchange->state = FO_EXCHANGE_DONE;
  keep_error_body(exchange);
  fo_exchange_resume(exchange);
}

static void note_outcome(fo_exchange *exchange, const fo_transfer_end *outcome) {
  note(exchange, outcome->failure, "%s", outcome->reason ? outcome->reason : "");
  exchange->error.code = outcome->code;
  exchange->error.transient = outcome->transient;
}

static void on_ended(fo_transfer *transfer, const fo_transfer_end *outcome) {
  fo_exchange *exchange = exchange_of(transfer);
  assert(!transfer->state && !fo_exchange_over(exchange));
  fo_timer_stop(exchange->engine, &exchange->stall);
  if (!exchange->error.failure && outcome->failure && wants_body(exchange))
    note_outcome(exchange, outcome);
  if (!exchange->error.failure && !exchange->verdict)
    note(exchange, FO_HTTP_FAILURE_NETWORK, "the connection closed before the headers ended");

  if (exchange->error.failure) {
    finish(exchange);
  } else if (exchange->verdict == FO_VERDICT_FOLLOW) {
    follow(exchange);
  } else {
    exchange->state = FO_EXCHANGE_DECODING;
    if (!exchange->window) /* the answer has come, and max_body bounds its decoding */
      fo_timer_stop(exchange->engine, &exchange->deadline);
    fo_exchange_resume(exchange);
  }
}

/* A server that compresses as it goes holds a stream's events back, and the answers to HEAD and to
 * Range would count in encoded bytes. */
static void imply_headers(fo_exchange *exchange) {
  fo_request *request = &exchange->request;
  const char **line = request->implied;
  bool compressed = exchange->rules.decode && !exchange->window &&
                    !fo_request_is(request, "HEAD") && !fo_request_names(request, "range");
  if (!fo_request_names(request, "user-agent"))
    *line++ = "User-Agent: fanout";
  if (!fo_request_names(request, "accept-encoding"))
    *line++ = compressed ? fo_decoder_header : "Accept-Encoding: identity";
  *line = NULL;
}

static void send_request(fo_exchange *exchange, fo_time now) {
  static const fo_receiver receiver = {on_connected, on_line, on_data, is_full, on_ended};
  imply_headers(exchange);
  exchange->state = FO_EXCHANGE_CONNECTING;
  exchange->sent_at = now;
  exchange->connection = (fo_connection_info){0};
  exchange->transfer = (fo_transfer){.transport = exchange->transfer.transport,
                                     .request = &exchange->request,
                                     .receiver = &receiver,
                                     .connect_timeout = exchange->rules.connect_timeout};
  fo_timer_start(exchange->engine, &exchange->stall, fo_after(now, exchange->rules.connect_timeout),
                 on_connect_timeout);
  int code = transport_of(exchange)->start(&exchange->transfer);
  if (code) {
    note_outcome(exchange, &(fo_transfer_end){.failure = FO_HTTP_FAILURE_IO, .code = code});
    finish(exchange);
  }
}

void fo_exchange_start(fo_exchange *exchange) {
  assert(exchange->state == FO_EXCHANGE_NEW);
  exchange->request.paced = exchange->window > 0;
  exchange->started_at = fo_now(exchange->engine);
  start_deadline(exchange);
  send_request(exchange, exchange->started_at);
}

bool fo_exchange_repeatable(const fo_exchange *exchange) {
  return !exchange->had_effect && (exchange->request.idempotent || !exchange->transfer.sent);
}

void fo_exchange_reset(fo_exchange *exchange) {
  assert(!exchange->transfer.state && !fo_timer_armed(&exchange->deadline));
  while (exchange->hops) {
    fo_hop *hop = exchange->hops;
    exchange->hops = hop->previous;
    fo_bytes_free(&hop->head.fields);
    free(hop);
  }
  fo_bytes_free(&exchange->trailers.fields);
  fo_request_reset(&exchange->request);
  fo_head_reset(&exchange->head);
  fo_body_reset(&exchange->body);
  FO_ZERO_FROM(exchange, fo_exchange, engine);
}

void fo_exchange_free(fo_exchange *exchange) {
  fo_exchange_reset(exchange);
  fo_request_free(&exchange->request);
  fo_bytes_free(&exchange->head.fields);
  fo_bytes_free(&exchange->body.bytes);
}

#include "http/call.h"

#include <inttypes.h>

#include <stdarg.h>

#include "http/body.h"
#include "http/text.h"

enum { KEPT_BUFFER = 16 << 10 };

static fo_call *call_of(fo_transfer *transfer) {
  return FO_CONTAINER(transfer, fo_call, transfer);
}

void fo_call_stop(fo_call *call) {
  fo_engine *engine = fo_call_engine(call);
  if (call->transfer.state)
    call->transport->kind->stop(&call->transfer, call->expired);
  fo_timer_stop(engine, &call->deadline);
  fo_timer_stop(engine, &call->stall);
  fo_timer_stop(engine, &call->script.timer);
  if (call->draft)
    fo_draft_free(call->draft);
  call->draft = NULL;
  fo_decoder_free(call->decoder);
  call->decoder = NULL;
  call->packed = false;
  engine->transfers -= call->counted;
  call->counted = false;
}

static void enter(fo_call *call, fo_call_state state) {
  call->state = state;
  if (state == FO_CALL_FAILED)
    fo_call_stop(call);
  call->changed(call);
}

void fo_call_fail(fo_call *call, fo_http_failure failure, const char *format, ...) {
  if (call->state >= FO_CALL_COMMITTING)
    return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(call->reason, sizeof call->reason, format, arguments);
  va_end(arguments);
  call->failure = failure;
  enter(call, FO_CALL_FAILED);
}

fo_intake fo_call_note(fo_call *call, fo_http_failure failure, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(call->reason, sizeof call->reason, format, arguments);
  va_end(arguments);
  call->failure = failure;
  return FO_STOP;
}

static void fail_io(fo_call *call, int code, const char *doing) {
  call->code = code;
  fo_call_note(call, FO_HTTP_FAILURE_IO, "%s", doing);
  enter(call, FO_CALL_FAILED);
}

static void time_out(fo_call *call, fo_time length, const char *phase) {
  call->expired = true;
  call->overrun = length;
  fo_call_fail(call, FO_HTTP_FAILURE_TIMEOUT, "%s", phase);
}

static void on_deadline(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_call *call = FO_CONTAINER(timer, fo_call, deadline);
  time_out(call, call->rules.timeout, "");
}

/* Arriving bytes only note the time; the timer moves itself on when it finds that they did. */
static void on_stall(fo_engine *engine, fo_timer *timer) {
  fo_call *call = FO_CONTAINER(timer, fo_call, stall);
  if (!call->connected) {
    time_out(call, call->rules.connect_timeout, "connecting for ");
    return;
  }
  fo_time now = fo_now(engine);
  int64_t uploaded = call->transfer.state ? call->transport->kind->uploaded(&call->transfer) : 0;
  if (uploaded != call->uploaded || fo_body_full(call))
    call->active_at = now;
  call->uploaded = uploaded;
  fo_time due = fo_after(call->active_at, call->rules.idle_timeout);
  if (due <= now) {
    time_out(call, call->rules.idle_timeout, "waiting for the next byte of ");
    return;
  }
  fo_timer_start(engine, timer, due, on_stall);
}

static void note_activity(fo_call *call) {
  if (call->rules.idle_timeout != FO_NEVER)
    call->active_at = fo_now(fo_call_engine(call));
}

static void watch_for_stall(fo_call *call) {
  note_activity(call);
  fo_timer_start(fo_call_engine(call), &call->stall,
                 fo_after(call->active_at, call->rules.idle_timeout), on_stall);
}

void fo_call_attend(fo_call *call, bool attended) {
  if (call->state != FO_CALL_EXCHANGING || call->fate != FO_FATE_KEEP)
    return;
  if (attended)
    watch_for_stall(call);
  else
    fo_timer_stop(fo_call_engine(call), &call->stall);
}

static void on_connected(fo_transfer *transfer) {
  fo_call *call = call_of(transfer);
  call->connected = true;
  watch_for_stall(call);
  /* Only a poll shows how an upload is doing, so the first is made early. */
  if (call->request.text.size && call->rules.idle_timeout != FO_NEVER)
    fo_timer_start(fo_call_engine(call), &call->stall,
                   fo_after(call->active_at, call->rules.idle_timeout / 16), on_stall);
}

/* A part of the file, or none of it, is an answer only to a download that asked for that. */
static bool withholds_file(const fo_call *call) {
  const fo_request *request = &call->request;
  if (call->rules.mode != FO_CALL_DOWNLOAD)
    return false;
  if (call->head.status == 304)
    return !fo_request_names(request, "if-none-match") &&
           !fo_request_names(request, "if-modified-since");
  return call->head.status == 206 && !fo_request_names(request, "range");
}

static fo_fate fate_of(const fo_call *call) {
  const fo_rules *rules = &call->rules;
  int status = call->head.status;
  bool moved = (status >= 301 && status <= 303) || status == 307 || status == 308;
  fo_field location;
  if (moved && rules->redirects > 0 && fo_head_find(&call->head, "location", &location))
    return FO_FATE_FOLLOW;
  if (rules->accept == FO_ACCEPT_LISTED)
    return (rules->listed[status / 8] >> (status % 8)) & 1 ? FO_FATE_KEEP : FO_FATE_REJECT;
  bool accepted = rules->accept == FO_ACCEPT_ALL || (status < 400 && !withholds_file(call));
  return accepted ? FO_FATE_KEEP : FO_FATE_REJECT;
}

static void on_draft_step(void *owner);

static bool create_draft(fo_call *call) {
  call->draft = fo_draft_new(call->engine->loop, fo_bytes_first(&call->path), on_draft_step, call);
  return call->draft != NULL;
}

static fo_intake on_head(fo_call *call) {
  if (call->transfer.state)
    call->transport->kind->inspect(&call->transfer, &(fo_connection_info){0});
  if (fo_body_begin(call, fate_of(call)) == FO_STOP)
    return FO_STOP;
  if (call->fate != FO_FATE_KEEP)
    return FO_TAKEN;
  if (call->rules.mode == FO_CALL_DOWNLOAD && !call->draft && !create_draft(call))
    return fo_call_note(call, FO_HTTP_FAILURE_MEMORY, "%s", fo_http_no_memory);
  if (call->rules.mode == FO_CALL_STREAM) {
    call->elapsed = fo_now(fo_call_engine(call)) - call->started_at;
    call->changed(call);
  }
  return FO_TAKEN;
}

static fo_intake on_line(fo_transfer *transfer, const char *line, size_t size) {
  fo_call *call = call_of(transfer);
  note_activity(call);
  switch (fo_head_feed(&call->head, line, size)) {
  case FO_HEAD_MORE:
    return FO_TAKEN;
  case FO_HEAD_ENDED:
    return on_head(call);
  case FO_HEAD_MALFORMED:
    return fo_call_note(call, FO_HTTP_FAILURE_NETWORK, "the response's status line is malformed");
  case FO_HEAD_TOO_LARGE:
    return fo_call_note(call, FO_HTTP_FAILURE_TOO_LARGE,
                        "the headers pass the limit of " FO_HEAD_LIMIT_TEXT);
  case FO_HEAD_NO_MEMORY:
    break;
  }
  return fo_call_note(call, FO_HTTP_FAILURE_MEMORY, "%s", fo_http_no_memory);
}

static fo_intake on_data(fo_transfer *transfer, const char *bytes, size_t size) {
  fo_call *call = call_of(transfer);
  note_activity(call);
  return fo_body_take(call, bytes, size);
}

static bool is_full(fo_transfer *transfer) {
  return fo_body_full(call_of(transfer));
}

/* Goes on as far as the body has room. Never called inside libcurl. */
static void advance(fo_call *call) {
  if (call->fate == FO_FATE_KEEP && fo_body_unpack(call) == FO_STOP) {
    enter(call, FO_CALL_FAILED);
  } else if (call->state == FO_CALL_EXCHANGING) {
    if (call->transfer.state && !fo_body_full(call)) {
      note_activity(call);
      call->transport->kind->resume(&call->transfer);
    }
  } else if (!call->packed && (!call->draft || fo_draft_idle(call->draft))) {
    if (call->rules.mode != FO_CALL_STREAM)
      call->elapsed = fo_now(fo_call_engine(call)) - call->started_at;
    enter(call, fo_body_end(call) == FO_STOP ? FO_CALL_FAILED : FO_CALL_COMPLETE);
  }
}

void fo_call_consume(fo_call *call, size_t size) {
  fo_bytes_consume(&call->body, size);
  if (call->state == FO_CALL_EXCHANGING || call->state == FO_CALL_FLUSHING)
    advance(call);
}

void fo_call_connect(fo_call *call, fo_time now) {
  call->state = FO_CALL_EXCHANGING;
  fo_timer_start(fo_call_engine(call), &call->stall, fo_after(now, call->rules.connect_timeout),
                 on_stall);
}

static void send_request(fo_call *call, fo_time now) {
  fo_head_reset(&call->head);
  call->fate = FO_FATE_UNKNOWN;
  call->connected = call->cut = false;
  call->received = call->uploaded = 0;
  call->expected = -1;
  if (call->rules.scripted) {
    call->transfer.sent = false;
    enter(call, FO_CALL_ASKING);
    return;
  }
  fo_call_connect(call, now);
  fo_request *request = &call->request;
  const char **implied = request->implied;
  if (!fo_request_names(request, "user-agent"))
    *implied++ = "User-Agent: fanout";
  if (!fo_request_names(request, "accept-encoding"))
    *implied++ = request->paced ? "Accept-Encoding: identity" : fo_decoder_header;
  *implied = NULL;
  call->transfer = (fo_transfer){
      call->transport, request, &fo_call_receiver, call->rules.connect_timeout, NULL, false};
  int code = call->transport->kind->start(&call->transfer);
  if (code)
    fail_io(call, code, "");
}

static void follow(fo_call *call) {
  if (call->hops++ == call->rules.redirects) {
    fo_call_fail(call, FO_HTTP_FAILURE_REDIRECT, "more than the limit of %" PRId64 " redirects",
                 call->rules.redirects);
    return;
  }
  fo_field location;
  fo_head_find(&call->head, "location", &location);
  call->spent |= !call->request.idempotent;
  const char *problem =
      fo_request_redirect(&call->request, call->head.status, location.value, location.value_size);
  if (!problem) {
    send_request(call, fo_now(fo_call_engine(call)));
    return;
  }
  char shown[200];
  fo_url_redact(location.value, location.value_size, shown, sizeof shown);
  fo_call_fail(call,
               problem == fo_http_no_memory ? FO_HTTP_FAILURE_MEMORY : FO_HTTP_FAILURE_REDIRECT,
               "will not follow the redirect to %s: %s", shown, problem);
}

static void on_ended(fo_transfer *transfer, const fo_transfer_end *outcome) {
  fo_call *call = call_of(transfer);
  fo_timer_stop(fo_call_engine(call), &call->stall);
  if (call->failure) {
    enter(call, FO_CALL_FAILED);
  } else if (outcome->failure == FO_HTTP_FAILURE_IO) {
    fail_io(call, outcome->code, "");
  } else if (outcome->failure && !call->cut && call->fate != FO_FATE_REJECT) {
    fo_call_fail(call, outcome->failure, "%s", outcome->reason);
  } else if (call->fate == FO_FATE_UNKNOWN) {
    fo_call_fail(call, FO_HTTP_FAILURE_NETWORK, "the connection closed before the headers ended");
  } else if (call->fate == FO_FATE_FOLLOW) {
    follow(call);
  } else if (call->fate == FO_FATE_REJECT) {
    call->elapsed = fo_now(fo_call_engine(call)) - call->started_at;
    enter(call, FO_CALL_COMPLETE);
  } else {
    call->state = FO_CALL_FLUSHING;
    advance(call);
  }
}

const fo_receiver fo_call_receiver = {.connected = on_connected,
                                      .line = on_line,
                                      .data = on_data,
                                      .full = is_full,
                                      .ended = on_ended};

static void on_draft_step(void *owner) {
  fo_call *call = owner;
  int code = fo_draft_status(call->draft);
  if (code)
    fail_io(call, code, "cannot write");
  else if (call->state == FO_CALL_EXCHANGING || call->state == FO_CALL_FLUSHING)
    advance(call);
  else if (call->state == FO_CALL_CREATING && fo_draft_idle(call->draft))
    send_request(call, fo_now(fo_call_engine(call)));
  else if (call->state == FO_CALL_COMMITTING && fo_draft_idle(call->draft))
    enter(call, FO_CALL_COMMITTED);
}

void fo_call_start(fo_call *call) {
  fo_engine *engine = fo_call_engine(call);
  call->counted = true;
  engine->transfers++;
  call->started_at = fo_now(engine);
  fo_timer_start(engine, &call->deadline, fo_after(call->started_at, call->rules.timeout),
                 on_deadline);
  /* The file comes first, so that nothing is sent for a path that cannot be written. Under a script
   * it comes with the reply, because the disk would move the virtual clock. */
  if (call->rules.mode != FO_CALL_DOWNLOAD || call->rules.scripted)
    send_request(call, call->started_at);
  else if (create_draft(call))
    call->state = FO_CALL_CREATING;
  else
    fo_call_fail(call, FO_HTTP_FAILURE_MEMORY, "%s", fo_http_no_memory);
}

/* From here on no deadline or signal counts: a call that fails must have left the path alone. */
void fo_call_commit(fo_call *call) {
  fo_timer_stop(fo_call_engine(call), &call->deadline);
  call->state = FO_CALL_COMMITTING;
  fo_draft_commit(call->draft, false);
  on_draft_step(call);
}

bool fo_call_repeatable(const fo_call *call) {
  return !call->spent && (call->request.idempotent || !call->transfer.sent);
}

static void shrink(fo_bytes *bytes) {
  if (bytes->capacity > KEPT_BUFFER)
    fo_bytes_free(bytes);
  fo_bytes_clear(bytes);
}

void fo_call_reset(fo_call *call) {
  shrink(&call->body);
  shrink(&call->head.fields);
  shrink(&call->request.headers);
  shrink(&call->request.url.text);
  fo_bytes_clear(&call->path);
  fo_request_reset(&call->request);
  if (call->rules.scripted) {
    fo_bytes_free(&call->script.head);
    fo_bytes_free(&call->script.body);
  }
  memset(&call->rules, 0, offsetof(fo_call, digest) - offsetof(fo_call, rules));
}

void fo_call_free(fo_call *call) {
  fo_call_reset(call);
  fo_request_free(&call->request);
  fo_bytes_free(&call->head.fields);
  fo_bytes_free(&call->body);
  fo_bytes_free(&call->path);
}

#include "http/call.h"

#include <inttypes.h>
#include <nettle/version.h>
#include <stdarg.h>

#include "http/text.h"

enum {
  KEPT_BUFFER = 16 << 10,
  LARGEST_RESERVATION = 8 << 20,  /* on the word of a Content-Length */
  REDIRECT_BODY_LIMIT = 64 << 10, /* past this, a new connection is cheaper than reading on */
  ERROR_BODY_LIMIT = 1 << 20,     /* for calls that do not otherwise keep a body in memory */
  BACKLOG_LIMIT = 1 << 20
};

static fo_call *call_of(fo_transfer *transfer) {
  return FO_CONTAINER(transfer, fo_call, transfer);
}

void fo_call_stop(fo_call *call) {
  fo_engine *engine = fo_call_engine(call);
  fo_transfer_stop(&call->transfer);
  fo_timer_stop(engine, &call->deadline);
  fo_timer_stop(engine, &call->stall);
  fo_timer_stop(engine, &call->script.timer);
  if (call->draft)
    fo_draft_free(call->draft);
  call->draft = NULL;
  engine->transfers -= call->counted;
  call->counted = false;
}

static void enter(fo_call *call, fo_call_state state) {
  call->state = state;
  if (state == FO_CALL_FAILED)
    fo_call_stop(call);
  call->changed(call);
}

void fo_call_fail(fo_call *call, fo_failure failure, const char *format, ...) {
  if (call->state >= FO_CALL_COMMITTING)
    return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(call->reason, sizeof call->reason, format, arguments);
  va_end(arguments);
  call->failure = failure;
  enter(call, FO_CALL_FAILED);
}

static void note_io(fo_call *call, int code, const char *doing) {
  call->failure = FO_FAILURE_IO;
  call->code = code;
  snprintf(call->reason, sizeof call->reason, "%s", doing);
}

static void time_out(fo_call *call, fo_time length, const char *phase) {
  call->expired = true;
  call->overrun = length;
  fo_call_fail(call, FO_FAILURE_TIMEOUT, "%s", phase);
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
  int64_t uploaded = fo_transfer_uploaded(&call->transfer);
  if (uploaded != call->uploaded || fo_transfer_paused(&call->transfer))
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
  if (call->request.body_size && call->rules.idle_timeout != FO_NEVER)
    fo_timer_start(fo_call_engine(call), &call->stall,
                   fo_after(call->active_at, call->rules.idle_timeout / 16), on_stall);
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
  return status < 400 || rules->accept == FO_ACCEPT_ALL ? FO_FATE_KEEP : FO_FATE_REJECT;
}

/* Inside libcurl a failure can only be noted. It takes effect when the transfer has ended. */
static fo_verdict refuse(fo_call *call, fo_failure failure, const char *reason) {
  call->failure = failure;
  snprintf(call->reason, sizeof call->reason, "%s", reason);
  return FO_STOP;
}

static fo_verdict refuse_size(fo_call *call) {
  call->failure = FO_FAILURE_TOO_LARGE;
  snprintf(call->reason, sizeof call->reason,
           "the body is larger than the max_body of %" PRId64 " bytes", call->rules.max_body);
  return FO_STOP;
}

static fo_verdict on_head(fo_call *call) {
  fo_transfer_learn(&call->transfer, call->head.version);
  fo_fate fate = fate_of(call);
  if (fo_request_is(&call->request, "HEAD"))
    call->expected = 0;
  else if (call->expected < 0)
    call->expected = fo_head_body_size(&call->head);
  if (fate == FO_FATE_KEEP && call->expected > call->rules.max_body)
    return refuse_size(call);
  call->fate = fate;
  if (fate != FO_FATE_KEEP)
    return FO_TAKEN;

  if (call->rules.mode == FO_CALL_BUFFER && call->expected > 0) {
    int64_t size = call->expected < LARGEST_RESERVATION ? call->expected : LARGEST_RESERVATION;
    fo_bytes_reserve(&call->body, (size_t)size);
  } else if (call->rules.mode == FO_CALL_STREAM) {
    call->elapsed = fo_now(fo_call_engine(call)) - call->started_at;
    call->changed(call);
  }
  return FO_TAKEN;
}

static fo_verdict on_line(fo_transfer *transfer, const char *line, size_t size) {
  fo_call *call = call_of(transfer);
  note_activity(call);
  switch (fo_head_feed(&call->head, line, size)) {
  case FO_HEAD_MORE:
    return FO_TAKEN;
  case FO_HEAD_ENDED:
    return on_head(call);
  case FO_HEAD_MALFORMED:
    return refuse(call, FO_FAILURE_NETWORK, "the response's status line is malformed");
  case FO_HEAD_TOO_LARGE:
    return refuse(call, FO_FAILURE_TOO_LARGE, "the headers pass the limit of " FO_HEAD_LIMIT_TEXT);
  case FO_HEAD_NO_MEMORY:
    break;
  }
  return refuse(call, FO_FAILURE_MEMORY, "");
}

/* The body of a redirect is dropped, and that of an error is kept for the report. Neither is worth
 * a failure of its own when it is too long. */
static fo_verdict take_unwanted(fo_call *call, const char *bytes, size_t size) {
  int64_t limit = call->rules.max_body;
  if (call->fate == FO_FATE_FOLLOW)
    limit = REDIRECT_BODY_LIMIT;
  else if (call->rules.mode != FO_CALL_BUFFER && limit > ERROR_BODY_LIMIT)
    limit = ERROR_BODY_LIMIT;
  call->cut = (int64_t)size > limit - call->received;
  if (call->cut)
    size = (size_t)(limit - call->received);
  call->received += (int64_t)size;
  if (call->fate == FO_FATE_REJECT && !fo_bytes_append(&call->body, bytes, size))
    return refuse(call, FO_FAILURE_MEMORY, "");
  return call->cut ? FO_STOP : FO_TAKEN;
}

static fo_verdict on_data(fo_transfer *transfer, const char *bytes, size_t size) {
  fo_call *call = call_of(transfer);
  note_activity(call);
  if (call->fate == FO_FATE_UNKNOWN)
    return refuse(call, FO_FAILURE_NETWORK, "the response has no complete head");
  if (call->fate != FO_FATE_KEEP)
    return take_unwanted(call, bytes, size);
  if ((int64_t)size > call->rules.max_body - call->received)
    return refuse_size(call);
  call->received += (int64_t)size;
  if (call->rules.check_digest)
    sha256_update(&call->digest, size, (const uint8_t *)bytes);

  if (call->draft) {
    int code = fo_draft_write(call->draft, bytes, size);
    if (code) {
      note_io(call, code, "cannot write");
      return FO_STOP;
    }
  } else if (!fo_bytes_append(&call->body, bytes, size)) {
    return refuse(call, FO_FAILURE_MEMORY, "");
  }
  if (call->rules.mode != FO_CALL_BUFFER)
    call->changed(call);
  return FO_TAKEN;
}

static bool is_full(fo_transfer *transfer) {
  fo_call *call = call_of(transfer);
  if (call->fate != FO_FATE_KEEP)
    return false;
  return call->draft ? fo_draft_backlog(call->draft) >= BACKLOG_LIMIT
                     : fo_bytes_size(&call->body) >= FO_CHUNK_LIMIT;
}

static void resume_if_room(fo_call *call) {
  if (!fo_transfer_paused(&call->transfer) || is_full(&call->transfer))
    return;
  note_activity(call);
  fo_transfer_resume(&call->transfer);
}

void fo_call_consume(fo_call *call, size_t size) {
  fo_bytes_consume(&call->body, size);
  if (!fo_bytes_size(&call->body) && call->body.capacity > (size_t)4 * FO_CHUNK_LIMIT)
    fo_bytes_free(&call->body);
  resume_if_room(call);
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
  int code = fo_transfer_start(call->transport, &call->transfer, &call->request, &fo_call_receiver,
                               call->rules.connect_timeout);
  if (code) {
    note_io(call, code, "");
    enter(call, FO_CALL_FAILED);
  }
}

static void follow(fo_call *call) {
  if (call->hops++ == call->rules.redirects) {
    fo_call_fail(call, FO_FAILURE_REDIRECT, "more than the limit of %" PRId64 " redirects",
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
  fo_call_fail(call, problem == fo_http_no_memory ? FO_FAILURE_MEMORY : FO_FAILURE_REDIRECT,
               "will not follow the redirect to %s: %s", shown, problem);
}

static bool digest_matches(fo_call *call) {
  uint8_t digest[SHA256_DIGEST_SIZE];
#if NETTLE_VERSION_MAJOR >= 4
  sha256_digest(&call->digest, digest);
#else
  sha256_digest(&call->digest, sizeof digest, digest);
#endif
  if (memcmp(digest, call->rules.digest, sizeof digest) == 0)
    return true;
  char hex[2 * sizeof digest + 1];
  for (size_t i = 0; i < sizeof digest; i++)
    snprintf(hex + 2 * i, 3, "%02x", digest[i]);
  fo_call_fail(call, FO_FAILURE_VERIFY, "the body's sha256 is %s, not the one expected", hex);
  return false;
}

static void conclude(fo_call *call) {
  if (call->fate == FO_FATE_KEEP && call->rules.check_digest && !digest_matches(call))
    return;
  if (call->rules.mode != FO_CALL_STREAM || call->fate != FO_FATE_KEEP)
    call->elapsed = fo_now(fo_call_engine(call)) - call->started_at;
  enter(call, FO_CALL_COMPLETE);
}

static void on_ended(fo_transfer *transfer, const fo_outcome *outcome) {
  fo_call *call = call_of(transfer);
  fo_timer_stop(fo_call_engine(call), &call->stall);
  if (call->failure) {
    enter(call, FO_CALL_FAILED);
  } else if (outcome->failure == FO_FAILURE_IO) {
    note_io(call, outcome->code, "");
    enter(call, FO_CALL_FAILED);
  } else if (outcome->failure && !call->cut) {
    fo_call_fail(call, outcome->failure, "%s", outcome->reason);
  } else if (call->fate == FO_FATE_UNKNOWN) {
    fo_call_fail(call, FO_FAILURE_NETWORK, "the connection closed before the headers ended");
  } else if (call->fate == FO_FATE_FOLLOW) {
    follow(call);
  } else if (call->fate == FO_FATE_KEEP && call->draft && !fo_draft_idle(call->draft)) {
    call->state = FO_CALL_FLUSHING;
  } else {
    conclude(call);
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
  if (code) {
    note_io(call, code, "cannot write");
    enter(call, FO_CALL_FAILED);
  } else if (call->state == FO_CALL_EXCHANGING) {
    resume_if_room(call);
  } else if (!fo_draft_idle(call->draft)) {
    return;
  } else if (call->state == FO_CALL_CREATING) {
    send_request(call, fo_now(fo_call_engine(call)));
  } else if (call->state == FO_CALL_FLUSHING) {
    conclude(call);
  } else if (call->state == FO_CALL_COMMITTING) {
    enter(call, FO_CALL_COMMITTED);
  }
}

void fo_call_start(fo_call *call) {
  fo_engine *engine = fo_call_engine(call);
  call->counted = true;
  engine->transfers++;
  call->started_at = fo_now(engine);
  fo_timer_start(engine, &call->deadline, fo_after(call->started_at, call->rules.timeout),
                 on_deadline);
  if (call->rules.check_digest)
    sha256_init(&call->digest);
  if (call->rules.mode != FO_CALL_DOWNLOAD) {
    send_request(call, call->started_at);
    return;
  }
  /* The file comes first, so that nothing is sent for a path that cannot be written. */
  call->state = FO_CALL_CREATING;
  call->draft = fo_draft_new(call->transport->connections.loop, fo_bytes_first(&call->path),
                             on_draft_step, call);
  if (!call->draft)
    fo_call_fail(call, FO_FAILURE_MEMORY, "%s", fo_http_no_memory);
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

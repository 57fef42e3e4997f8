/* The scripted transport of fanout.testing: it hands a call a prepared reply through the same
 * receiver that libcurl's transfers use. */
#include "http/call.h"

#include "http/text.h"

static fo_intake feed(fo_call *call) {
  const fo_script *script = &call->script;
  call->expected = (int64_t)fo_bytes_size(&script->body);
  const char *line = fo_bytes_first(&script->head);
  const char *end = line + fo_bytes_size(&script->head);
  for (const char *ending; (ending = memchr(line, '\n', (size_t)(end - line))); line = ending + 1) {
    if (fo_call_receiver.line(&call->transfer, line, (size_t)(ending + 1 - line)) == FO_STOP)
      return FO_STOP;
  }
  if (!call->expected)
    return FO_TAKEN;
  return fo_call_receiver.data(&call->transfer, fo_bytes_first(&script->body),
                               fo_bytes_size(&script->body));
}

static void play(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_call *call = FO_CONTAINER(timer, fo_call, script.timer);
  fo_transfer_end outcome = {call->script.failure, "a scripted failure", 0, false};
  call->script.played = true;
  if (!outcome.failure && feed(call) == FO_STOP)
    outcome.failure = FO_HTTP_FAILURE_NETWORK;
  fo_call_receiver.ended(&call->transfer, &outcome);
  call->changed(call);
}

void fo_call_script(fo_call *call, fo_time delay, fo_http_failure failure, const char *head,
                    size_t head_size, const char *body, size_t body_size) {
  fo_script *script = &call->script;
  fo_bytes_clear(&script->head);
  fo_bytes_clear(&script->body);
  if (!fo_bytes_append(&script->head, head, head_size) ||
      !fo_bytes_append(&script->body, body, body_size)) {
    fo_call_fail(call, FO_HTTP_FAILURE_MEMORY, "%s", fo_http_no_memory);
    return;
  }
  script->failure = failure;
  fo_engine *engine = fo_call_engine(call);
  fo_call_connect(call, fo_now(engine));
  if (failure != FO_HTTP_FAILURE_DNS && failure != FO_HTTP_FAILURE_CONNECT &&
      failure != FO_HTTP_FAILURE_TLS) {
    call->transfer.sent = true;
    fo_call_receiver.connected(&call->transfer);
  }
  fo_timer_start(engine, &script->timer, fo_after(fo_now(engine), delay), play);
}

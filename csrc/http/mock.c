#include "http/mock.h"

#include <assert.h>

enum { PIECE = 64 << 10 };

static fo_mock *mock_of(const fo_transfer *transfer) {
  return FO_CONTAINER(transfer->transport, fo_mock, transport);
}

static void release(fo_mock *mock, fo_mock_outcome outcome) {
  fo_timer_stop(mock->engine, &mock->timer);
  fo_bytes_free(&mock->upload);
  fo_bytes_free(&mock->steps);
  mock->outcome = outcome;
  mock->transfer->state = NULL;
  mock->transfer->yields = false;
  mock->transfer = NULL;
}

static void end(fo_mock *mock, fo_mock_outcome outcome, fo_http_failure failure) {
  fo_transfer *transfer = mock->transfer;
  release(mock, outcome);
  bool transient = failure == FO_HTTP_FAILURE_DNS || failure == FO_HTTP_FAILURE_CONNECT ||
                   failure == FO_HTTP_FAILURE_NETWORK || failure == FO_HTTP_FAILURE_TIMEOUT;
  transfer->receiver->ended(transfer,
                            &(fo_transfer_end){failure, "a scripted failure", 0, transient});
}

static void on_no_memory(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  end(FO_CONTAINER(timer, fo_mock, timer), FO_MOCK_FAILED, FO_HTTP_FAILURE_MEMORY);
}

static void read_upload(fo_transfer *transfer) {
  fo_mock *mock = mock_of(transfer);
  while (mock->sources_read < fo_request_source_count(transfer->request)) {
    char *room = fo_bytes_reserve(&mock->upload, PIECE);
    if (!room) {
      fo_timer_start(mock->engine, &mock->timer, fo_now(mock->engine), on_no_memory);
      return;
    }
    size_t size =
        fo_source_read(fo_request_source(transfer->request, mock->sources_read), room, PIECE);
    if (size == FO_SOURCE_PENDING)
      return;
    mock->upload.end += size;
    mock->sources_read += !size;
  }
  transfer->yields = !fo_bytes_size(&mock->steps);
}

static int start(fo_transfer *transfer) {
  fo_mock *mock = mock_of(transfer);
  assert(!mock->transfer);
  *mock = (fo_mock){.transport = mock->transport, .engine = mock->engine, .transfer = transfer};
  transfer->state = mock;
  transfer->receiver->connected(transfer);
  read_upload(transfer);
  return 0;
}

static void stop(fo_transfer *transfer, bool timed_out) {
  (void)timed_out;
  release(mock_of(transfer), FO_MOCK_CANCELLED);
}

static int64_t uploaded(const fo_transfer *transfer) {
  return (int64_t)fo_bytes_size(&mock_of(transfer)->upload);
}

static void inspect(const fo_transfer *transfer, fo_connection_info *info) {
  const fo_url *url = &transfer->request->url;
  const char *address = fo_tls_option(&transfer->request->route, FO_ROUTE_CONNECT_TO);
  if (address)
    snprintf(info->peer, sizeof info->peer, "%s", address);
  else
    snprintf(info->peer, sizeof info->peer, "%.*s:%d", (int)url->host_length, fo_url_host(url),
             url->port);
}

void fo_mock_init(fo_mock *mock, fo_engine *engine) {
  static const fo_transport_kind kind = {.start = start,
                                         .stop = stop,
                                         .resume = read_upload,
                                         .uploaded = uploaded,
                                         .inspect = inspect};
  *mock = (fo_mock){.transport = {&kind}, .engine = engine};
}

bool fo_mock_add_step(fo_mock *mock, fo_mock_step step, const char *bytes) {
  return fo_bytes_reserve(&mock->steps, sizeof step + step.size) &&
         fo_bytes_append(&mock->steps, (const char *)&step, sizeof step) &&
         fo_bytes_append(&mock->steps, bytes, step.size);
}

static fo_mock_step next_step(const fo_mock *mock) {
  fo_mock_step step;
  memcpy(&step, fo_bytes_first(&mock->steps), sizeof step);
  return step;
}

static fo_intake deliver(fo_mock *mock, const char *bytes, size_t size) {
  fo_transfer *transfer = mock->transfer;
  if (mock->head_played)
    return size ? transfer->receiver->data(transfer, bytes, size) : FO_TAKEN;
  mock->head_played = true;
  const char *last = bytes + size;
  for (const char *ending; (ending = memchr(bytes, '\n', (size_t)(last - bytes)));
       bytes = ending + 1) {
    if (transfer->receiver->line(transfer, bytes, (size_t)(ending + 1 - bytes)) == FO_STOP)
      return FO_STOP;
  }
  return FO_TAKEN;
}

static void on_step(fo_engine *engine, fo_timer *timer) {
  fo_mock *mock = FO_CONTAINER(timer, fo_mock, timer);
  do {
    fo_mock_step step = next_step(mock);
    if (step.failure) {
      end(mock, FO_MOCK_FAILED, step.failure);
      return;
    }
    fo_intake intake = deliver(mock, fo_bytes_first(&mock->steps) + sizeof step, step.size);
    fo_bytes_consume(&mock->steps, sizeof step + step.size);
    if (intake == FO_STOP || !fo_bytes_size(&mock->steps)) {
      end(mock, FO_MOCK_ANSWERED,
          intake == FO_STOP ? FO_HTTP_FAILURE_NETWORK : FO_HTTP_FAILURE_NONE);
      return;
    }
  } while (next_step(mock).delay < 0);
  fo_timer_start(engine, timer, fo_after(fo_now(engine), next_step(mock).delay), on_step);
}

static void on_connect_timeout(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  end(FO_CONTAINER(timer, fo_mock, timer), FO_MOCK_CANCELLED, FO_HTTP_FAILURE_TIMEOUT);
}

void fo_mock_play(fo_mock *mock) {
  fo_transfer *transfer = mock->transfer;
  fo_mock_step first = next_step(mock);
  transfer->yields = false;
  transfer->sent = first.failure != FO_HTTP_FAILURE_DNS &&
                   first.failure != FO_HTTP_FAILURE_CONNECT && first.failure != FO_HTTP_FAILURE_TLS;
  bool hangs = !transfer->sent && first.delay >= transfer->connect_timeout;
  fo_time due = fo_after(fo_now(mock->engine), hangs ? transfer->connect_timeout : first.delay);
  fo_timer_start(mock->engine, &mock->timer, due, hangs ? on_connect_timeout : on_step);
}

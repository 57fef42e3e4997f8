#include "http/curl/transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "http/curl/refusal.h"
#include "http/curl/socket.h"

enum {
  MOST_SPARES = 2048,
  SPARES_SEARCHED = 8,
  STREAMS_PER_CONNECTION = 100,
  /* libcurl's own limit */ LONGEST_CONNECT_MILLISECONDS = 1 << 30
};

#define NAME_LIFETIME (60 * FO_SECOND) /* in libcurl's cache */
#define PROBE_AFTER (5 * FO_MILLISECOND)

static fo_curl *transport_of(const fo_lane *lane) {
  return FO_CONTAINER(lane->shard->connections, fo_curl, connections);
}

/* A lane may let one transfer, the scout, go ahead while it holds the others back. Otherwise
 * libcurl would look the host up for each, or give each a connection although they could share one.
 * Its own PIPEWAIT is no help before 8.x, where it forgets most of those that wait. */
static void dismiss_scout(fo_curl_transfer *transfer) {
  fo_lane *lane = transfer->lane;
  if (lane->scout == transfer)
    lane->scout = NULL;
  if (!fo_list_empty(&lane->held))
    fo_lane_unsettle(lane);
}

static curl_socket_t open_socket(void *data, curlsocktype purpose, struct curl_sockaddr *address) {
  (void)purpose;
  fo_curl_transfer *transfer = ((fo_easy *)data)->transfer;
  if (!transfer)
    return CURL_SOCKET_BAD;
  fo_lane *lane = transfer->lane;
  if (lane->scout == transfer)
    lane->resolved_until = uv_hrtime() + NAME_LIFETIME;
  if (lane->protocol == FO_PROTOCOL_SERIAL)
    dismiss_scout(transfer);
  transfer->opened_socket = true;
  int descriptor = fo_socket_open(lane, address, transfer);
  if (descriptor == UV_EMFILE || descriptor == UV_ENFILE || descriptor == UV_ENOMEM)
    transfer->socket_error = descriptor;
  return descriptor < 0 ? CURL_SOCKET_BAD : descriptor;
}

static void confirm_sockets(fo_curl_transfer *transfer) {
  if (transfer->opened_socket)
    fo_sockets_confirm(transfer->lane, transfer);
  transfer->opened_socket = false;
}

/* libcurl sends a request again when a reused connection dies without an answer. */
static int before_request(void *data, char *remote, char *local, int remote_port, int local_port) {
  (void)remote;
  (void)local;
  (void)remote_port;
  fo_curl_transfer *transfer = ((fo_easy *)data)->transfer;
  if (!transfer)
    return CURL_PREREQFUNC_ABORT;
  transfer->attempts++;
  confirm_sockets(transfer);
  if (transfer->owner->sent && !transfer->request->idempotent) {
    transfer->repeat_refused = true;
    return CURL_PREREQFUNC_ABORT;
  }
  bool doomed = fo_sockets_hung_up(transfer->lane->shard, local_port);
  if (doomed || transfer->attempts > 1) {
    /* libcurl gives up after five dead connections, and a restarted server leaves more. */
    transfer->spoiled = true;
    curl_easy_setopt(transfer->easy->handle, CURLOPT_FRESH_CONNECT, 1L);
  }
  transfer->owner->sent |= !doomed;
  transfer->stream = 0;
  transfer->local_port = local_port;
  dismiss_scout(transfer);
  transfer->owner->receiver->connected(transfer->owner);
  return CURL_PREREQFUNC_OK;
}

/* Another transfer on the same connection, or NULL. */
static fo_curl_transfer *find_sibling(const fo_curl_transfer *transfer) {
  if (transfer->lane->protocol == FO_PROTOCOL_SERIAL)
    return NULL;
  FO_EACH(link, &transfer->lane->running) {
    fo_curl_transfer *other = FO_CONTAINER(link, fo_curl_transfer, link);
    if (other != transfer && other->attempts && other->local_port == transfer->local_port &&
        other->flow == FO_FLOW_RUNNING)
      return other;
  }
  return NULL;
}

/* Where a reset would stay in libcurl's buffer, the connection is closed if this was its last
 * stream, and otherwise a sibling is made to write. Nor is a connection kept that may still be full
 * of an unwanted body. */
static void prepare_abort(fo_curl_transfer *transfer) {
  bool buffers = transport_of(transfer->lane)->buffers_resets;
  if (!transfer->attempts || !(buffers || transfer->receiving))
    return;
  curl_easy_setopt(transfer->easy->handle, CURLOPT_FORBID_REUSE, 1L);
  fo_curl_transfer *sibling = buffers ? find_sibling(transfer) : NULL;
  if (sibling) {
    sibling->flush_due = true;
    fo_lane_unsettle(transfer->lane);
  }
}

static size_t obey(fo_curl_transfer *transfer, fo_intake intake, size_t size) {
  if (intake == FO_TAKEN)
    return size;
  transfer->flow = FO_FLOW_REFUSED;
  prepare_abort(transfer);
  return CURL_WRITEFUNC_ERROR;
}

static size_t on_line(char *line, size_t unit, size_t size, void *data) {
  (void)unit;
  fo_curl_transfer *transfer = ((fo_easy *)data)->transfer;
  if (!transfer)
    return size;
  if (transfer->flow == FO_FLOW_REFUSED)
    return CURL_WRITEFUNC_ERROR;
  return obey(transfer, transfer->owner->receiver->line(transfer->owner, line, size), size);
}

static size_t on_data(char *bytes, size_t unit, size_t size, void *data) {
  (void)unit;
  fo_curl_transfer *transfer = ((fo_easy *)data)->transfer;
  if (!transfer)
    return CURL_WRITEFUNC_PAUSE; /* see `abandon` */
  if (transfer->flow == FO_FLOW_REFUSED)
    return CURL_WRITEFUNC_ERROR;
  transfer->receiving = true;
  /* What libcurl kept during a pause is taken whole, or it would copy the rest for each piece. */
  if (transfer->request->paced && transfer->flow != FO_FLOW_RESUMING &&
      transfer->owner->receiver->full(transfer->owner)) {
    transfer->flow = FO_FLOW_PAUSED;
    transfer->lane->shard->paused += !transfer->was_paused;
    transfer->was_paused = true;
    return CURL_WRITEFUNC_PAUSE;
  }
  return obey(transfer, transfer->owner->receiver->data(transfer->owner, bytes, size), size);
}

static void set_callbacks(fo_curl *transport, fo_easy *easy) {
  CURL *handle = easy->handle;
  curl_easy_setopt(handle, CURLOPT_SHARE, transport->sessions);
  curl_easy_setopt(handle, CURLOPT_OPENSOCKETFUNCTION, open_socket);
  curl_easy_setopt(handle, CURLOPT_OPENSOCKETDATA, easy);
  curl_easy_setopt(handle, CURLOPT_CLOSESOCKETFUNCTION, fo_socket_close);
  curl_easy_setopt(handle, CURLOPT_CLOSESOCKETDATA, &transport->connections);
  curl_easy_setopt(handle, CURLOPT_PREREQFUNCTION, before_request);
  curl_easy_setopt(handle, CURLOPT_PREREQDATA, easy);
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_line);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, easy);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_data);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, easy);
  curl_easy_setopt(handle, CURLOPT_DEBUGFUNCTION, fo_refusal_read_log);
  curl_easy_setopt(handle, CURLOPT_DEBUGDATA, easy);
}

static fo_easy *take_easy(fo_curl *transport, const fo_request *request) {
  fo_link *link = transport->spares.next;
  for (int i = 0; i < SPARES_SEARCHED && link != &transport->spares; i++, link = link->next) {
    fo_easy *easy = FO_CONTAINER(link, fo_easy, link);
    if (fo_easy_suits(easy, request)) {
      fo_list_remove(link);
      transport->spare_count--;
      return easy;
    }
  }
  fo_easy *easy = fo_easy_new(request);
  if (easy)
    set_callbacks(transport, easy);
  return easy;
}

static void keep_easy(fo_curl *transport, fo_easy *easy) {
  fo_list_prepend(&transport->spares, &easy->link);
  /* A spare is of use only with a connection to run on. */
  int wanted = transport->connections.transfers + transport->connections.socket_count + 256;
  if (++transport->spare_count <= (wanted < MOST_SPARES ? wanted : MOST_SPARES))
    return;
  fo_link *oldest = transport->spares.previous;
  fo_list_remove(oldest);
  transport->spare_count--;
  fo_easy_free(FO_CONTAINER(oldest, fo_easy, link));
}

static void detach(fo_curl_transfer *transfer) {
  fo_lane *lane = transfer->lane;
  fo_easy *easy = transfer->easy;
  fo_curl *transport = transport_of(lane);
  easy->transfer = NULL;
  curl_multi_remove_handle(lane->shard->multi, easy->handle);
  confirm_sockets(transfer);
  fo_list_remove(&transfer->link);
  dismiss_scout(transfer);
  lane->running_count -= transfer->running;
  lane->shard->paused -= transfer->was_paused;
  /* A handle carries a pause, and its count of repeats, into its next transfer. */
  if (transfer->was_paused || transfer->spoiled)
    fo_easy_free(easy);
  else
    keep_easy(transport, easy);
  transfer->lane = NULL;
  transfer->easy = NULL;
  transfer->flow = FO_FLOW_RUNNING;
  fo_lane_leave(lane);
}

static void discard(fo_curl_transfer *heir) {
  detach(heir);
  free(heir);
}

static void bury(fo_immediate *immediate) {
  fo_curl *transport = FO_CONTAINER(immediate, fo_curl, burial);
  for (fo_link *link; (link = fo_list_shift(&transport->abandoned));) {
    fo_curl_transfer *transfer = FO_CONTAINER(link, fo_curl_transfer, link);
    fo_sockets_drain(transfer->lane->shard, transfer->local_port);
    discard(transfer);
  }
}

/* Newer nghttp2 takes many frames for a stream that was reset as an attack, and closes the
 * connection with all its streams. So a body in full flow is paused, which closes its window, and
 * the reset waits for a immediate that reads what is on its way. */
static bool abandon(fo_curl_transfer *transfer) {
  fo_curl *transport = transport_of(transfer->lane);
  if (transport->buffers_resets ||
      !fo_sockets_backlogged(transfer->lane->shard, transfer->local_port) ||
      !find_sibling(transfer))
    return false;
  dismiss_scout(transfer);
  fo_list_remove(&transfer->link);
  transfer->easy->transfer = NULL;
  transfer->spoiled = true;
  fo_list_append(&transport->abandoned, &transfer->link);
  fo_immediate_schedule(transport->connections.engine, &transport->burial);
  return true;
}

static void stop(fo_transfer *owner, bool timed_out) {
  (void)timed_out;
  fo_curl_transfer *transfer = owner->state;
  owner->state = NULL;
  prepare_abort(transfer);
  if (transfer->lane->protocol == FO_PROTOCOL_SERIAL || !transfer->attempts ||
      transfer->request->body || !abandon(transfer))
    discard(transfer);
}

/* libcurl reports a lack of descriptors as a failure of whatever needed one. */
static int descriptor_shortage(void) {
  int first = eventfd(0, EFD_CLOEXEC);
  int second = first < 0 ? -1 : eventfd(0, EFD_CLOEXEC);
  int code = second < 0 ? -errno : 0;
  if (first >= 0)
    close(first);
  if (second >= 0)
    close(second);
  return code;
}

static void end(fo_curl_transfer *transfer, const fo_transfer_end *outcome) {
  fo_transfer *owner = transfer->owner;
  owner->state = NULL;
  discard(transfer);
  owner->receiver->ended(owner, outcome);
}

static void fail(fo_curl_transfer *transfer, CURLcode result) {
  char reason[CURL_ERROR_SIZE];
  snprintf(reason, sizeof reason, "%s", fo_easy_reason(transfer->easy, result));
  fo_transfer_end outcome = {fo_easy_failure(result, transfer->attempts > 0), reason, 0, false};
  if (transfer->repeat_refused)
    outcome.reason = "the connection closed without an answer";
  else if (transfer->socket_error)
    outcome.code = transfer->socket_error;
  else if (!transfer->attempts && outcome.failure != FO_HTTP_FAILURE_INVALID)
    outcome.code = descriptor_shortage();
  if (outcome.code)
    outcome.failure = FO_HTTP_FAILURE_IO;
  outcome.transient =
      outcome.failure <= FO_HTTP_FAILURE_TIMEOUT && outcome.failure != FO_HTTP_FAILURE_TLS;

  fo_lane *lane = transfer->lane;
  bool unreachable = outcome.failure <= FO_HTTP_FAILURE_TLS && !lane->connected;
  if (lane->scout == transfer && unreachable) {
    while (!fo_list_empty(&lane->held))
      end(FO_CONTAINER(lane->held.next, fo_curl_transfer, link), &outcome);
  }
  end(transfer, &outcome);
}

static void on_done(CURL *handle, CURLcode result) {
  char *data = NULL;
  curl_easy_getinfo(handle, CURLINFO_PRIVATE, &data);
  fo_curl_transfer *transfer = ((fo_easy *)(void *)data)->transfer;
  if (!transfer)
    return;
  if (result == CURLE_OK)
    end(transfer, &(fo_transfer_end){FO_HTTP_FAILURE_NONE, NULL, 0, false});
  else
    fail(transfer, result);
}

static bool needs_scout(const fo_lane *lane, uint64_t now) {
  if (lane->protocol != FO_PROTOCOL_SERIAL)
    return lane->running_count >= STREAMS_PER_CONNECTION * lane->connected;
  return lane->running_count >= lane->connected && now >= lane->resolved_until;
}

static bool may_launch(const fo_lane *lane, uint64_t now) {
  return !lane->scout || !needs_scout(lane, now);
}

static bool launch(fo_curl_transfer *transfer, uint64_t now) {
  fo_lane *lane = transfer->lane;
  if (needs_scout(lane, now))
    lane->scout = transfer;
  fo_list_remove(&transfer->link);
  fo_list_append(&lane->running, &transfer->link);
  transfer->running = true;
  lane->running_count++;
  return curl_multi_add_handle(lane->shard->multi, transfer->easy->handle) == CURLM_OK;
}

static void launch_held(fo_lane *lane) {
  uint64_t now = uv_hrtime();
  while (!fo_list_empty(&lane->held) && may_launch(lane, now)) {
    fo_curl_transfer *transfer = FO_CONTAINER(lane->held.next, fo_curl_transfer, link);
    if (!launch(transfer, now)) {
      fail(transfer, CURLE_OUT_OF_MEMORY);
      return;
    }
  }
}

static CURLcode resume(fo_curl_transfer *transfer) {
  transfer->flow = FO_FLOW_RESUMING;
  CURLcode result = curl_easy_pause(transfer->easy->handle, CURLPAUSE_CONT);
  if (transfer->flow == FO_FLOW_RESUMING)
    transfer->flow = FO_FLOW_RUNNING;
  return result;
}

static void settle(fo_lane *lane) {
  FO_EACH(link, &lane->running) {
    fo_curl_transfer *transfer = FO_CONTAINER(link, fo_curl_transfer, link);
    CURLcode result = CURLE_OK;
    if (transfer->flow == FO_FLOW_RESUME_DUE) {
      result = resume(transfer);
    } else if (transfer->flush_due && transfer->flow == FO_FLOW_RUNNING) {
      curl_easy_pause(transfer->easy->handle, CURLPAUSE_RECV);
      resume(transfer);
    }
    transfer->flush_due = false;
    if (result != CURLE_OK || transfer->flow == FO_FLOW_REFUSED) {
      /* This may free the lane; if it does not, the rest is seen to in another pass. */
      fo_lane_unsettle(lane);
      prepare_abort(transfer);
      fail(transfer, result ? result : CURLE_WRITE_ERROR);
      return;
    }
  }
  launch_held(lane);
}

/* The call's own timer ends a slow connect. libcurl gets a little longer, and uses the figure only
 * to share the time among a host's addresses. */
static long connect_milliseconds(fo_time timeout) {
  fo_time milliseconds = timeout / FO_MILLISECOND + 1000;
  return milliseconds < LONGEST_CONNECT_MILLISECONDS ? (long)milliseconds
                                                     : LONGEST_CONNECT_MILLISECONDS;
}

static int begin(fo_curl *transport, fo_curl_transfer *transfer, const fo_request *request,
                 fo_time connect_timeout) {
  fo_easy *easy = take_easy(transport, request);
  if (!easy)
    return UV_ENOMEM;
  fo_destination destination = fo_destination_of(request, transport->seed, transport->version);
  fo_lane *lane = NULL;
  if (fo_easy_load(easy, request, connect_milliseconds(connect_timeout)))
    lane = fo_lane_enter(&transport->connections, &destination);
  if (!lane) {
    int code = descriptor_shortage();
    fo_easy_free(easy);
    return code ? code : UV_ENOMEM;
  }
  easy->transfer = transfer;
  transfer->easy = easy;
  transfer->lane = lane;
  fo_list_append(&lane->held, &transfer->link);

  bool may_multiplex = lane->protocol != FO_PROTOCOL_SERIAL;
  curl_easy_setopt(easy->handle, CURLOPT_PIPEWAIT,
                   (long)(lane->protocol == FO_PROTOCOL_MULTIPLEXED && !transport->buffers_resets));
  curl_easy_setopt(easy->handle, CURLOPT_FORBID_REUSE, (long)destination.single_use);
  lane->logs |= !request->idempotent;
  curl_easy_setopt(easy->handle, CURLOPT_VERBOSE,
                   (long)(lane->logs && (may_multiplex || destination.exclusive)));

  uint64_t now = uv_hrtime();
  /* A poll of the loop finds closed connections as well as a probe does. */
  uint64_t polled_at = uv_now(transport->connections.loop) * FO_MILLISECOND;
  if (!request->idempotent || (now - lane->used_at > PROBE_AFTER && now - polled_at > PROBE_AFTER))
    fo_sockets_probe(lane);
  lane->used_at = now;
  if (!may_launch(lane, now) || launch(transfer, now))
    return 0;
  detach(transfer);
  return UV_ENOMEM;
}

static int start(fo_transfer *owner) {
  fo_curl_transfer *transfer = malloc(sizeof *transfer);
  if (!transfer)
    return UV_ENOMEM;
  *transfer = (fo_curl_transfer){.request = owner->request, .owner = owner};
  int code = begin(FO_CONTAINER(owner->transport, fo_curl, base), transfer, owner->request,
                   owner->connect_timeout);
  if (code)
    free(transfer);
  else
    owner->state = transfer;
  return code;
}

static void resume_soon(fo_transfer *owner) {
  fo_curl_transfer *transfer = owner->state;
  if (transfer->flow != FO_FLOW_PAUSED || owner->receiver->full(owner))
    return;
  transfer->flow = FO_FLOW_RESUME_DUE;
  fo_lane_unsettle(transfer->lane);
}

static void inspect(const fo_transfer *owner, fo_connection_info *info) {
  (void)info;
  const fo_curl_transfer *transfer = owner->state;
  long version = 0;
  curl_easy_getinfo(transfer->easy->handle, CURLINFO_HTTP_VERSION, &version);
  if (transfer->lane->shard->family.may_multiplex)
    transfer->lane->protocol =
        version >= CURL_HTTP_VERSION_2_0 ? FO_PROTOCOL_MULTIPLEXED : FO_PROTOCOL_SERIAL;
}

static int64_t uploaded(const fo_transfer *owner) {
  const fo_curl_transfer *transfer = owner->state;
  curl_off_t size = 0;
  curl_easy_getinfo(transfer->easy->handle, CURLINFO_SIZE_UPLOAD_T, &size);
  return size;
}

/* libcurl is never shut down: abandoned look-ups, and the host program, may still be using it. */
fo_transport *fo_curl_open(fo_engine *engine, uv_loop_t *loop) {
  static const fo_transport_kind kind = {start, stop, resume_soon, uploaded, inspect, true};
  static const fo_connections_hooks hooks = {.done = on_done, .settle = settle};
  if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
    return NULL;
  fo_curl *transport = calloc(1, sizeof *transport);
  if (!transport || !(transport->sessions = curl_share_init())) {
    free(transport);
    return NULL;
  }
  transport->base.kind = &kind;
  curl_share_setopt(transport->sessions, CURLSHOPT_SHARE, CURL_LOCK_DATA_SSL_SESSION);
  transport->seed = uv_hrtime() * UINT64_C(0x9e3779b97f4a7c15) ^ (uintptr_t)transport;
  transport->version = curl_version_info(CURLVERSION_NOW)->version_num;
  transport->buffers_resets = transport->version < 0x080f00;
  transport->spare_count = 0;
  fo_list_init(&transport->spares);
  fo_list_init(&transport->abandoned);
  fo_list_init(&transport->burial.link);
  transport->burial.run = bury;
  fo_connections_init(&transport->connections, engine, loop, &hooks);
  return &transport->base;
}

void fo_curl_forked(fo_transport *base) {
  fo_sockets_disinherit(&FO_CONTAINER(base, fo_curl, base)->connections);
}

void fo_curl_close(fo_transport *base) {
  fo_curl *transport = FO_CONTAINER(base, fo_curl, base);
  fo_list_remove(&transport->burial.link);
  for (fo_link *link; (link = fo_list_shift(&transport->abandoned));)
    discard(FO_CONTAINER(link, fo_curl_transfer, link));
  fo_connections_close(&transport->connections);
  for (fo_link *link; (link = fo_list_shift(&transport->spares));)
    fo_easy_free(FO_CONTAINER(link, fo_easy, link));
  curl_share_cleanup(transport->sessions);
  free(transport);
}

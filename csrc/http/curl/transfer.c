/* A request's way through the pool and through libcurl. A transfer's state is freed when it ends or
 * is stopped, or a little later if it is one of many that stop at once, or has to drain. */
#include <assert.h>
#include <stdlib.h>

#include "http/curl/cookies.h"
#include "http/curl/curl.h"
#include "http/curl/failure.h"
#include "http/curl/pool.h"
#include "http/text.h"

enum {
  SHARED_RESENDS = 3 /* a server that retires a connection turns many streams away at once */
};

#define DRAIN_INTERVAL (10 * FO_MILLISECOND)
#define LONG_SILENCE (2 * FO_SECOND)

typedef struct curl_transport {
  fo_transport base;
  fo_connections pool;
  fo_link stopped;
} curl_transport;

typedef enum transfer_state {
  WAITING,  /* for a connection */
  STARTING, /* libcurl has it, and has sent none of it */
  SENT,     /* nothing of the response has come */
  RECEIVING,
  PAUSED,    /* the receiver is full */
  RESUMING,  /* libcurl is handing over what it kept during the pause */
  REFUSED,   /* the receiver said FO_STOP */
  UNSHARING, /* it is to be sent again, on a connection of its own */
  STOPPED    /* it has no owner, and libcurl has yet to let go of it */
} transfer_state;

typedef struct transfer {
  transfer_state state;
  fo_transfer *owner;
  fo_connections *pool;
  fo_claim claim;
  fo_action action;
  fo_time started_at; /* the system's time, as is the next */
  int resends;

  /* Once it has been stopped. */
  fo_link link;
  fo_release release;
  fo_timer drain;

  /* On the present connection. */
  struct attempt {
    fo_easy *easy;
    fo_time began_at;
    unsigned reads; /* the connection's, when the request left */
    curl_off_t drained;
    int socket_error;
    bool reused;
    bool turned_away; /* libcurl wanted another connection for it */
    bool sets_cookies;
  } attempt;
} transfer;

static transfer *transfer_of(void *easy) {
  return easy ? ((fo_easy *)easy)->user : NULL;
}

static fo_engine *engine_of(const transfer *self) {
  return self->pool->multi.pacer->engine;
}

static void schedule(transfer *self) {
  fo_pacer_add(self->pool->multi.pacer, FO_QUEUE_TRAFFIC, &self->action);
}

static CURL *handle_of(const transfer *self) {
  return self->attempt.easy->handle;
}

static curl_off_t measure(const transfer *self, CURLINFO what) {
  curl_off_t value = 0;
  curl_easy_getinfo(handle_of(self), what, &value);
  return value;
}

/* libcurl's callbacks. */

static curl_socket_t open_socket(void *easy, curlsocktype purpose, struct curl_sockaddr *address) {
  (void)purpose;
  transfer *self = transfer_of(easy);
  if (self->claim.connection->state != FO_CONNECTION_OPENING) {
    self->attempt.turned_away = true;
    return CURL_SOCKET_BAD;
  }
  int descriptor = fo_socket_open(&self->pool->multi, address);
  if (descriptor >= 0)
    return descriptor;
  self->attempt.socket_error = descriptor;
  return CURL_SOCKET_BAD;
}

static bool accept_connection(transfer *self, const char *address, int port) {
  fo_connection *connection = self->claim.connection;
  fo_handshake *handshake = &connection->handshake;
  if (!fo_handshake_verified(handshake, handle_of(self))) {
    handshake->refused = true;
    return false;
  }
  const char *path = fo_tls_option(&handshake->endpoint->route, FO_ROUTE_UNIX_SOCKET);
  fo_endpoint_reach(handshake->endpoint, address);
  if (path)
    snprintf(connection->peer, sizeof connection->peer, "unix:%s", path);
  else
    snprintf(connection->peer, sizeof connection->peer, "%s:%d", handshake->endpoint->reached,
             port);
  fo_claim_connected(&self->claim, fo_handshake_http2(handshake, handle_of(self)));
  return true;
}

static int before_request(void *easy, char *address, char *local, int port, int local_port) {
  (void)local;
  (void)local_port;
  transfer *self = transfer_of(easy);
  fo_connection *connection = self->claim.connection;
  /* Whether a request is sent again is not for libcurl to decide. */
  if (self->state != STARTING) {
    self->attempt.turned_away = true;
    return CURL_PREREQFUNC_ABORT;
  }
  if (connection->state == FO_CONNECTION_OPENING && !accept_connection(self, address, port))
    return CURL_PREREQFUNC_ABORT;
  self->state = SENT;
  self->attempt.reads = connection->sockets.reads;
  self->owner->sent = true;
  self->owner->receiver->connected(self->owner);
  return CURL_PREREQFUNC_OK;
}

/* A request that leaves just before the server's timeout meets its close on the way. */
static void read_keep_alive(fo_connection *connection, const char *line, size_t size) {
  static const char word[] = "timeout=";
  for (size_t at = 0; at < size; at++) {
    if (!fo_starts_with(line + at, size - at, word))
      continue;
    fo_time seconds = 0;
    for (at += sizeof word - 1; at < size && fo_is_digit(line[at]) && seconds < 1000; at++)
      seconds = 10 * seconds + (line[at] - '0');
    fo_time safe = seconds > 1 ? (seconds - 1) * FO_SECOND : seconds * FO_SECOND / 2;
    if (safe < connection->keep_alive)
      connection->keep_alive = safe;
  }
}

/* Whether the head that has come leaves this libcurl no way to tell a cut body from a whole one,
 * should other streams be on the connection. */
static bool could_be_cut_unseen(const transfer *self) {
  if (!self->pool->quirks->hides_resets || !self->claim.shares || !self->claim.connection->http2)
    return false;
  long status = 0;
  curl_easy_getinfo(handle_of(self), CURLINFO_RESPONSE_CODE, &status);
  struct curl_header *length = NULL;
  return status >= 200 && status != 204 && status != 304 &&
         !fo_request_is(self->owner->request, "HEAD") &&
         curl_easy_header(handle_of(self), "content-length", 0, CURLH_HEADER, -1, &length) !=
             CURLHE_OK;
}

static bool end_head(transfer *self) {
  if (could_be_cut_unseen(self)) {
    fo_claim_forbid_sharing(&self->claim);
    if (self->claim.connection->load > 1) {
      self->state = UNSHARING;
      return false;
    }
  }
  fo_cookie_jar *jar = self->owner->request->cookies;
  return !jar || !self->attempt.sets_cookies ||
         fo_cookies_collect(jar, handle_of(self), &self->attempt.easy->cookies);
}

static size_t obey(transfer *self, fo_intake intake, size_t size) {
  if (intake == FO_TAKEN)
    return size;
  self->state = REFUSED;
  return CURL_WRITEFUNC_ERROR;
}

static size_t on_line(char *line, size_t unit, size_t size, void *easy) {
  (void)unit;
  transfer *self = transfer_of(easy);
  if (!self || self->state == STOPPED)
    return size;
  if (self->state == REFUSED || self->state == UNSHARING)
    return CURL_WRITEFUNC_ERROR;
  if (self->state == SENT)
    self->state = RECEIVING;
  if (fo_starts_with(line, size, "keep-alive:"))
    read_keep_alive(self->claim.connection, line, size);
  else if (fo_starts_with(line, size, "set-cookie:"))
    self->attempt.sets_cookies = true;
  else if ((*line == '\r' || *line == '\n') && !end_head(self))
    return CURL_WRITEFUNC_ERROR;
  return obey(self, self->owner->receiver->line(self->owner, line, size), size);
}

static size_t on_data(char *bytes, size_t unit, size_t size, void *easy) {
  (void)unit;
  transfer *self = transfer_of(easy);
  if (!self || self->state == STOPPED)
    return CURL_WRITEFUNC_PAUSE;
  if (self->state == REFUSED || self->state == UNSHARING)
    return CURL_WRITEFUNC_ERROR;
  fo_transfer *owner = self->owner;
  /* What libcurl kept during a pause is taken whole, or it would copy the rest for each piece. */
  if (owner->request->paced && self->state != RESUMING && owner->receiver->full(owner)) {
    self->state = PAUSED;
    self->attempt.easy->spoiled = true;
    return CURL_WRITEFUNC_PAUSE;
  }
  return obey(self, owner->receiver->data(owner, bytes, size), size);
}

static fo_sockets *sockets_of(CURL *handle) {
  transfer *self = transfer_of(fo_easy_of(handle));
  return self ? &self->claim.connection->sockets : NULL;
}

static int64_t upload_progress(fo_sockets *sockets) {
  const fo_connection *connection = FO_CONTAINER(sockets, fo_connection, sockets);
  if (!connection->http2 || !fo_curl_quirks()->spins_on_full_window)
    return -1;
  int64_t total = 0;
  FO_EACH(link, &connection->claims) {
    total += measure(FO_CONTAINER(link, transfer, claim.link), CURLINFO_SIZE_UPLOAD_T);
  }
  return total;
}

/* Leaving a connection. */

/* Another transfer on the same connection that has been stopped, or one that has not. */
static transfer *find_sibling(const transfer *self, bool stopped) {
  FO_EACH(link, &self->claim.connection->claims) {
    transfer *other = FO_CONTAINER(link, transfer, claim.link);
    if (other != self && (other->state == STOPPED) == stopped)
      return other;
  }
  return NULL;
}

static void leave_libcurl(transfer *self, fo_release how) {
  fo_easy *easy = self->attempt.easy;
  fo_connection *connection = self->claim.connection;
  curl_socket_t descriptor = CURL_SOCKET_BAD;
  if (how == FO_RELEASE_DONE && connection->load == 1 && !connection->sockets.kept)
    curl_easy_getinfo(easy->handle, CURLINFO_ACTIVESOCKET, &descriptor);
  if (easy) {
    easy->user = NULL;
    curl_multi_remove_handle(self->pool->multi.handle, easy->handle);
    fo_easy_unload(easy);
    /* After a failure, a handle carries its count of repeats into its next transfer. */
    if (how == FO_RELEASE_DONE && !easy->spoiled && !easy->upload_paused)
      fo_list_prepend(&connection->spares, &easy->link);
    else
      fo_easy_free(easy);
  }
  fo_claim_release(&self->claim, how, descriptor);
  self->attempt = (struct attempt){0};
  self->state = WAITING;
}

static void destroy(transfer *self) {
  if (!self->owner)
    fo_list_remove(&self->link);
  fo_action_cancel(&self->action);
  fo_timer_stop(engine_of(self), &self->drain);
  fo_claim_close(&self->claim);
  fo_free(engine_of(self), self, sizeof *self);
}

/* A stopped stream may be draining for the sake of others, so it goes with the last of those. */
static void leave_connection(transfer *self, fo_release how) {
  transfer *sibling = find_sibling(self, false);
  for (transfer *other; !sibling && (other = find_sibling(self, true));) {
    leave_libcurl(other, FO_RELEASE_ABORTED);
    destroy(other);
  }
  if (sibling && how != FO_RELEASE_DONE && self->pool->quirks->buffers_resets)
    schedule(sibling);
  leave_libcurl(self, how);
}

static void discard(transfer *self) {
  leave_connection(self, self->release);
  destroy(self);
}

static void end(transfer *self, const fo_transfer_end *outcome) {
  fo_transfer *owner = self->owner;
  owner->state = NULL;
  destroy(self);
  owner->receiver->ended(owner, outcome);
}

static void explain(const transfer *self, CURLcode result, char message[CURL_ERROR_SIZE]) {
  const char *path = fo_tls_option(&self->owner->request->route, FO_ROUTE_UNIX_SOCKET);
  const char *proxy = *fo_connection_endpoint(self->claim.connection)->proxy ? " to the proxy" : "";
  long error = 0;
  curl_easy_getinfo(handle_of(self), CURLINFO_OS_ERRNO, &error);
  if (self->attempt.turned_away || result == CURLE_SEND_FAIL_REWIND)
    snprintf(message, CURL_ERROR_SIZE, "the connection closed without an answer");
  else if (result == CURLE_COULDNT_CONNECT && error)
    snprintf(message, CURL_ERROR_SIZE, "could not connect%s%s: %s",
             path ? " to the Unix socket " : proxy, path ? path : "", uv_strerror((int)-error));
  else
    snprintf(message, CURL_ERROR_SIZE, "%s", self->attempt.easy->error);
}

static void fail(transfer *self, CURLcode result, fo_release how) {
  const fo_connection *connection = self->claim.connection;
  char message[CURL_ERROR_SIZE];
  explain(self, result, message);
  fo_evidence evidence = {.handle = handle_of(self),
                          .message = message,
                          .connected = self->state != STARTING,
                          .tls_refused = connection->handshake.refused,
                          .socket_error = self->attempt.socket_error};
  fo_transfer_end outcome = fo_failure_of(result, &evidence);
  leave_connection(self, how);
  end(self, &outcome);
}

static bool rewind_body(const fo_request *request) {
  bool rewound = !request->body || request->body->memory || fo_source_rewind(request->body);
  for (size_t i = 0; rewound && request->parts && i < request->part_count; i++)
    rewound = fo_source_rewind(request->parts[i].content);
  return rewound;
}

/* A request that never left may always move. One that did must be idempotent, and its connection
 * must have failed in a way that says nothing about the request. */
static bool may_move(transfer *self, CURLcode result) {
  const struct attempt *attempt = &self->attempt;
  if (self->state == UNSHARING || (self->state == STARTING && attempt->turned_away))
    return true;
  if (result == CURLE_COULDNT_CONNECT && !attempt->reused &&
      attempt->easy->choice == FO_CHOICE_MADE && self->resends++ == 0) {
    fo_endpoint_miss(fo_connection_endpoint(self->claim.connection));
    return true;
  }
  bool lost = attempt->turned_away || (attempt->reused && fo_failure_is_disconnection(result));
  if (self->state != SENT || !lost || self->claim.needs_new ||
      self->claim.connection->handshake.refused || !self->owner->request->idempotent ||
      !rewind_body(self->owner->request))
    return false;
  self->claim.needs_new = !self->claim.shares || ++self->resends > SHARED_RESENDS;
  return true;
}

static void on_done(CURL *handle, CURLcode result) {
  transfer *self = transfer_of(fo_easy_of(handle));
  fo_release how = self->attempt.turned_away ? FO_RELEASE_FULL : FO_RELEASE_ABORTED;
  if (self->state == STOPPED) {
    discard(self);
  } else if (result == CURLE_OK && self->state != UNSHARING) {
    leave_connection(self, FO_RELEASE_DONE);
    end(self, &(fo_transfer_end){.failure = FO_HTTP_FAILURE_NONE});
  } else if (may_move(self, result)) {
    leave_connection(self, how);
    schedule(self);
  } else {
    fail(self, result, how);
  }
}

/* Starting. */

static fo_easy *take_easy(fo_connections *pool, fo_connection *connection) {
  fo_link *spare = fo_list_shift(&connection->spares);
  if (spare)
    return FO_CONTAINER(spare, fo_easy, link);
  fo_easy *easy = fo_easy_new(fo_connection_endpoint(connection), connection->share);
  if (!easy)
    return NULL;
  CURL *handle = easy->handle;
  curl_easy_setopt(handle, CURLOPT_OPENSOCKETFUNCTION, open_socket);
  curl_easy_setopt(handle, CURLOPT_OPENSOCKETDATA, easy);
  curl_easy_setopt(handle, CURLOPT_CLOSESOCKETFUNCTION, fo_socket_close);
  curl_easy_setopt(handle, CURLOPT_CLOSESOCKETDATA, &pool->multi);
  curl_easy_setopt(handle, CURLOPT_PREREQFUNCTION, before_request);
  curl_easy_setopt(handle, CURLOPT_PREREQDATA, easy);
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_line);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, easy);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_data);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, easy);
  if (fo_handshake_attach(&connection->handshake, handle))
    return easy;
  fo_easy_free(easy);
  return NULL;
}

static void on_granted(fo_claim *claim) {
  transfer *self = FO_CONTAINER(claim, transfer, claim);
  assert(self->state == WAITING);
  fo_multi *multi = &self->pool->multi;
  const fo_endpoint *endpoint = fo_connection_endpoint(claim->connection);
  fo_easy *easy = take_easy(self->pool, claim->connection);
  bool reused = claim->connection->state != FO_CONNECTION_OPENING;
  self->attempt = (struct attempt){.easy = easy, .began_at = multi->pacer->now, .reused = reused};
  self->state = STARTING;
  if (easy)
    easy->user = self;
  if (easy && (reused || fo_easy_connect(easy, endpoint, self->owner->connect_timeout)) &&
      fo_easy_load(easy, endpoint, self->owner->request) &&
      fo_multi_add(multi, easy->handle, !reused))
    return;
  fo_transfer_end outcome = fo_failure_before_sending(FO_HTTP_FAILURE_IO, "", UV_ENOMEM);
  leave_connection(self, FO_RELEASE_ABORTED);
  end(self, &outcome);
}

static void on_denied(fo_claim *claim, const fo_transfer_end *failure) {
  end(FO_CONTAINER(claim, transfer, claim), failure);
}

/* Ending a pause also makes libcurl write what its connection has buffered. */
static void unpause(transfer *self) {
  fo_transfer *owner = self->owner;
  if (self->claim.shares)
    curl_easy_pause(handle_of(self), CURLPAUSE_RECV);
  if (self->state == PAUSED && !owner->receiver->full(owner))
    self->state = RESUMING;
  self->attempt.easy->upload_paused = false;
  CURLcode result =
      curl_easy_pause(handle_of(self), self->state == PAUSED ? CURLPAUSE_RECV : CURLPAUSE_CONT);
  if (self->state == RESUMING)
    self->state = RECEIVING;
  if (result != CURLE_OK || self->state == REFUSED)
    on_done(handle_of(self), result ? result : CURLE_WRITE_ERROR);
}

static void act(fo_action *action) {
  transfer *self = FO_CONTAINER(action, transfer, action);
  if (self->state == WAITING)
    fo_claim_submit(&self->claim);
  else if (self->state == STOPPED)
    discard(self);
  else if (self->state != STARTING)
    unpause(self);
}

/* The transport's interface. */

static int start(fo_transfer *owner) {
  fo_connections *pool = &FO_CONTAINER(owner->transport, curl_transport, base)->pool;
  transfer *self = fo_alloc(pool->multi.pacer->engine, sizeof *self);
  if (!self)
    return UV_ENOMEM;
  *self = (transfer){.owner = owner, .pool = pool, .started_at = fo_system_time()};
  if (!fo_claim_open(pool, &self->claim, owner->request)) {
    fo_free(engine_of(self), self, sizeof *self);
    return UV_ENOMEM;
  }
  owner->state = self;
  fo_action_init(&self->action, act);
  schedule(self);
  return 0;
}

static void drain(fo_engine *engine, fo_timer *timer) {
  transfer *self = FO_CONTAINER(timer, transfer, drain);
  curl_off_t drained = measure(self, CURLINFO_SIZE_DOWNLOAD_T);
  if (drained == self->attempt.drained) {
    discard(self);
    return;
  }
  self->attempt.drained = drained;
  fo_timer_start_background(engine, timer, fo_now(engine) + DRAIN_INTERVAL, drain);
}

/* Recent nghttp2 takes many frames for a stream that was reset as an attack, and closes the
 * connection with all its streams. So a body in full flow is paused, which closes its window, and
 * is reset when what was on its way has come. */
static bool should_drain(const transfer *self) {
  return self->state == RECEIVING && !self->pool->quirks->buffers_resets &&
         find_sibling(self, false) && measure(self, CURLINFO_SIZE_DOWNLOAD_T) > 0;
}

static bool went_silent(const transfer *self, bool timed_out) {
  return self->state == SENT && self->attempt.reads == self->claim.connection->sockets.reads &&
         (timed_out || fo_system_time() - self->attempt.began_at > LONG_SILENCE);
}

static bool is_uploading(const transfer *self) {
  const fo_request *request = self->owner->request;
  const fo_source *body = request->body;
  return request->parts || (body && self->state != STARTING &&
                            !(body->memory && measure(self, CURLINFO_SIZE_UPLOAD_T) == body->size));
}

/* The request is gone once this returns, so libcurl may keep the transfer only if it needs no more
 * of it. */
static void stop(fo_transfer *owner, bool timed_out) {
  transfer *self = owner->state;
  owner->state = NULL;
  if (self->state == WAITING) {
    destroy(self);
    return;
  }
  self->release = went_silent(self, timed_out) ? FO_RELEASE_SILENT : FO_RELEASE_ABORTED;
  if (is_uploading(self)) {
    discard(self);
    return;
  }
  bool drains = should_drain(self);
  curl_easy_setopt(handle_of(self), CURLOPT_HTTPHEADER, NULL);
  curl_easy_setopt(handle_of(self), CURLOPT_PROXYHEADER, NULL);
  self->state = STOPPED;
  self->owner = NULL;
  fo_list_append(&FO_CONTAINER(owner->transport, curl_transport, base)->stopped, &self->link);
  fo_action_cancel(&self->action);
  if (drains)
    drain(engine_of(self), &self->drain);
  else
    fo_pacer_hurry(self->pool->multi.pacer, &self->action);
}

static void resume(fo_transfer *owner) {
  transfer *self = owner->state;
  if ((self->state == PAUSED && !owner->receiver->full(owner)) ||
      (self->state != WAITING && self->attempt.easy->upload_paused))
    schedule(self);
}

static int64_t uploaded(const fo_transfer *owner) {
  const transfer *self = owner->state;
  return self->state == WAITING ? 0 : measure(self, CURLINFO_SIZE_UPLOAD_T);
}

static void inspect(const fo_transfer *owner, fo_connection_info *info) {
  const transfer *self = owner->state;
  const fo_connection *connection = self->claim.connection;
  memcpy(info->peer, connection->peer, sizeof info->peer);
  info->reused = self->attempt.reused;
  if (info->reused)
    return;
  const fo_endpoint *endpoint = fo_connection_endpoint(connection);
  const fo_time microsecond = FO_MILLISECOND / 1000;
  fo_time waited = self->attempt.began_at - self->started_at;
  if (endpoint->resolved_at > self->started_at && endpoint->resolved_at <= self->attempt.began_at)
    info->dns = endpoint->resolved_at - self->started_at;
  info->connect = waited + measure(self, CURLINFO_CONNECT_TIME_T) * microsecond;
  if (endpoint->secure)
    info->tls = waited + measure(self, CURLINFO_APPCONNECT_TIME_T) * microsecond;
}

/* libcurl is never shut down, since the host program may be using it too. */
fo_transport *fo_curl_open(fo_engine *engine, uv_loop_t *loop) {
  static const fo_transport_kind kind = {.start = start,
                                         .stop = stop,
                                         .resume = resume,
                                         .uploaded = uploaded,
                                         .inspect = inspect,
                                         .io = true};
  static const fo_multi_hooks multi_hooks = {on_done, sockets_of, fo_connection_unasked,
                                             upload_progress};
  static const fo_claim_hooks claim_hooks = {on_granted, on_denied};
  curl_transport *self = curl_global_init(CURL_GLOBAL_DEFAULT) ? NULL : calloc(1, sizeof *self);
  if (!self || !fo_multi_init(&self->pool.multi, engine, loop, &multi_hooks)) {
    free(self);
    return NULL;
  }
  self->base.kind = &kind;
  fo_list_init(&self->stopped);
  fo_connections_init(&self->pool, &claim_hooks);
  return &self->base;
}

void fo_curl_forked(fo_transport *transport) {
  fo_multi_forked(&FO_CONTAINER(transport, curl_transport, base)->pool.multi);
}

void fo_curl_close(fo_transport *transport) {
  curl_transport *self = FO_CONTAINER(transport, curl_transport, base);
  for (fo_link *link; (link = fo_list_shift(&self->stopped));)
    discard(FO_CONTAINER(link, transfer, link));
  fo_connections_close(&self->pool);
  fo_multi_close(&self->pool.multi);
  free(self);
}

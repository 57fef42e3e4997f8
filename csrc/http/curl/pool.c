#include "http/curl/pool.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "http/curl/failure.h"
#include "http/text.h"

enum { MOST_IDLE = 4096, UNUSED_ORIGINS = 1024, MOST_STREAMS = 100 };

#define IDLE_LIFETIME (30 * FO_SECOND)
#define SWEEP_INTERVAL (5 * FO_SECOND)
#define REFRESH_INTERVAL FO_SECOND
#define HANDSHAKE_TIME                                                                             \
  (10 * FO_MILLISECOND) /* several times what one takes, so that a backlog shrinks */
#define ANSWER_TIME (FO_MILLISECOND / 40) /* about what reading a small response takes */
#define PATIENCE (250 * FO_MILLISECOND)

typedef enum sharing {
  SHARING_EXPECTED,
  SHARING_DOUBTED, /* the latest connection failed, or did not speak HTTP/2 */
  SHARING_FORBIDDEN
} sharing;

struct fo_origin {
  fo_lru_entry base;
  fo_connections *pool;
  fo_endpoint endpoint;
  fo_time refreshed_at; /* the system's time */
  fo_link idle;         /* the last used first */
  fo_link shared;
  fo_action action; /* serves one claim that waits */

  /* Claims that could share wait for the connection that is being opened, but only so long: then
   * the first of them opens another. */
  fo_link waiting, waiting_to_share;
  sharing sharing;
  fo_connection *awaited;
  fo_timer patience;
};

static fo_engine *engine_of(const fo_connections *pool) {
  return pool->multi.pacer->engine;
}

static fo_claim *first_claim(const fo_link *list) {
  return fo_list_empty(list) ? NULL : FO_CONTAINER(list->next, fo_claim, link);
}

static bool has_waiting(const fo_origin *origin) {
  return !fo_list_empty(&origin->waiting) || !fo_list_empty(&origin->waiting_to_share);
}

static void wake(fo_origin *origin) {
  if (has_waiting(origin))
    fo_pacer_add(origin->pool->multi.pacer, FO_QUEUE_CONNECTS, &origin->action);
}

static void stop_awaiting(fo_origin *origin) {
  origin->awaited = NULL;
  fo_timer_stop(engine_of(origin->pool), &origin->patience);
  wake(origin);
}

static void lose_patience(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  stop_awaiting(FO_CONTAINER(timer, fo_origin, patience));
}

static bool is_idle(const fo_connection *connection) {
  return connection->state == FO_CONNECTION_OPEN && fo_list_linked(&connection->in_pool);
}

static void unlist(fo_connection *connection) {
  connection->origin->pool->idle_count -= is_idle(connection);
  fo_list_remove(&connection->in_origin);
  fo_list_remove(&connection->in_pool);
}

static void close_connection(fo_connection *connection) {
  assert(connection->load == 0);
  fo_origin *origin = connection->origin;
  unlist(connection);
  for (fo_link *link; (link = fo_list_shift(&connection->spares));)
    fo_easy_free(FO_CONTAINER(link, fo_easy, link));
  curl_share_cleanup(connection->share);
  fo_tls_clear_errors();
  fo_sockets_release(&connection->sockets);
  fo_handshake_clear(&connection->handshake);
  free(connection);
  origin->pool->count--;
  fo_lru_release(&origin->pool->origins, &origin->base);
}

static void close_next(fo_action *action) {
  fo_connections *pool = FO_CONTAINER(action, fo_connections, closer);
  close_connection(FO_CONTAINER(pool->closing.next, fo_connection, in_pool));
  if (!fo_list_empty(&pool->closing))
    fo_pacer_add(pool->multi.pacer, FO_QUEUE_TRAFFIC, action);
}

/* Thousands may be retired at once, so each is closed in an action of its own. */
static void retire(fo_connection *connection) {
  fo_connections *pool = connection->origin->pool;
  unlist(connection);
  connection->state = FO_CONNECTION_RETIRED;
  if (connection->load > 0)
    return;
  fo_list_append(&pool->closing, &connection->in_pool);
  fo_pacer_add(pool->multi.pacer, FO_QUEUE_TRAFFIC, &pool->closer);
}

static bool has_expired(const fo_connection *connection, fo_time now) {
  return now - connection->idle_since >= connection->keep_alive;
}

static void sweep(fo_engine *engine, fo_timer *timer) {
  fo_connections *pool = FO_CONTAINER(timer, fo_connections, sweep);
  fo_time now = fo_now(engine);
  for (fo_link *link = pool->idle.next; link != &pool->idle;) {
    fo_connection *connection = FO_CONTAINER(link, fo_connection, in_pool);
    link = link->next;
    if (has_expired(connection, now))
      retire(connection);
  }
  if (pool->idle_count > 0)
    fo_timer_start_background(engine, timer, now + SWEEP_INTERVAL, sweep);
}

/* Idle connections get a quarter of the process's descriptors, and give way to new ones once all
 * together take three quarters. */
static void trim(fo_connections *pool, bool opening) {
  int quarter = pool->descriptor_limit / 4;
  if (pool->idle_count > quarter || pool->idle_count > MOST_IDLE ||
      (opening && pool->idle_count > 0 && pool->count > 3 * quarter))
    close_connection(FO_CONTAINER(pool->idle.next, fo_connection, in_pool));
}

static void make_idle(fo_connection *connection) {
  fo_connections *pool = connection->origin->pool;
  connection->idle_since = fo_now(engine_of(pool));
  unlist(connection);
  fo_list_prepend(&connection->origin->idle, &connection->in_origin);
  fo_list_append(&pool->idle, &connection->in_pool);
  if (!fo_timer_armed(&pool->sweep))
    fo_timer_start_background(engine_of(pool), &pool->sweep,
                              connection->idle_since + SWEEP_INTERVAL, sweep);
  pool->idle_count++;
  trim(pool, false);
}

/* An event may be stale, since libcurl also reads without one. An HTTP/2 server may speak at any
 * time; any other has nothing to say between requests. */
int fo_connection_unasked(fo_sockets *sockets, int events) {
  fo_connection *connection = FO_CONTAINER(sockets, fo_connection, sockets);
  if (!is_idle(connection))
    return 0;
  fo_news news = events & UV_DISCONNECT ? FO_NEWS_HUNG_UP : fo_sockets_news(sockets, true);
  if (news == FO_NEWS_NONE)
    return UV_READABLE;
  if (news == FO_NEWS_BYTES && connection->http2)
    return UV_DISCONNECT;
  retire(connection);
  return 0;
}

static bool is_usable(const fo_connection *connection, const fo_claim *claim) {
  const fo_connections *pool = connection->origin->pool;
  if (connection->handshake.tls != connection->origin->endpoint.tls)
    return false;
  if (connection->load > 0)
    return true;
  if (has_expired(connection, fo_now(engine_of(pool))))
    return false;
  fo_news news = fo_sockets_news(&connection->sockets, !claim->repeatable);
  return news == FO_NEWS_NONE || (news == FO_NEWS_BYTES && connection->http2 &&
                                  (claim->repeatable || pool->quirks->checks_each_reuse));
}

static bool may_share(const fo_claim *claim) {
  return claim->shares && claim->origin->sharing != SHARING_FORBIDDEN;
}

static fo_connection *first_usable(fo_link *list, const fo_claim *claim) {
  while (!fo_list_empty(list)) {
    fo_connection *connection = FO_CONTAINER(list->next, fo_connection, in_origin);
    if (is_usable(connection, claim))
      return connection;
    retire(connection);
  }
  return NULL;
}

static fo_connection *find_connection(const fo_claim *claim) {
  if (claim->needs_new)
    return NULL;
  fo_connection *shared = may_share(claim) ? first_usable(&claim->origin->shared, claim) : NULL;
  return shared ? shared : first_usable(&claim->origin->idle, claim);
}

/* Lists a busy connection for as long as it could take another stream. */
static void offer(fo_connection *connection) {
  bool has_room = connection->state == FO_CONNECTION_OPEN && connection->http2 &&
                  connection->load < connection->capacity &&
                  first_claim(&connection->claims)->shares;
  if (!has_room)
    fo_list_remove(&connection->in_origin);
  else if (!fo_list_linked(&connection->in_origin))
    fo_list_append(&connection->origin->shared, &connection->in_origin);
}

static void grant(fo_claim *claim, fo_connection *connection) {
  if (connection->load++ == 0)
    unlist(connection);
  fo_list_remove(&claim->link);
  fo_list_append(&connection->claims, &claim->link);
  claim->connection = connection;
  if (connection->state == FO_CONNECTION_OPEN && --connection->requests_left == 0)
    retire(connection);
  offer(connection);
  wake(claim->origin);
  claim->origin->pool->hooks->granted(claim);
}

static fo_connection *new_connection(fo_origin *origin) {
  fo_connection *connection = calloc(1, sizeof *connection);
  CURLSH *share = connection ? curl_share_init() : NULL;
  if (!share || curl_share_setopt(share, CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT) ||
      curl_share_setopt(share, CURLSHOPT_SHARE, CURL_LOCK_DATA_DNS)) {
    curl_share_cleanup(share);
    free(connection);
    return NULL;
  }
  *connection = (fo_connection){
      .origin = origin, .share = share, .capacity = MOST_STREAMS, .keep_alive = IDLE_LIFETIME};
  origin->base.users++;
  origin->pool->count++;
  fo_list_init(&connection->in_origin);
  fo_list_init(&connection->in_pool);
  fo_list_init(&connection->sockets.all);
  fo_list_init(&connection->claims);
  fo_list_init(&connection->spares);
  fo_handshake_init(&connection->handshake, &origin->endpoint);
  return connection;
}

static void open_for(fo_claim *claim) {
  fo_origin *origin = claim->origin;
  fo_engine *engine = engine_of(origin->pool);
  fo_connection *connection = new_connection(origin);
  if (!connection) {
    fo_transfer_end failure = fo_failure_before_sending(FO_HTTP_FAILURE_IO, "", UV_ENOMEM);
    wake(origin);
    origin->pool->hooks->denied(claim, &failure);
    return;
  }
  trim(origin->pool, true);
  /* Answers that wait to be read will free connections, and more would only lengthen their queue.
   */
  const fo_multi *multi = &origin->pool->multi;
  fo_pacer_foresee(multi->pacer,
                   origin->endpoint.tls ? HANDSHAKE_TIME : multi->backlog * ANSWER_TIME);
  if (claim->shares && origin->sharing == SHARING_EXPECTED && !origin->awaited) {
    origin->awaited = connection;
    fo_timer_start_background(engine, &origin->patience, fo_now(engine) + PATIENCE, lose_patience);
  }
  grant(claim, connection);
}

static void serve(fo_action *action) {
  fo_origin *origin = FO_CONTAINER(action, fo_origin, action);
  fo_claim *sharer = first_claim(&origin->waiting_to_share);
  fo_claim *claim = first_claim(&origin->waiting);
  fo_connection *connection = sharer ? find_connection(sharer) : NULL;
  if (connection || (sharer && !origin->awaited))
    claim = sharer;
  else if (claim)
    connection = find_connection(claim);
  if (connection)
    grant(claim, connection);
  else if (claim && fo_endpoint_ready(&origin->endpoint))
    open_for(claim);
}

static void on_endpoint_changed(fo_endpoint *endpoint, const fo_transfer_end *failure) {
  fo_origin *origin = FO_CONTAINER(endpoint, fo_origin, endpoint);
  if (!failure) {
    wake(origin);
    return;
  }
  fo_list_splice(&origin->waiting, &origin->waiting_to_share);
  origin->base.users++;
  for (fo_claim *claim; (claim = first_claim(&origin->waiting));)
    origin->pool->hooks->denied(claim, failure);
  fo_lru_release(&origin->pool->origins, &origin->base);
}

static void init_origin(fo_lru_entry *base) {
  fo_origin *origin = (fo_origin *)base;
  fo_list_init(&origin->idle);
  fo_list_init(&origin->shared);
  fo_list_init(&origin->waiting);
  fo_list_init(&origin->waiting_to_share);
  fo_action_init(&origin->action, serve);
}

static void clear_origin(fo_lru_entry *base) {
  fo_origin *origin = (fo_origin *)base;
  assert(base->users == 0 && !origin->awaited && !fo_action_queued(&origin->action));
  fo_endpoint_clear(&origin->endpoint);
}

/* Only what can be sent again shares a connection: libcurl does not tell whether a stream that was
 * turned away had been looked at. Nor does a paced response, which would fill memory while it is
 * paused for as long as other streams read the socket. */
bool fo_claim_open(fo_connections *pool, fo_claim *claim, const fo_request *request) {
  fo_bytes_clear(&pool->key);
  fo_origin *origin =
      fo_endpoint_key(request, &pool->key)
          ? fo_lru_acquire(&pool->origins, fo_bytes_first(&pool->key), fo_bytes_size(&pool->key))
          : NULL;
  if (!origin)
    return false;
  if (!origin->pool && !fo_endpoint_init(&origin->endpoint, request, engine_of(pool), &pool->names,
                                         on_endpoint_changed)) {
    fo_endpoint_clear(&origin->endpoint);
    fo_lru_release(&pool->origins, &origin->base);
    return false;
  }
  origin->pool = pool;
  bool repeatable =
      request->idempotent && !request->parts && (!request->body || request->body->memory);
  *claim = (fo_claim){.origin = origin,
                      .repeatable = repeatable,
                      .shares = origin->endpoint.http2 && repeatable && !request->paced};
  fo_list_init(&claim->link);
  return true;
}

void fo_claim_submit(fo_claim *claim) {
  fo_origin *origin = claim->origin;
  fo_time now = origin->pool->multi.pacer->now;
  if (now - origin->refreshed_at >= REFRESH_INTERVAL) {
    origin->refreshed_at = now;
    fo_endpoint_refresh(&origin->endpoint);
  }
  fo_connection *connection = find_connection(claim);
  if (connection) {
    grant(claim, connection);
    return;
  }
  bool awaits = may_share(claim) && !claim->needs_new;
  fo_list_append(awaits ? &origin->waiting_to_share : &origin->waiting, &claim->link);
  wake(origin);
}

void fo_claim_close(fo_claim *claim) {
  assert(!claim->connection);
  fo_origin *origin = claim->origin;
  fo_list_remove(&claim->link);
  if (!has_waiting(origin)) {
    fo_action_cancel(&origin->action);
    fo_endpoint_cancel(&origin->endpoint);
  }
  fo_lru_release(&origin->pool->origins, &origin->base);
}

static void learn(fo_connection *connection, bool shares) {
  fo_origin *origin = connection->origin;
  if (origin->sharing != SHARING_FORBIDDEN)
    origin->sharing = shares ? SHARING_EXPECTED : SHARING_DOUBTED;
  if (shares || origin->awaited == connection)
    stop_awaiting(origin);
}

void fo_claim_connected(fo_claim *claim, bool http2) {
  fo_connection *connection = claim->connection;
  const fo_quirks *quirks = claim->origin->pool->quirks;
  assert(connection->state == FO_CONNECTION_OPENING && connection->load == 1);
  int most = claim->origin->endpoint.secure ? quirks->secure_requests : quirks->cleartext_requests;
  connection->sockets.connected = true;
  connection->http2 = http2;
  connection->requests_left = (http2 ? most : INT_MAX) - 1;
  connection->state = connection->requests_left ? FO_CONNECTION_OPEN : FO_CONNECTION_RETIRED;
  offer(connection);
  if (claim->shares)
    learn(connection, fo_list_linked(&connection->in_origin));
}

void fo_claim_forbid_sharing(fo_claim *claim) {
  claim->origin->sharing = SHARING_FORBIDDEN;
  stop_awaiting(claim->origin);
}

/* Whatever silenced one connection, such as a router that forgot it, has likely silenced those
 * that have been idle for longer than it had. */
static void retire_with_elders(fo_connection *connection) {
  fo_link *idle = &connection->origin->idle;
  while (!fo_list_empty(idle)) {
    fo_connection *oldest = FO_CONTAINER(idle->previous, fo_connection, in_origin);
    if (oldest->idle_since > connection->idle_since)
      break;
    retire(oldest);
  }
  retire(connection);
}

void fo_claim_release(fo_claim *claim, fo_release how, curl_socket_t descriptor) {
  fo_connection *connection = claim->connection;
  fo_origin *origin = claim->origin;
  if (connection->state == FO_CONNECTION_OPENING && claim->shares)
    learn(connection, false);
  if (how == FO_RELEASE_SILENT)
    retire_with_elders(connection);
  claim->connection = NULL;
  fo_list_remove(&claim->link);
  connection->load--;
  if (how == FO_RELEASE_FULL)
    connection->capacity = connection->load;
  if (connection->load > 0)
    offer(connection);
  else if (how == FO_RELEASE_DONE && connection->state == FO_CONNECTION_OPEN &&
           fo_sockets_keep(&origin->pool->multi, &connection->sockets, descriptor))
    make_idle(connection);
  else
    close_connection(connection);
  wake(origin);
}

void fo_connections_init(fo_connections *pool, const fo_claim_hooks *hooks) {
  static const fo_lru_kind origin_kind = {sizeof(fo_origin), UNUSED_ORIGINS, init_origin,
                                          clear_origin};
  pool->quirks = fo_curl_quirks();
  pool->hooks = hooks;
  fo_lru_init(&pool->origins, &origin_kind);
  fo_lru_init(&pool->names, &fo_name_kind);
  fo_list_init(&pool->idle);
  fo_list_init(&pool->closing);
  fo_action_init(&pool->closer, close_next);
  struct rlimit descriptors;
  bool limited = getrlimit(RLIMIT_NOFILE, &descriptors) == 0 && descriptors.rlim_cur < INT_MAX;
  pool->descriptor_limit = limited ? (int)descriptors.rlim_cur : INT_MAX;
}

void fo_connections_close(fo_connections *pool) {
  fo_list_splice(&pool->closing, &pool->idle);
  for (fo_link *link; (link = fo_list_shift(&pool->closing));)
    close_connection(FO_CONTAINER(link, fo_connection, in_pool));
  fo_action_cancel(&pool->closer);
  fo_timer_stop(engine_of(pool), &pool->sweep);
  fo_lru_free(&pool->origins);
  fo_lru_free(&pool->names);
  fo_bytes_free(&pool->key);
}

#include "http/curl/pool.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "http/curl/socket.h"

enum {
  LEAST_CAPACITY = 32,
  MOST_CAPACITY = 256,
  /* libcurl also walks every name that it has resolved lately, so a shard that has seen this many
   * times its capacity in lanes takes no new ones. */
  TURNOVER = 4,
  MOST_IDLE = 4096,
  MULTI_QUICK_EXIT = 21 /* CURLMOPT_QUICK_EXIT, which the headers lack before 8.20 */
};

#define SWEEP_INTERVAL (5 * FO_SECOND)

struct fo_origin {
  fo_origin *next;
  uint64_t hash;
  fo_link lanes;
};

/* Small shards are faster, but each costs two descriptors, and a secure one parses the CA file. */
static int choose_capacity(const fo_connections *connections, const fo_destination *family) {
  int capacity = connections->transfers / LEAST_CAPACITY;
  if (family->secure || capacity > MOST_CAPACITY)
    return MOST_CAPACITY;
  return capacity < LEAST_CAPACITY ? LEAST_CAPACITY : capacity;
}

static bool shard_has_room(const fo_shard *shard) {
  return shard->transfers < shard->capacity && shard->socket_count < shard->capacity;
}

static bool retired(const fo_shard *shard) {
  return shard->lanes_made >= TURNOVER * shard->capacity;
}

void fo_shard_drive(fo_shard *shard, curl_socket_t descriptor, int events) {
  int count = 0;
  shard->driving = true;
  curl_multi_socket_action(shard->multi, descriptor, events, &count);
  shard->driving = false;
  for (CURLMsg *message; (message = curl_multi_info_read(shard->multi, &count));) {
    if (message->msg == CURLMSG_DONE)
      shard->connections->hooks->done(message->easy_handle, message->data.result);
  }
}

static void on_timer(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_shard_drive(FO_CONTAINER(timer, fo_shard, timer), CURL_SOCKET_TIMEOUT, 0);
}

/* Work that libcurl asks for while it runs goes through the timer, even if it is due at once: as a
 * immediate, a transfer that always has more to do would keep the loop from being polled. */
static int set_timer(CURLM *multi, long milliseconds, void *data) {
  (void)multi;
  fo_shard *shard = data;
  fo_engine *engine = shard->connections->engine;
  if (milliseconds < 0)
    fo_timer_stop(engine, &shard->timer);
  else if (milliseconds == 0 && !shard->driving)
    fo_immediate_schedule(engine, &shard->immediate);
  else
    fo_timer_start_background(engine, &shard->timer, fo_now(engine) + milliseconds * FO_MILLISECOND,
                              on_timer);
  return 0;
}

static void run_chore(fo_immediate *immediate) {
  fo_shard *shard = FO_CONTAINER(immediate, fo_shard, immediate);
  for (fo_link *link; (link = fo_list_shift(&shard->unsettled));)
    shard->connections->hooks->settle(FO_CONTAINER(link, fo_lane, unsettled));
  fo_list_remove(&immediate->link);
  fo_shard_drive(shard, CURL_SOCKET_TIMEOUT, 0);
}

void fo_lane_unsettle(fo_lane *lane) {
  if (!fo_list_linked(&lane->unsettled))
    fo_list_append(&lane->shard->unsettled, &lane->unsettled);
  fo_immediate_schedule(lane->shard->connections->engine, &lane->shard->immediate);
}

static void close_shard(fo_shard *shard) {
  curl_multi_cleanup(shard->multi);
  fo_sockets_release(shard);
  fo_timer_stop(shard->connections->engine, &shard->timer);
  fo_list_remove(&shard->immediate.link);
  fo_list_remove(&shard->rest);
  fo_list_remove(&shard->link);
  free(shard);
}

/* libcurl has no call that closes one idle connection, so whole shards are closed. */
static void trim(fo_immediate *immediate) {
  fo_connections *connections = FO_CONTAINER(immediate, fo_connections, trim);
  fo_time now = fo_now(connections->engine);
  for (fo_link *link = connections->resting.next; link != &connections->resting;) {
    fo_shard *shard = FO_CONTAINER(link, fo_shard, rest);
    link = link->next;
    bool crowded = connections->socket_count - connections->transfers > connections->idle_limit;
    if (!crowded && now - shard->rested_at < FO_IDLE_LIFETIME &&
        (shard->socket_count || !retired(shard)))
      break;
    close_shard(shard);
  }
}

static void sweep(fo_engine *engine, fo_timer *timer) {
  fo_connections *connections = FO_CONTAINER(timer, fo_connections, sweep);
  trim(&connections->trim);
  FO_EACH(link, &connections->shards) {
    fo_sockets_expire(FO_CONTAINER(link, fo_shard, link));
  }
  if (!fo_list_empty(&connections->shards))
    fo_timer_start_background(engine, timer, fo_now(engine) + SWEEP_INTERVAL, sweep);
}

static void rest(fo_shard *shard) {
  fo_connections *connections = shard->connections;
  shard->rested_at = fo_now(connections->engine);
  /* One that is of no more use goes first, where `trim` finds it. */
  if (retired(shard) && !shard->socket_count)
    fo_list_prepend(&connections->resting, &shard->rest);
  else
    fo_list_append(&connections->resting, &shard->rest);
  fo_immediate_schedule(connections->engine, &connections->trim);
}

static fo_shard *open_shard(fo_connections *connections, const fo_destination *family) {
  fo_shard *shard = calloc(1, sizeof *shard);
  CURLM *multi = shard ? curl_multi_init() : NULL;
  if (!multi) {
    free(shard);
    return NULL;
  }
  shard->connections = connections;
  shard->multi = multi;
  shard->family = *family;
  shard->capacity = choose_capacity(connections, family);
  shard->immediate.run = run_chore;
  fo_list_init(&shard->immediate.link);
  fo_list_init(&shard->sockets);
  fo_list_init(&shard->unsettled);
  fo_list_prepend(&connections->shards, &shard->link);
  rest(shard);

  curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, fo_socket_watch);
  curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, shard);
  curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timer);
  curl_multi_setopt(multi, CURLMOPT_TIMERDATA, shard);
  curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, (long)MOST_IDLE);
  curl_multi_setopt(multi, CURLMOPT_PIPELINING,
                    (long)(family->may_multiplex ? CURLPIPE_MULTIPLEX : CURLPIPE_NOTHING));
  curl_multi_setopt(multi, (CURLMoption)MULTI_QUICK_EXIT, 1L);

  fo_engine *engine = connections->engine;
  if (!fo_timer_armed(&connections->sweep))
    fo_timer_start_background(engine, &connections->sweep, fo_now(engine) + SWEEP_INTERVAL, sweep);
  return shard;
}

/* Given both kinds of connection to one host, libcurl 7.88 would multiplex on HTTP/1.1 too. */
static bool same_family(const fo_destination *one, const fo_destination *other) {
  return one->trust == other->trust && one->secure == other->secure &&
         one->may_multiplex == other->may_multiplex && one->exclusive == other->exclusive;
}

static fo_shard *choose_shard(fo_connections *connections, const fo_destination *destination) {
  FO_EACH(link, &connections->shards) {
    fo_shard *shard = FO_CONTAINER(link, fo_shard, link);
    if (shard_has_room(shard) && !retired(shard) && same_family(&shard->family, destination))
      return shard;
  }
  return open_shard(connections, destination);
}

/* The place that points at the origin, or at NULL if there is none. */
static fo_origin **find_origin(fo_connections *connections, uint64_t hash) {
  fo_origin **place = &connections->origins[(hash >> 32) & (connections->origin_slots - 1)];
  while (*place && (*place)->hash != hash)
    place = &(*place)->next;
  return place;
}

static bool grow_origins(fo_connections *connections) {
  size_t old_slots = connections->origin_slots;
  fo_origin **old = connections->origins;
  size_t slots = old_slots ? 2 * old_slots : 64;
  fo_origin **origins = calloc(slots, sizeof(fo_origin *));
  if (!origins)
    return false;
  connections->origins = origins;
  connections->origin_slots = slots;
  for (size_t i = 0; i < old_slots; i++) {
    while (old[i]) {
      fo_origin *origin = old[i];
      old[i] = origin->next;
      origin->next = NULL;
      *find_origin(connections, origin->hash) = origin;
    }
  }
  free(old);
  return true;
}

static fo_lane *open_lane(fo_connections *connections, const fo_destination *destination) {
  fo_shard *shard = choose_shard(connections, destination);
  fo_lane *lane = shard ? calloc(1, sizeof *lane) : NULL;
  if (!lane)
    return NULL;
  fo_origin **place = find_origin(connections, destination->origin);
  if (!*place) {
    *place = calloc(1, sizeof **place);
    if (!*place) {
      free(lane);
      return NULL;
    }
    (*place)->hash = destination->origin;
    fo_list_init(&(*place)->lanes);
    connections->origin_count++;
  }
  lane->origin = *place;
  lane->shard = shard;
  lane->protocol = destination->may_multiplex ? FO_PROTOCOL_UNKNOWN : FO_PROTOCOL_SERIAL;
  fo_list_init(&lane->sockets);
  fo_list_init(&lane->unsettled);
  fo_list_init(&lane->running);
  fo_list_init(&lane->held);
  fo_list_append(&lane->origin->lanes, &lane->link);
  shard->lanes_made++;
  return lane;
}

static void close_lane(fo_lane *lane) {
  fo_connections *connections = lane->shard->connections;
  fo_origin *origin = lane->origin;
  fo_list_remove(&lane->link);
  fo_list_remove(&lane->unsettled);
  free(lane);
  if (!fo_list_empty(&origin->lanes))
    return;
  *find_origin(connections, origin->hash) = origin->next;
  connections->origin_count--;
  free(origin);
}

/* Whether one more transfer is likely to need no new connection. */
static bool has_spare(const fo_lane *lane) {
  return lane->protocol == FO_PROTOCOL_SERIAL ? fo_lane_has_idle_socket(lane)
                                              : lane->transfers < lane->shard->capacity;
}

static fo_lane *choose_lane(const fo_origin *origin) {
  FO_EACH(link, &origin->lanes) {
    fo_lane *lane = FO_CONTAINER(link, fo_lane, link);
    if (has_spare(lane) || shard_has_room(lane->shard))
      return lane;
  }
  return NULL;
}

static void reorder(fo_lane *lane) {
  fo_list_remove(&lane->link);
  if (has_spare(lane))
    fo_list_prepend(&lane->origin->lanes, &lane->link);
  else
    fo_list_append(&lane->origin->lanes, &lane->link);
}

void fo_lane_review(fo_lane *lane) {
  if (lane->transfers || lane->socket_count)
    reorder(lane);
  else
    close_lane(lane);
}

fo_lane *fo_lane_enter(fo_connections *connections, const fo_destination *destination) {
  if (connections->origin_count == connections->origin_slots && !grow_origins(connections))
    return NULL;
  fo_origin *origin = *find_origin(connections, destination->origin);
  fo_lane *lane = origin ? choose_lane(origin) : NULL;
  if (!lane)
    lane = open_lane(connections, destination);
  if (!lane)
    return NULL;
  lane->transfers++;
  lane->shard->transfers++;
  connections->transfers++;
  fo_list_remove(&lane->shard->rest);
  reorder(lane);
  return lane;
}

void fo_lane_leave(fo_lane *lane) {
  fo_shard *shard = lane->shard;
  lane->transfers--;
  shard->connections->transfers--;
  if (--shard->transfers == 0)
    rest(shard);
  fo_lane_review(lane);
}

void fo_connections_init(fo_connections *connections, fo_engine *engine, uv_loop_t *loop,
                         const fo_connections_hooks *hooks) {
  *connections = (fo_connections){
      .engine = engine, .loop = loop, .hooks = hooks, .idle_limit = MOST_IDLE, .trim.run = trim};
  fo_list_init(&connections->shards);
  fo_list_init(&connections->resting);
  fo_list_init(&connections->trim.link);
  struct rlimit descriptors;
  if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0 && descriptors.rlim_cur / 4 < MOST_IDLE)
    connections->idle_limit = (int)(descriptors.rlim_cur / 4);
}

void fo_connections_close(fo_connections *connections) {
  for (fo_link *link; (link = fo_list_shift(&connections->shards));)
    close_shard(FO_CONTAINER(link, fo_shard, link));
  fo_timer_stop(connections->engine, &connections->sweep);
  fo_list_remove(&connections->trim.link);
  free(connections->origins);
  free(connections->sockets);
}

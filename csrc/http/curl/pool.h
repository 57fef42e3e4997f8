/* The connection pool: libcurl multi handles, called shards, and the choice among them.
 *
 * libcurl walks a multi handle's connections for each request, so a shard is kept small. A lane is
 * one origin's share of a shard. It counts its transfers and its sockets, which tells where an idle
 * connection waits. Lanes only steer: libcurl alone decides whether a connection may be reused.
 *
 * The pool owns its shards, lanes and sockets. A lane lasts while it has a transfer or a socket. */
#ifndef FO_HTTP_SHARD_H
#define FO_HTTP_SHARD_H

#include <curl/curl.h>

#include "http/curl/destination.h"
#include "sched/sched.h"

typedef struct fo_connections fo_connections;
typedef struct fo_origin fo_origin;
typedef struct fo_socket fo_socket;

typedef struct fo_shard {
  fo_link link;
  fo_link rest; /* in the pool's `resting` while it has no transfer */
  fo_connections *connections;
  CURLM *multi;
  fo_destination family; /* of its first lane: later ones differ only in their origin */
  fo_link sockets;
  fo_link unsettled; /* lanes that the transport has to see to in the next immediate */
  fo_timer timer;
  fo_immediate immediate;
  fo_time rested_at;
  int capacity, transfers, socket_count, lanes_made;
  int hung_up; /* sockets that libcurl has yet to find dead */
  int paused;  /* transfers whose sockets look idle but are not */
  bool driving;
} fo_shard;

typedef enum fo_protocol {
  FO_PROTOCOL_UNKNOWN,
  FO_PROTOCOL_SERIAL,
  FO_PROTOCOL_MULTIPLEXED
} fo_protocol;

typedef struct fo_lane {
  fo_link link; /* in its origin, where lanes with a spare connection come first */
  fo_origin *origin;
  fo_shard *shard;
  fo_protocol protocol;
  int transfers, socket_count;
  int connected; /* sockets that are past their handshake, and not hung up */
  fo_link sockets;
  uint64_t used_at; /* system time */

  /* The transport's. */
  fo_link unsettled;
  fo_link running, held;
  int running_count;
  bool logs; /* it has had a request that is not idempotent: see refusal.h */
  struct fo_curl_transfer *scout;
  uint64_t resolved_until; /* system time */
} fo_lane;

typedef struct fo_connections_hooks {
  void (*done)(CURL *easy, CURLcode result);
  void (*settle)(fo_lane *lane);
} fo_connections_hooks;

struct fo_connections {
  fo_engine *engine;
  uv_loop_t *loop;
  const fo_connections_hooks *hooks;
  fo_link shards;
  fo_link resting; /* longest first */
  fo_origin **origins;
  size_t origin_count, origin_slots;
  fo_socket **sockets; /* by descriptor */
  size_t socket_slots;
  int transfers, socket_count, idle_limit;
  fo_timer sweep;
  fo_immediate trim;
};

/* How long a connection may stay idle. */
#define FO_IDLE_LIFETIME (30 * FO_SECOND)

void fo_connections_init(fo_connections *connections, fo_engine *engine, uv_loop_t *loop,
                         const fo_connections_hooks *hooks);

/* Every transfer must have left its lane. */
void fo_connections_close(fo_connections *connections);

/* Counts a transfer in the best lane. Returns NULL when memory or descriptors have run out. */
fo_lane *fo_lane_enter(fo_connections *connections, const fo_destination *destination);
void fo_lane_leave(fo_lane *lane);

/* Call after `socket_count` has dropped. It may free the lane. */
void fo_lane_review(fo_lane *lane);

/* Has the `settle` hook called for the lane before the loop is next polled. */
void fo_lane_unsettle(fo_lane *lane);

static inline bool fo_lane_has_idle_socket(const fo_lane *lane) {
  return lane->transfers < lane->socket_count;
}

/* Lets libcurl act on a socket, or on CURL_SOCKET_TIMEOUT, and reports finished transfers. */
void fo_shard_drive(fo_shard *shard, curl_socket_t descriptor, int events);

#endif

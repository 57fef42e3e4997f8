/* The connection pool. libcurl's own cannot be told which connection to use or to close, and walks
 * them all for each request. So each connection here has a libcurl cache to itself, in a share, and
 * libcurl may open no other in its place: the pool alone chooses, and knows where each request is.
 *
 * An origin stands for the requests that could use the same connection. It lasts while it has a
 * claim or a connection, and is then cached for its addresses and its TLS session. */
#ifndef FO_HTTP_POOL_H
#define FO_HTTP_POOL_H

#include "http/curl/easy.h"
#include "http/curl/handshake.h"
#include "http/curl/multi.h"
#include "http/curl/quirks.h"

typedef struct fo_origin fo_origin;
typedef struct fo_connections fo_connections;

typedef enum fo_connection_state {
  FO_CONNECTION_OPENING,
  FO_CONNECTION_OPEN,
  FO_CONNECTION_RETIRED /* it takes no new request, and closes when it has none */
} fo_connection_state;

typedef struct fo_connection {
  fo_connection_state state;
  fo_origin *origin;
  fo_link in_origin; /* among the idle, or the shared that have room */
  fo_link in_pool;   /* among the idle, or those to close */
  CURLSH *share;
  fo_sockets sockets;
  fo_handshake handshake;
  fo_link claims;
  fo_link spares; /* easy handles */
  bool http2;
  int load, capacity; /* how many claims it has, and may have */
  int requests_left;
  fo_time keep_alive; /* how long it may be idle */
  fo_time idle_since;
  char peer[sizeof((fo_connection_info *)0)->peer];
} fo_connection;

/* A request's place in the pool. */
typedef struct fo_claim {
  fo_link link; /* in its origin while it waits, and then in its connection */
  fo_origin *origin;
  fo_connection *connection;
  bool repeatable; /* the request can be sent again if the connection turns out to be dead */
  bool shares;     /* it may be one stream among others */
  bool needs_new;  /* no connection that is open already will do */
} fo_claim;

/* Called from an action or from the loop. After `denied`, the claim must have been closed. */
typedef struct fo_claim_hooks {
  void (*granted)(fo_claim *claim);
  void (*denied)(fo_claim *claim, const fo_transfer_end *failure);
} fo_claim_hooks;

struct fo_connections {
  fo_multi multi;
  const fo_quirks *quirks;
  const fo_claim_hooks *hooks;
  fo_lru origins, names;
  fo_bytes key;
  fo_link idle;    /* longest first */
  fo_link closing; /* for `closer` */
  int count, idle_count, descriptor_limit;
  fo_action closer;
  fo_timer sweep;
};

/* `pool->multi` is the caller's to open first, and to close afterwards. */
void fo_connections_init(fo_connections *pool, const fo_claim_hooks *hooks);

/* Every claim must have been closed. */
void fo_connections_close(fo_connections *pool);

/* The multi's `unasked` hook. */
int fo_connection_unasked(fo_sockets *sockets, int events);

/* Returns false when out of memory. */
bool fo_claim_open(fo_connections *pool, fo_claim *claim, const fo_request *request);

/* Asks for a connection, from an action. It may be granted before this returns. */
void fo_claim_submit(fo_claim *claim);

/* Gives the claim up. It must have no connection. */
void fo_claim_close(fo_claim *claim);

typedef enum fo_release {
  FO_RELEASE_DONE,    /* the exchange was whole */
  FO_RELEASE_ABORTED, /* or it failed: the connection lasts only if it has other streams */
  FO_RELEASE_FULL,    /* libcurl would not put another request on it */
  FO_RELEASE_SILENT   /* nothing came on it for as long as the request waited */
} fo_release;

/* Gives the connection back. `descriptor` is its socket, if libcurl has it idle and it is not
 * kept yet. */
void fo_claim_release(fo_claim *claim, fo_release how, curl_socket_t descriptor);

/* Call when the claim's new connection is ready for its request. Allowed inside libcurl. */
void fo_claim_connected(fo_claim *claim, bool http2);

/* From now on, each request to the claim's origin has a connection to itself. */
void fo_claim_forbid_sharing(fo_claim *claim);

static inline fo_endpoint *fo_connection_endpoint(const fo_connection *connection) {
  return connection->handshake.endpoint;
}

#endif

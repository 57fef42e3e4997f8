/* Makes a TCP connection: looks the host up, and tries its addresses. The next one is tried as soon
 * as one fails or is slow to answer, and the first to connect wins. */
#ifndef FO_CONNECT_H
#define FO_CONNECT_H

#include "io/poller.h"
#include "sched/engine.h"

typedef union fo_address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} fo_address;

/* Returns whether the text is an IPv4 or IPv6 address. */
bool fo_address_parse(const char *text, int port, fo_address *address);

static inline socklen_t fo_address_size(const fo_address *address) {
  return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

typedef struct fo_destination {
  const char *host;
  int port;
  /* Sees each socket before it connects. A libuv error passes that address over. */
  int (*prepare)(void *data, int descriptor, int family);
  void *data;
} fo_destination;

typedef struct fo_connector fo_connector;

/* Called once, later, with the connection or with a libuv error. The owner takes the connection,
 * and sets its `ready` and `owner`. One that the peer has reset already comes with UV_ECONNRESET.
 */
typedef void fo_connect_callback(void *owner, int status, fo_poller *connection);

/* Returns 0, or a libuv error and makes nothing. The engine must have its loop. */
int fo_connector_start(fo_engine *engine, const fo_destination *to, fo_connect_callback *done,
                       void *owner, fo_connector **made);

/* Looks for a connection that the loop has yet to report, and calls back if there is one. */
void fo_connector_check(fo_connector *connector);

/* Allowed at any time, in the callback too. Zeroes `*connector`, which may be NULL already. */
void fo_connector_free(fo_connector **connector);

#endif

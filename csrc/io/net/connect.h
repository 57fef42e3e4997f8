/* Makes a TCP connection: looks the host up, and tries its addresses in turn. */
#ifndef FO_CONNECT_H
#define FO_CONNECT_H

#include "io/poller.h"
#include "sched/engine.h"

typedef struct fo_connector fo_connector;

/* Called once, from the loop, with the connection or with the last libuv error. The owner takes the
 * connection, and sets its `ready` and `owner`. */
typedef void fo_connect_callback(void *owner, int status, fo_poller *connection);

/* Returns 0, or a libuv error and makes nothing. The engine must have its loop. */
int fo_connector_start(fo_engine *engine, const char *host, int port, fo_connect_callback *done,
                       void *owner, fo_connector **made);

/* Allowed at any time, in the callback too. Zeroes `*connector`, which may be NULL already. */
void fo_connector_free(fo_connector **connector);

#endif

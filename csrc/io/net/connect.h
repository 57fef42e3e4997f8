/* Makes a TCP connection: looks the host up, and tries its addresses in turn. */
#ifndef FO_DIAL_H
#define FO_DIAL_H

#include "io/poller.h"
#include "sched/engine.h"

typedef struct fo_dial fo_dial;

/* Called once, from the loop, with the connection or with the last libuv error. The owner takes the
 * connection, and sets its `ready` and `owner`. */
typedef void fo_dial_callback(void *owner, int status, fo_poller *connection);

/* Returns 0, or a libuv error and makes nothing. The engine must have its loop. */
int fo_dial_start(fo_engine *engine, const char *host, int port, fo_dial_callback *done,
                  void *owner, fo_dial **made);

/* Allowed at any time, in the callback too. Zeroes `*dial`, which may be NULL already. */
void fo_dial_free(fo_dial **dial);

#endif

/* A non-blocking descriptor on the loop. It knows neither Lua nor the engine. */
#ifndef FO_POLLER_H
#define FO_POLLER_H

#include <uv.h>

/* An error on the descriptor stops the watch, and comes with UV_READABLE and UV_WRITABLE. */
enum { FO_POLL_ERROR = 1 << 8 };

typedef void fo_poller_callback(void *owner, int events);

typedef struct fo_poller {
  uv_poll_t handle;
  int descriptor;
  int events; /* those being watched */
  fo_poller_callback *ready;
  void *owner;
} fo_poller;

/* Makes the descriptor non-blocking for good. Returns 0 or a libuv error: UV_EEXIST if it has a
 * poller already, UV_EPERM for a regular file. */
int fo_poller_new(uv_loop_t *loop, int descriptor, fo_poller_callback *ready, void *owner,
                  fo_poller **made);

/* A change costs two system calls, so owners leave an event watched until it comes unasked. */
void fo_poller_watch(fo_poller *poller, int events);

/* Both zero `*poller`, which may be NULL already. Only the second closes the descriptor. */
void fo_poller_free(fo_poller **poller);
void fo_poller_close(fo_poller **poller);

#endif

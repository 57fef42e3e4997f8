/* A non-blocking descriptor on the loop. It knows neither Lua nor the engine. */
#ifndef FO_POLLER_H
#define FO_POLLER_H

#include <uv.h>

/* `events` are UV_READABLE and UV_WRITABLE; an error on the descriptor shows as both. */
typedef void fo_poller_callback(void *owner, int events);

typedef struct fo_poller {
  uv_poll_t handle;
  int descriptor;
  int events; /* those being watched */
  fo_poller_callback *ready;
  void *owner;
} fo_poller;

/* Returns 0 and takes the descriptor, or returns a libuv error and leaves it to the caller. */
int fo_poller_new(uv_loop_t *loop, int descriptor, fo_poller_callback *ready, void *owner,
                  fo_poller **made);

/* A change costs two system calls, so owners leave an event watched until it comes unasked. */
void fo_poller_watch(fo_poller *poller, int events);

/* Closes the descriptor at once and zeroes `*poller`, which may be NULL already. */
void fo_poller_close(fo_poller **poller);

#endif

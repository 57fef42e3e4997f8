#include "io/poller.h"

#include <stdlib.h>
#include <unistd.h>

static void polled(uv_poll_t *handle, int status, int events) {
  fo_poller *poller = handle->data;
  if (status < 0) {
    poller->events = 0; /* libuv has stopped the handle */
    events = FO_POLL_ERROR | UV_READABLE | UV_WRITABLE;
  }
  poller->ready(poller->owner, events);
}

static void closed(uv_handle_t *handle) {
  free(handle->data);
}

int fo_poller_new(uv_loop_t *loop, int descriptor, fo_poller_callback *ready, void *owner,
                  fo_poller **made) {
  fo_poller *poller = malloc(sizeof *poller);
  if (!poller)
    return UV_ENOMEM;
  *poller = (fo_poller){.descriptor = descriptor, .ready = ready, .owner = owner};
  int status = uv_poll_init(loop, &poller->handle, descriptor);
  if (status < 0) {
    free(poller);
    return status;
  }
  poller->handle.data = poller;
  *made = poller;
  return 0;
}

void fo_poller_watch(fo_poller *poller, int events) {
  if (events != poller->events) {
    poller->events = events;
    uv_poll_start(&poller->handle, events, polled);
  }
}

void fo_poller_free(fo_poller **poller) {
  if (*poller)
    uv_close((uv_handle_t *)&(*poller)->handle, closed);
  *poller = NULL;
}

void fo_poller_close(fo_poller **poller) {
  int descriptor = *poller ? (*poller)->descriptor : -1;
  fo_poller_free(poller);
  if (descriptor >= 0)
    close(descriptor);
}

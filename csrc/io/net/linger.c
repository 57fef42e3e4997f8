#include "io/net/linger.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "sched/sched.h"

/* Tickets come together, one round trip after the handshake. */
#define QUIET (50 * FO_MILLISECOND)
#define LONGEST (2 * FO_SECOND)

enum { FIRST_INTERVAL_MILLISECONDS = 5 };

typedef struct closing {
  fo_resource resource;
  fo_engine *engine;
  fo_tls_session *session;
  int descriptor;
  pid_t process;
  fo_timer timer;
  fo_time interval;
  fo_time quiet_at, deadline; /* of the system's clock */
} closing;

static bool all_delivered(const fo_tls_session *session, int descriptor) {
  int queued = 0;
  ioctl(descriptor, TIOCOUTQ, &queued);
  return queued == 0 && !fo_tls_has_unsent(session);
}

/* On a TCP socket, MSG_TRUNC discards the bytes instead of copying them. */
static ssize_t discard_input(int descriptor) {
  static char unused[16 << 10];
  ssize_t got = recv(descriptor, unused, sizeof unused, MSG_TRUNC);
  return got < 0 ? -errno : got;
}

static bool safe_to_close(closing *self) {
  fo_time now = fo_system_time();
  fo_tls_flush(self->session);
  ssize_t got = discard_input(self->descriptor);
  if (got > 0)
    self->quiet_at = now + QUIET;
  return (got <= 0 && got != UV_EAGAIN) || now >= self->deadline ||
         all_delivered(self->session, self->descriptor) ||
         (now >= self->quiet_at && !fo_tls_has_unsent(self->session));
}

static void finish(closing *self) {
  fo_resource_disown(&self->resource);
  fo_timer_stop(self->engine, &self->timer);
  fo_tls_session_free(&self->session);
  close(self->descriptor);
  free(self);
}

/* The interval doubles, so that a virtual clock that leaps ahead does not spin here. */
static void look(fo_engine *engine, fo_timer *timer) {
  closing *self = FO_CONTAINER(timer, closing, timer);
  if (safe_to_close(self)) {
    finish(self);
    return;
  }
  fo_timer_start_background(engine, timer, fo_after(fo_now(engine), self->interval), look);
  self->interval = fo_after(self->interval, self->interval);
}

/* A script often ends right after it has closed its socket. */
static void loop_closed(fo_resource *resource) {
  closing *self = FO_CONTAINER(resource, closing, resource);
  while (self->process == getpid() && !safe_to_close(self))
    poll(NULL, 0, FIRST_INTERVAL_MILLISECONDS);
  finish(self);
}

static bool resets_on_close(int descriptor) {
  struct linger option = {0};
  socklen_t size = sizeof option;
  return getsockopt(descriptor, SOL_SOCKET, SO_LINGER, &option, &size) == 0 && option.l_onoff;
}

void fo_linger(fo_engine *engine, fo_tls_session **session, fo_poller **connection) {
  int descriptor = (*connection)->descriptor;
  bool unread = fo_tls_only_written(*session);
  bool at_risk = unread && !all_delivered(*session, descriptor);
  fo_tls_shutdown(*session);
  closing *self = (at_risk || fo_tls_has_unsent(*session)) && !resets_on_close(descriptor)
                      ? malloc(sizeof *self)
                      : NULL;
  if (!self) {
    if (unread)
      discard_input(descriptor);
    return;
  }
  *self = (closing){.engine = engine,
                    .session = *session,
                    .descriptor = descriptor,
                    .process = getpid(),
                    .interval = FIRST_INTERVAL_MILLISECONDS * FO_MILLISECOND,
                    .quiet_at = FO_NEVER,
                    .deadline = fo_system_time() + LONGEST};
  *session = NULL;
  fo_poller_free(connection);
  fo_resource_init(&self->resource, loop_closed);
  if (fo_engine_own(engine, &self->resource) == 0)
    look(engine, &self->timer);
  else
    finish(self);
}

#include "io/net/connect.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/net/resolve.h"
#include "sched/sched.h"

enum { MOST_ADDRESSES = 32 };

/* As RFC 8305 advises. */
#define HEAD_START (250 * FO_MILLISECOND)

typedef struct attempt {
  fo_connector *connector;
  fo_poller *poller; /* while it is under way */
  fo_address address;
} attempt;

struct fo_connector {
  fo_resolve_request request;
  fo_engine *engine;
  fo_destination to;
  fo_connect_callback *done;
  void *owner;
  fo_timer head_start;
  int failure; /* the most telling so far */
  int count, tried, under_way;
  attempt attempts[MOST_ADDRESSES];
};

bool fo_address_parse(const char *text, int port, fo_address *address) {
  return uv_ip4_addr(text, port, &address->v4) == 0 || uv_ip6_addr(text, port, &address->v6) == 0;
}

static void attempt_ended(void *owner, int events);
static void head_start_over(fo_engine *engine, fo_timer *timer);

static int start_attempt(fo_connector *self, attempt *next) {
  fo_address *to = &next->address;
  int family = to->any.sa_family;
  *(family == AF_INET ? &to->v4.sin_port : &to->v6.sin6_port) = htons((uint16_t)self->to.port);
  int descriptor = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (descriptor < 0)
    return -errno;
  int status = self->to.prepare(self->to.data, descriptor, family);
  if (status == 0 && connect(descriptor, &to->any, fo_address_size(to)) != 0 &&
      errno != EINPROGRESS)
    status = -errno;
  if (status == 0)
    status = fo_poller_new(self->engine->loop, descriptor, attempt_ended, next, &next->poller);
  if (status < 0) {
    close(descriptor);
    return status;
  }
  next->connector = self;
  self->under_way++;
  fo_poller_watch(next->poller, UV_WRITABLE);
  return 0;
}

/* That this machine cannot use one family of addresses says nothing about the host. */
static void note_failure(fo_connector *self, int status) {
  bool unusable =
      status == UV_EAFNOSUPPORT || status == UV_ENETUNREACH || status == UV_EADDRNOTAVAIL;
  if (!self->failure || !unusable)
    self->failure = status;
}

/* Returns whether an attempt is under way. */
static bool try_next(fo_connector *self) {
  while (self->tried < self->count) {
    int status = start_attempt(self, &self->attempts[self->tried++]);
    if (status == 0)
      break;
    note_failure(self, status);
  }
  fo_time next = self->tried < self->count ? fo_now(self->engine) + HEAD_START : FO_NEVER;
  fo_timer_start_background(self->engine, &self->head_start, next, head_start_over);
  return self->under_way > 0;
}

static void carry_on(fo_connector *self) {
  if (try_next(self))
    return;
  assert(self->failure < 0);
  self->done(self->owner, self->failure, NULL);
}

static void head_start_over(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  carry_on(FO_CONTAINER(timer, fo_connector, head_start));
}

static void attempt_ended(void *owner, int events) {
  (void)events;
  attempt *ended = owner;
  fo_connector *self = ended->connector;
  fo_poller *connection = ended->poller;
  int error = 0;
  socklen_t size = sizeof error;
  if (getsockopt(connection->descriptor, SOL_SOCKET, SO_ERROR, &error, &size) != 0)
    error = errno;
  ended->poller = NULL;
  self->under_way--;
  /* A peer that accepts and then resets was reached: the first receive or send reports the rest. */
  if (error == 0 || error == ECONNRESET || error == EPIPE) {
    self->done(self->owner, error == ECONNRESET ? UV_ECONNRESET : 0, connection);
  } else {
    fo_poller_close(&connection);
    note_failure(self, -error);
    carry_on(self);
  }
}

static void looked_up(fo_resolve_request *request, int status, const struct addrinfo *found) {
  fo_connector *self = FO_CONTAINER(request, fo_connector, request);
  for (; found && self->count < MOST_ADDRESSES; found = found->ai_next)
    if (found->ai_addrlen <= sizeof(fo_address))
      memcpy(&self->attempts[self->count++].address, found->ai_addr, found->ai_addrlen);
  if (self->count == 0)
    self->failure = status < 0 ? status : UV_EAI_NONAME;
  carry_on(self);
}

int fo_connector_start(fo_engine *engine, const fo_destination *to, fo_connect_callback *done,
                       void *owner, fo_connector **made) {
  fo_connector *self = *made = malloc(sizeof *self);
  if (!self)
    return UV_ENOMEM;
  *self = (fo_connector){.engine = engine, .to = *to, .done = done, .owner = owner};
  fo_resolve_init(&self->request, looked_up);
  self->count = fo_address_parse(to->host, 0, &self->attempts[0].address);
  int status = self->count == 0 ? fo_resolve_start(engine, to->host, &self->request)
               : try_next(self) ? 0
                                : self->failure;
  if (status < 0)
    fo_connector_free(made);
  return status;
}

void fo_connector_check(fo_connector *connector) {
  for (int i = 0; i < connector->tried; i++) {
    attempt *each = &connector->attempts[i];
    if (each->poller &&
        poll(&(struct pollfd){.fd = each->poller->descriptor, .events = POLLOUT}, 1, 0) > 0) {
      attempt_ended(each, UV_WRITABLE);
      return;
    }
  }
}

void fo_connector_free(fo_connector **connector) {
  fo_connector *self = *connector;
  if (!self)
    return;
  fo_resolve_cancel(&self->request);
  fo_timer_stop(self->engine, &self->head_start);
  for (int i = 0; i < self->tried; i++)
    fo_poller_close(&self->attempts[i].poller);
  free(self);
  *connector = NULL;
}

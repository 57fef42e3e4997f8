#include "io/net/connect.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/net/resolve.h"

enum { MOST_ADDRESSES = 32 };

typedef union address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} address;

struct fo_connector {
  fo_resolve_request request;
  uv_loop_t *loop;
  fo_connect_callback *done;
  void *owner;
  fo_poller *attempt;
  uint16_t port;
  int count, tried;
  address addresses[MOST_ADDRESSES];
};

static void attempt_ended(void *owner, int events);

static int attempt(fo_connector *connector, address *to) {
  bool v4 = to->any.sa_family == AF_INET;
  *(v4 ? &to->v4.sin_port : &to->v6.sin6_port) = htons(connector->port);
  int descriptor = socket(to->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (descriptor < 0)
    return -errno;
  bool begun = connect(descriptor, &to->any, v4 ? sizeof to->v4 : sizeof to->v6) == 0 ||
               errno == EINPROGRESS;
  int status = begun ? fo_poller_new(connector->loop, descriptor, attempt_ended, connector,
                                     &connector->attempt)
                     : -errno;
  if (status < 0)
    close(descriptor);
  else
    fo_poller_watch(connector->attempt, UV_WRITABLE);
  return status;
}

/* Returns 0 if an attempt is under way, or else the last error. */
static int attempt_next(fo_connector *connector, int status) {
  while (status < 0 && connector->tried < connector->count)
    status = attempt(connector, &connector->addresses[connector->tried++]);
  return status;
}

static void carry_on(fo_connector *connector, int status) {
  status = attempt_next(connector, status);
  if (status < 0)
    connector->done(connector->owner, status, NULL);
}

static void attempt_ended(void *owner, int events) {
  (void)events;
  fo_connector *connector = owner;
  fo_poller *connection = connector->attempt;
  int error = 0;
  socklen_t size = sizeof error;
  if (getsockopt(connection->descriptor, SOL_SOCKET, SO_ERROR, &error, &size) != 0)
    error = errno;
  connector->attempt = NULL;
  /* A peer that accepts and then resets was reached: the first receive or send reports the rest. */
  if (error == 0 || error == ECONNRESET || error == EPIPE) {
    connector->done(connector->owner, 0, connection);
  } else {
    fo_poller_close(&connection);
    carry_on(connector, -error);
  }
}

static void looked_up(fo_resolve_request *request, int status, const struct addrinfo *found) {
  fo_connector *connector = FO_CONTAINER(request, fo_connector, request);
  for (; found && connector->count < MOST_ADDRESSES; found = found->ai_next)
    if (found->ai_addrlen <= sizeof(address))
      memcpy(&connector->addresses[connector->count++], found->ai_addr, found->ai_addrlen);
  carry_on(connector, status < 0 ? status : UV_EAI_NONAME);
}

int fo_connector_start(fo_engine *engine, const char *host, int port, fo_connect_callback *done,
                       void *owner, fo_connector **made) {
  fo_connector *connector = malloc(sizeof *connector);
  if (!connector)
    return UV_ENOMEM;
  *connector =
      (fo_connector){.loop = engine->loop, .done = done, .owner = owner, .port = (uint16_t)port};
  fo_resolve_init(&connector->request, looked_up);
  address *literal = connector->addresses;
  bool numeric = uv_ip4_addr(host, 0, &literal->v4) == 0 || uv_ip6_addr(host, 0, &literal->v6) == 0;
  int status =
      numeric ? attempt(connector, literal) : fo_resolve_start(engine, host, &connector->request);
  if (status < 0)
    fo_connector_free(&connector);
  *made = connector;
  return status;
}

void fo_connector_free(fo_connector **connector) {
  if (!*connector)
    return;
  fo_resolve_cancel(&(*connector)->request);
  fo_poller_close(&(*connector)->attempt);
  free(*connector);
  *connector = NULL;
}

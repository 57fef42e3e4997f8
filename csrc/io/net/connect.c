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

struct fo_dial {
  fo_lookup_request request;
  uv_loop_t *loop;
  fo_dial_callback *done;
  void *owner;
  fo_poller *attempt;
  uint16_t port;
  int count, tried;
  address addresses[MOST_ADDRESSES];
};

static void attempt_ended(void *owner, int events);

static int attempt(fo_dial *dial, address *to) {
  bool v4 = to->any.sa_family == AF_INET;
  *(v4 ? &to->v4.sin_port : &to->v6.sin6_port) = htons(dial->port);
  int descriptor = socket(to->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (descriptor < 0)
    return -errno;
  bool begun = connect(descriptor, &to->any, v4 ? sizeof to->v4 : sizeof to->v6) == 0 ||
               errno == EINPROGRESS;
  int status =
      begun ? fo_poller_new(dial->loop, descriptor, attempt_ended, dial, &dial->attempt) : -errno;
  if (status < 0)
    close(descriptor);
  else
    fo_poller_watch(dial->attempt, UV_WRITABLE);
  return status;
}

/* Returns 0 if an attempt is under way, or else the last error. */
static int attempt_next(fo_dial *dial, int status) {
  while (status < 0 && dial->tried < dial->count)
    status = attempt(dial, &dial->addresses[dial->tried++]);
  return status;
}

static void carry_on(fo_dial *dial, int status) {
  status = attempt_next(dial, status);
  if (status < 0)
    dial->done(dial->owner, status, NULL);
}

static void attempt_ended(void *owner, int events) {
  (void)events;
  fo_dial *dial = owner;
  fo_poller *connection = dial->attempt;
  int error = 0;
  socklen_t size = sizeof error;
  if (getsockopt(connection->descriptor, SOL_SOCKET, SO_ERROR, &error, &size) != 0)
    error = errno;
  dial->attempt = NULL;
  /* A peer that accepts and then resets was reached: the first receive or send reports the rest. */
  if (error == 0 || error == ECONNRESET || error == EPIPE) {
    dial->done(dial->owner, 0, connection);
  } else {
    fo_poller_close(&connection);
    carry_on(dial, -error);
  }
}

static void looked_up(fo_lookup_request *request, int status, const struct addrinfo *found) {
  fo_dial *dial = FO_CONTAINER(request, fo_dial, request);
  for (; found && dial->count < MOST_ADDRESSES; found = found->ai_next)
    if (found->ai_addrlen <= sizeof(address))
      memcpy(&dial->addresses[dial->count++], found->ai_addr, found->ai_addrlen);
  carry_on(dial, status < 0 ? status : UV_EAI_NONAME);
}

int fo_dial_start(fo_engine *engine, const char *host, int port, fo_dial_callback *done,
                  void *owner, fo_dial **made) {
  fo_dial *dial = malloc(sizeof *dial);
  if (!dial)
    return UV_ENOMEM;
  *dial = (fo_dial){.loop = engine->loop, .done = done, .owner = owner, .port = (uint16_t)port};
  dial->request.answer = looked_up;
  fo_list_init(&dial->request.link);
  address *literal = dial->addresses;
  bool numeric = uv_ip4_addr(host, 0, &literal->v4) == 0 || uv_ip6_addr(host, 0, &literal->v6) == 0;
  int status = numeric ? attempt(dial, literal) : fo_lookup_start(engine, host, &dial->request);
  if (status < 0)
    fo_dial_free(&dial);
  *made = dial;
  return status;
}

void fo_dial_free(fo_dial **dial) {
  if (!*dial)
    return;
  fo_list_remove(&(*dial)->request.link);
  fo_poller_close(&(*dial)->attempt);
  free(*dial);
  *dial = NULL;
}

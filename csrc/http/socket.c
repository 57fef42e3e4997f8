#include "http/socket.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  /* libcurl reads one small buffer for each call, so a fast body gets several calls an event. */
  READS_PER_EVENT = 16,
  PROBE_LIMIT = 256
};

typedef enum socket_state {
  SOCKET_LIVE,
  SOCKET_HUNG_UP,     /* it waits for libcurl to find it dead */
  SOCKET_DISINHERITED /* the descriptor is closed already */
} socket_state;

struct fo_socket {
  uv_poll_t watcher; /* its close callback frees the socket */
  fo_link in_shard, in_lane;
  fo_shard *shard;
  fo_lane *lane; /* NULL for a descriptor that is libcurl's own */
  int descriptor;
  int wanted, armed; /* libuv events: what libcurl asks for, and what is registered */
  int idle_sweeps;
  fo_time idle_since; /* as first seen by a sweep */
  socket_state state;
};

static void on_event(uv_poll_t *watcher, int status, int events);

/* Each uv_poll_start costs two system calls, even for the same events. */
static void arm(fo_socket *socket, int events) {
  if (socket->armed == events)
    return;
  socket->armed = events;
  if (events)
    uv_poll_start(&socket->watcher, events, on_event);
  else
    uv_poll_stop(&socket->watcher);
}

static bool is_idle(const fo_socket *socket) {
  return socket->lane && socket->state == SOCKET_LIVE && !socket->wanted && !socket->shard->paused;
}

/* Older libcurls take a connection with unread bytes for a live one, and would answer the next
 * request with them, so those are discarded too. */
static void hang_up(fo_socket *socket) {
  char unread[4096];
  arm(socket, 0);
  socket->state = SOCKET_HUNG_UP;
  shutdown(socket->descriptor, SHUT_RDWR);
  while (recv(socket->descriptor, unread, sizeof unread, MSG_DONTWAIT) > 0)
    continue;
}

/* An HTTP/2 server may speak at any time; any other has nothing to say between requests. */
static bool may_speak_unasked(const fo_socket *socket) {
  return socket->lane->protocol != FO_PROTOCOL_SERIAL || socket->shard->family.exclusive;
}

static void on_unwanted_event(fo_socket *socket, bool closed) {
  if (!is_idle(socket))
    arm(socket, 0);
  else if (closed || !may_speak_unasked(socket))
    hang_up(socket);
  else
    arm(socket, UV_DISCONNECT);
}

static void on_event(uv_poll_t *watcher, int status, int events) {
  fo_socket *socket = watcher->data;
  if (status < 0)
    socket->armed = 0; /* libuv has stopped the watcher */
  if (!socket->wanted) {
    on_unwanted_event(socket, status < 0 || (events & UV_DISCONNECT));
    return;
  }
  /* With the error alone, libcurl would give up without reading a response that came before it. */
  int flags = status < 0 ? CURL_CSELECT_ERR | CURL_CSELECT_IN : 0;
  if (events & UV_READABLE)
    flags |= CURL_CSELECT_IN;
  if (events & UV_WRITABLE)
    flags |= CURL_CSELECT_OUT;

  fo_connections *connections = socket->shard->connections;
  int reads = 0;
  do {
    connections->flowing = false;
    fo_shard_drive(socket->shard, socket->descriptor, flags);
  } while (connections->flowing && (socket->wanted & UV_READABLE) && ++reads < READS_PER_EVENT);
  if (socket->wanted)
    arm(socket, socket->wanted);
}

static fo_socket *find(const fo_connections *connections, int descriptor) {
  return (size_t)descriptor < connections->socket_slots ? connections->sockets[descriptor] : NULL;
}

static bool make_slot(fo_connections *connections, size_t descriptor) {
  size_t old = connections->socket_slots;
  if (descriptor < old)
    return true;
  size_t slots = 2 * descriptor + 64;
  fo_socket **sockets = realloc(connections->sockets, slots * sizeof(fo_socket *));
  if (!sockets)
    return false;
  memset(sockets + old, 0, (slots - old) * sizeof(fo_socket *));
  connections->sockets = sockets;
  connections->socket_slots = slots;
  return true;
}

static void free_socket(uv_handle_t *watcher) {
  free(watcher->data);
}

/* The watcher goes before the descriptor, whose number may be in use again within this turn. */
static void drop(fo_socket *socket) {
  fo_connections *connections = socket->shard->connections;
  connections->sockets[socket->descriptor] = NULL;
  socket->wanted = 0;
  fo_list_remove(&socket->in_shard);
  uv_close((uv_handle_t *)&socket->watcher, free_socket);
  if (!socket->lane)
    return;
  if (socket->state != SOCKET_DISINHERITED)
    close(socket->descriptor);
  fo_list_remove(&socket->in_lane);
  connections->socket_count--;
  socket->shard->socket_count--;
  socket->lane->socket_count--;
  fo_lane_review(socket->lane);
}

static fo_socket *adopt(fo_shard *shard, int descriptor) {
  fo_connections *connections = shard->connections;
  if (!make_slot(connections, (size_t)descriptor))
    return NULL;
  fo_socket *socket = calloc(1, sizeof *socket);
  if (!socket || uv_poll_init(connections->loop, &socket->watcher, descriptor) != 0) {
    free(socket);
    return NULL;
  }
  socket->watcher.data = socket;
  socket->shard = shard;
  socket->descriptor = descriptor;
  fo_list_append(&shard->sockets, &socket->in_shard);
  connections->sockets[descriptor] = socket;
  return socket;
}

int fo_socket_open(fo_lane *lane, const struct curl_sockaddr *address) {
  int descriptor =
      socket(address->family, address->socktype | SOCK_CLOEXEC | SOCK_NONBLOCK, address->protocol);
  if (descriptor < 0)
    return -errno;
  fo_socket *opened = adopt(lane->shard, descriptor);
  if (!opened) {
    close(descriptor);
    return UV_ENOMEM;
  }
  opened->lane = lane;
  fo_list_append(&lane->sockets, &opened->in_lane);
  lane->socket_count++;
  lane->shard->socket_count++;
  lane->shard->connections->socket_count++;
  return descriptor;
}

int fo_socket_close(void *data, curl_socket_t descriptor) {
  fo_socket *socket = find(data, descriptor);
  if (socket)
    drop(socket);
  return 0;
}

int fo_socket_watch(CURL *easy, curl_socket_t descriptor, int what, void *data, void *assigned) {
  (void)easy;
  (void)assigned;
  fo_shard *shard = data;
  fo_socket *socket = find(shard->connections, descriptor);
  if (what == CURL_POLL_REMOVE) {
    if (socket && !socket->lane)
      drop(socket);
    else if (socket)
      socket->wanted = 0;
    return 0;
  }
  /* Returning an error would end every transfer of the shard. One that cannot be watched is left
   * to libcurl's timer and to its deadline. */
  if (!socket && !(socket = adopt(shard, descriptor)))
    return 0;
  socket->wanted =
      (what & CURL_POLL_IN ? UV_READABLE : 0) | (what & CURL_POLL_OUT ? UV_WRITABLE : 0);
  socket->idle_sweeps = 0;
  arm(socket, socket->wanted);
  return 0;
}

void fo_sockets_probe(fo_lane *lane) {
  struct pollfd probes[PROBE_LIMIT];
  nfds_t count = 0;
  FO_EACH(link, &lane->sockets) {
    fo_socket *socket = FO_CONTAINER(link, fo_socket, in_lane);
    short events = may_speak_unasked(socket) ? POLLRDHUP : POLLRDHUP | POLLIN;
    if (is_idle(socket) && count < PROBE_LIMIT)
      probes[count++] = (struct pollfd){.fd = socket->descriptor, .events = events};
  }
  if (!count || poll(probes, count, 0) <= 0)
    return;
  for (nfds_t i = 0; i < count; i++) {
    if (probes[i].revents)
      hang_up(find(lane->shard->connections, probes[i].fd));
  }
}

void fo_sockets_expire(fo_shard *shard) {
  fo_time now = fo_now(shard->connections->engine);
  FO_EACH(link, &shard->sockets) {
    fo_socket *socket = FO_CONTAINER(link, fo_socket, in_shard);
    if (!is_idle(socket))
      socket->idle_sweeps = 0;
    else if (socket->idle_sweeps++ == 0)
      socket->idle_since = now;
    else if (now - socket->idle_since >= FO_IDLE_LIFETIME)
      hang_up(socket);
  }
}

void fo_sockets_release(fo_shard *shard) {
  while (!fo_list_empty(&shard->sockets))
    drop(FO_CONTAINER(shard->sockets.next, fo_socket, in_shard));
}

void fo_sockets_disinherit(fo_connections *connections) {
  for (size_t i = 0; i < connections->socket_slots; i++) {
    fo_socket *socket = connections->sockets[i];
    if (socket && socket->lane) {
      close(socket->descriptor);
      socket->state = SOCKET_DISINHERITED;
    }
  }
}

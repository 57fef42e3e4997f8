#include "http/curl/socket.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PROBE_LIMIT = 256, DRAIN_LIMIT = 1024, FLOOD_READS = 2 };

typedef enum socket_state {
  SOCKET_NEW,
  SOCKET_LIVE,
  SOCKET_HUNG_UP, /* it waits for libcurl to find it dead */
  SOCKET_CLOSED   /* the descriptor is closed already */
} socket_state;

struct fo_socket {
  uv_poll_t watcher; /* made when first needed, which sets its `data` */
  fo_link in_shard, in_lane;
  fo_shard *shard;
  fo_lane *lane;      /* NULL for a descriptor that is libcurl's own */
  const void *opener; /* until it is confirmed */
  ino_t inode;
  int descriptor;
  int local_port;    /* 0 for a Unix socket */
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
  if (!socket->watcher.data &&
      uv_poll_init(socket->shard->connections->loop, &socket->watcher, socket->descriptor) != 0)
    return;
  socket->watcher.data = socket;
  socket->armed = events;
  if (events)
    uv_poll_start(&socket->watcher, events, on_event);
  else
    uv_poll_stop(&socket->watcher);
}

/* Keeps the counts of the lane and the shard. */
static void set_state(fo_socket *socket, socket_state state) {
  if (socket->lane)
    socket->lane->connected += (state == SOCKET_LIVE) - (socket->state == SOCKET_LIVE);
  socket->shard->hung_up += (state == SOCKET_HUNG_UP) - (socket->state == SOCKET_HUNG_UP);
  socket->state = state;
}

static bool is_idle(const fo_socket *socket) {
  return socket->state == SOCKET_LIVE && !socket->wanted && !socket->shard->paused;
}

/* Older libcurls take a connection with unread bytes for a live one, and would answer the next
 * request with them, so those are discarded too. */
static void hang_up(fo_socket *socket) {
  char unread[4096];
  arm(socket, 0);
  set_state(socket, SOCKET_HUNG_UP);
  shutdown(socket->descriptor, SHUT_RDWR);
  while (recv(socket->descriptor, unread, sizeof unread, MSG_DONTWAIT) > 0)
    continue;
}

/* An HTTP/2 server may speak at any time; any other has nothing to say between requests. */
static bool may_speak_unasked(const fo_socket *socket) {
  return socket->lane->protocol != FO_PROTOCOL_SERIAL || socket->shard->family.exclusive;
}

/* An event may be stale: driving one socket also runs libcurl's timers, which read from others. */
static bool has_news(const fo_socket *socket) {
  char byte = 0;
  return recv(socket->descriptor, &byte, 1, MSG_PEEK | MSG_DONTWAIT) >= 0 || errno != EAGAIN;
}

static void on_unwanted_event(fo_socket *socket, int events) {
  if (!is_idle(socket))
    arm(socket, 0);
  else if (!(events & UV_DISCONNECT) && !has_news(socket))
    arm(socket, UV_READABLE);
  else if ((events & UV_DISCONNECT) || !may_speak_unasked(socket))
    hang_up(socket);
  else
    arm(socket, UV_DISCONNECT);
}

static void on_event(uv_poll_t *watcher, int status, int events) {
  fo_socket *socket = watcher->data;
  if (status < 0)
    socket->armed = 0; /* libuv has stopped the watcher */
  if (!socket->wanted) {
    on_unwanted_event(socket, status < 0 ? UV_DISCONNECT : events);
    return;
  }
  /* With the error alone, libcurl would not read a response that came before it, nor try the write
   * that tells an upload to stop. */
  int flags = status < 0 ? CURL_CSELECT_ERR | CURL_CSELECT_IN | CURL_CSELECT_OUT : 0;
  if (events & UV_READABLE)
    flags |= CURL_CSELECT_IN;
  if (events & UV_WRITABLE)
    flags |= CURL_CSELECT_OUT;

  fo_shard_drive(socket->shard, socket->descriptor, flags);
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
  fo_lane *lane = socket->lane;
  int descriptor = lane && socket->state != SOCKET_CLOSED ? socket->descriptor : -1;
  set_state(socket, SOCKET_CLOSED);
  if (lane)
    fo_list_remove(&socket->in_lane);
  if (socket->watcher.data)
    uv_close((uv_handle_t *)&socket->watcher, free_socket);
  else
    free(socket);
  if (descriptor >= 0)
    close(descriptor);
  if (!lane)
    return;
  connections->socket_count--;
  lane->shard->socket_count--;
  lane->socket_count--;
  fo_lane_review(lane);
}

static ino_t inode_of(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

/* Drops a socket that libcurl has closed by itself, and returns whether it is still there. */
static bool survives(fo_socket *socket) {
  if (!socket->opener || inode_of(socket->descriptor) == socket->inode)
    return true;
  set_state(socket, SOCKET_CLOSED);
  drop(socket);
  return false;
}

static fo_socket *adopt(fo_shard *shard, int descriptor) {
  fo_connections *connections = shard->connections;
  fo_socket *socket = make_slot(connections, (size_t)descriptor) ? calloc(1, sizeof *socket) : NULL;
  if (!socket)
    return NULL;
  socket->shard = shard;
  socket->descriptor = descriptor;
  fo_list_append(&shard->sockets, &socket->in_shard);
  connections->sockets[descriptor] = socket;
  return socket;
}

int fo_socket_open(fo_lane *lane, const struct curl_sockaddr *address, const void *opener) {
  int descriptor =
      socket(address->family, address->socktype | SOCK_CLOEXEC | SOCK_NONBLOCK, address->protocol);
  if (descriptor < 0)
    return -errno;
  /* If libcurl has just closed this number, it takes the new socket for the one being watched. */
  fo_socket *stale = find(lane->shard->connections, descriptor);
  int wanted = stale ? stale->wanted : 0;
  if (stale) {
    set_state(stale, SOCKET_CLOSED);
    drop(stale);
  }
  fo_socket *opened = adopt(lane->shard, descriptor);
  if (!opened) {
    close(descriptor);
    return UV_ENOMEM;
  }
  opened->lane = lane;
  opened->opener = opener;
  opened->inode = inode_of(descriptor);
  opened->wanted = wanted;
  arm(opened, wanted);
  fo_list_append(&lane->sockets, &opened->in_lane);
  lane->socket_count++;
  lane->shard->socket_count++;
  lane->shard->connections->socket_count++;
  return descriptor;
}

static int port_of(int descriptor) {
  struct sockaddr_in6 address = {0}; /* an IPv4 address has its port in the same place */
  socklen_t size = sizeof address;
  getsockname(descriptor, (struct sockaddr *)&address, &size);
  return address.sin6_family == AF_UNIX ? 0 : ntohs(address.sin6_port);
}

void fo_sockets_confirm(fo_lane *lane, const void *opener) {
  for (fo_link *link = lane->sockets.next; link != &lane->sockets;) {
    fo_socket *socket = FO_CONTAINER(link, fo_socket, in_lane);
    link = link->next;
    if (socket->opener == opener && survives(socket)) {
      socket->opener = NULL;
      socket->local_port = port_of(socket->descriptor);
      if (socket->state == SOCKET_NEW)
        set_state(socket, SOCKET_LIVE);
    }
  }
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
  if (socket && !survives(socket))
    socket = NULL;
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

bool fo_sockets_hung_up(const fo_shard *shard, int local_port) {
  if (!shard->hung_up)
    return false;
  bool found = false;
  FO_EACH(link, &shard->sockets) {
    const fo_socket *socket = FO_CONTAINER(link, fo_socket, in_shard);
    if (socket->state == SOCKET_NEW || socket->local_port != (local_port > 0 ? local_port : 0))
      continue;
    /* Connections can share a port, and then there is no telling which is meant. */
    if (socket->state != SOCKET_HUNG_UP)
      return false;
    found = true;
  }
  return found;
}

static int find_backlogged(const fo_shard *shard, int local_port) {
  FO_EACH(link, &shard->sockets) {
    const fo_socket *socket = FO_CONTAINER(link, fo_socket, in_shard);
    int unread = 0;
    if (socket->local_port == local_port && (socket->wanted & UV_READABLE) &&
        ioctl(socket->descriptor, FIONREAD, &unread) == 0 && unread)
      return socket->descriptor;
  }
  return -1;
}

bool fo_sockets_backlogged(const fo_shard *shard, int local_port) {
  return find_backlogged(shard, local_port) >= 0;
}

void fo_sockets_drain(fo_shard *shard, int local_port) {
  for (int reads = 0; reads < DRAIN_LIMIT; reads++) {
    int descriptor = find_backlogged(shard, local_port);
    if (descriptor < 0)
      return;
    fo_shard_drive(shard, descriptor, CURL_CSELECT_IN);
    /* A sender that had filled our buffer needs a moment to hear that there is room again. */
    if (reads >= FLOOD_READS && find(shard->connections, descriptor))
      poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, 1);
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
    if (socket && socket->lane && survives(socket)) {
      close(socket->descriptor);
      set_state(socket, SOCKET_CLOSED);
    }
  }
}

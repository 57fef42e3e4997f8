#include "http/curl/multi.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "http/curl/quirks.h"
#include "io/poller.h"
#include "tls/context.h"

enum { LARGEST_BATCH = 16 };

/* Past this many, sockets that wait for their turn are not watched, or each poll would list them.
 */
enum { WATCHED_BACKLOG = 256 };

#define RECENT (5 * FO_MILLISECOND)
#define WRITE_PAUSE (10 * FO_MILLISECOND)

struct fo_socket {
  fo_multi *multi;
  fo_poller *poller; /* NULL once a fork has closed the descriptor */
  fo_sockets *owner; /* or NULL */
  fo_link link;      /* in the owner */
  fo_action action;
  fo_timer write_pause;
  int descriptor;
  int wanted; /* the libuv events that libcurl waits for */
  int events; /* those that have come, while the action is queued */
};

static fo_socket *find(const fo_multi *multi, int descriptor) {
  return (size_t)descriptor < multi->slots ? multi->sockets[descriptor] : NULL;
}

static bool is_kept(const fo_socket *socket) {
  return socket->owner && socket->owner->kept == socket;
}

static void watch(fo_socket *socket, int events) {
  if (socket && socket->poller)
    fo_poller_watch(socket->poller, events);
}

static void set_owner(fo_socket *socket, fo_sockets *owner) {
  if (socket->owner == owner)
    return;
  if (is_kept(socket))
    socket->owner->kept = NULL;
  fo_list_remove(&socket->link);
  socket->owner = owner;
  if (owner)
    fo_list_append(&owner->all, &socket->link);
}

static void drop(fo_socket *socket) {
  socket->multi->sockets[socket->descriptor] = NULL;
  socket->multi->backlog -= fo_action_queued(&socket->action);
  fo_action_cancel(&socket->action);
  fo_timer_stop(socket->multi->pacer->engine, &socket->write_pause);
  set_owner(socket, NULL);
  fo_poller_free(&socket->poller);
  free(socket);
}

static void drive(fo_multi *multi, curl_socket_t descriptor, int flags) {
  assert(multi->pacer->state == FO_PACER_RUNNING);
  int count = 0;
  multi->batch = 0;
  curl_multi_socket_action(multi->handle, descriptor, flags, &count);
  fo_tls_clear_errors();
  for (CURLMsg *message; (message = curl_multi_info_read(multi->handle, &count));) {
    if (message->msg == CURLMSG_DONE)
      multi->hooks->done(message->easy_handle, message->data.result);
  }
}

static void run_timeouts(fo_action *action) {
  fo_action_cancel(action);
  drive(FO_CONTAINER(action, fo_multi, timeouts), CURL_SOCKET_TIMEOUT, 0);
}

bool fo_multi_add(fo_multi *multi, CURL *easy, bool connects) {
  if (curl_multi_add_handle(multi->handle, easy) != CURLM_OK)
    return false;
  if (connects || ++multi->batch == LARGEST_BATCH)
    run_timeouts(&multi->timeouts);
  else
    fo_pacer_add(multi->pacer, FO_QUEUE_TRAFFIC, &multi->timeouts);
  return true;
}

static int64_t upload_progress(const fo_socket *socket) {
  return socket->owner ? socket->multi->hooks->upload_progress(socket->owner) : -1;
}

static void end_write_pause(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_socket *socket = FO_CONTAINER(timer, fo_socket, write_pause);
  if (socket->wanted)
    watch(socket, socket->wanted);
}

/* Until something is read, which may open the window, or for a moment. */
static void pause_writes(fo_socket *socket) {
  fo_engine *engine = socket->multi->pacer->engine;
  watch(socket, socket->wanted & ~UV_WRITABLE);
  fo_timer_start_background(engine, &socket->write_pause, fo_now(engine) + WRITE_PAUSE,
                            end_write_pause);
}

static void serve(fo_action *action) {
  fo_socket *socket = FO_CONTAINER(action, fo_socket, action);
  fo_multi *multi = socket->multi;
  int descriptor = socket->descriptor;
  int events = socket->events;
  socket->events = 0;
  multi->backlog--;
  if (!socket->wanted) {
    assert(is_kept(socket));
    watch(socket, multi->hooks->unasked(socket->owner, events));
    return;
  }
  int64_t progress = events == UV_WRITABLE ? upload_progress(socket) : -1;
  /* An error comes with both directions, so libcurl reads a response that arrived before it. */
  drive(multi, descriptor,
        (events & FO_POLL_ERROR ? CURL_CSELECT_ERR : 0) |
            (events & UV_READABLE ? CURL_CSELECT_IN : 0) |
            (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
  socket = find(multi, descriptor);
  if (!socket || !socket->wanted)
    return;
  if (progress >= 0 && progress == upload_progress(socket))
    pause_writes(socket);
  else
    watch(socket, socket->wanted);
}

static void on_event(void *owner, int events) {
  fo_socket *socket = owner;
  fo_multi *multi = socket->multi;
  socket->events |= events;
  if (socket->owner && (events & UV_READABLE))
    socket->owner->reads++;
  multi->backlog += !fo_action_queued(&socket->action);
  if (multi->backlog > WATCHED_BACKLOG)
    watch(socket, 0);
  fo_pacer_add(multi->pacer, FO_QUEUE_TRAFFIC, &socket->action);
  fo_pacer_run(multi->pacer);
}

static bool make_slot(fo_multi *multi, size_t descriptor) {
  if (descriptor < multi->slots)
    return true;
  size_t slots = 2 * descriptor + 64;
  fo_socket **sockets = realloc(multi->sockets, slots * sizeof(fo_socket *));
  if (!sockets)
    return false;
  memset(sockets + multi->slots, 0, (slots - multi->slots) * sizeof(fo_socket *));
  multi->sockets = sockets;
  multi->slots = slots;
  return true;
}

static fo_socket *find_or_add(fo_multi *multi, int descriptor) {
  fo_socket *socket = find(multi, descriptor);
  if (socket)
    return socket;
  socket = make_slot(multi, (size_t)descriptor) ? calloc(1, sizeof *socket) : NULL;
  if (!socket || fo_poller_new(multi->loop, descriptor, on_event, socket, &socket->poller) != 0) {
    free(socket);
    return NULL;
  }
  socket->multi = multi;
  socket->descriptor = descriptor;
  fo_list_init(&socket->link);
  fo_action_init(&socket->action, serve);
  return multi->sockets[descriptor] = socket;
}

/* A descriptor that cannot be watched is left to its transfer's deadline: an error returned to
 * libcurl would end every transfer. */
static void want(fo_multi *multi, int descriptor, int wanted, fo_sockets *owner) {
  fo_socket *socket = find_or_add(multi, descriptor);
  if (!socket)
    return;
  if (owner)
    set_owner(socket, owner);
  socket->wanted = wanted;
  watch(socket, wanted);
}

/* One that lost the race among a host's addresses may have been closed without a word. */
static void keep_if_connected(fo_socket *socket) {
  struct sockaddr_storage peer;
  if (socket->owner && socket->owner->connected && !socket->owner->kept &&
      getpeername(socket->descriptor, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0)
    socket->owner->kept = socket;
}

static int on_socket(CURL *easy, curl_socket_t descriptor, int what, void *data, void *assigned) {
  (void)assigned;
  fo_multi *multi = data;
  fo_socket *socket = find(multi, descriptor);
  int wanted = (what & CURL_POLL_IN ? UV_READABLE : 0) | (what & CURL_POLL_OUT ? UV_WRITABLE : 0);
  if (socket && !wanted)
    keep_if_connected(socket);
  if (wanted)
    want(multi, descriptor, wanted, multi->hooks->sockets_of(easy));
  else if (socket && is_kept(socket))
    socket->wanted = 0;
  else if (socket)
    drop(socket);
  return 0;
}

int fo_socket_open(fo_multi *multi, const struct curl_sockaddr *address) {
  int descriptor =
      socket(address->family, address->socktype | SOCK_CLOEXEC | SOCK_NONBLOCK, address->protocol);
  if (descriptor < 0)
    return -errno;
  /* libcurl may close a socket that failed to connect without a word. If the number comes back in
   * the same call, it takes the new socket for the one that is being watched. */
  fo_socket *stale = find(multi, descriptor);
  if (stale) {
    int wanted = stale->wanted;
    fo_sockets *owner = stale->owner;
    assert(wanted);
    drop(stale);
    want(multi, descriptor, wanted, owner);
  }
  return descriptor;
}

/* The poller goes first, since the number may be in use again within this turn of the loop. */
int fo_socket_close(void *data, curl_socket_t descriptor) {
  fo_socket *socket = find(data, descriptor);
  bool closed = socket && !socket->poller;
  if (socket)
    drop(socket);
  return closed ? 0 : close(descriptor);
}

bool fo_sockets_keep(fo_multi *multi, fo_sockets *sockets, int descriptor) {
  fo_socket *socket =
      descriptor == CURL_SOCKET_BAD ? sockets->kept : find_or_add(multi, descriptor);
  /* If libcurl still waits on it, it is saying goodbye. */
  if (!socket || socket->wanted)
    return false;
  set_owner(socket, sockets);
  sockets->kept = socket;
  watch(socket, UV_READABLE);
  return true;
}

fo_news fo_sockets_news(const fo_sockets *sockets, bool exact) {
  const fo_socket *socket = sockets->kept;
  if (!socket)
    return FO_NEWS_HUNG_UP;
  fo_time polled_at = (fo_time)uv_now(socket->multi->loop) * FO_MILLISECOND;
  if (!exact && !socket->events && socket->multi->pacer->now - polled_at < RECENT)
    return FO_NEWS_NONE;
  char byte = 0;
  ssize_t size = recv(socket->descriptor, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
  if (size > 0)
    return FO_NEWS_BYTES;
  return size < 0 && errno == EAGAIN ? FO_NEWS_NONE : FO_NEWS_HUNG_UP;
}

void fo_sockets_release(fo_sockets *sockets) {
  for (fo_link *link; (link = fo_list_shift(&sockets->all));) {
    fo_socket *socket = FO_CONTAINER(link, fo_socket, link);
    if (socket->wanted)
      set_owner(socket, NULL);
    else
      drop(socket);
  }
}

static void on_timer(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_multi *multi = FO_CONTAINER(timer, fo_multi, timer);
  fo_pacer_add(multi->pacer, FO_QUEUE_TRAFFIC, &multi->timeouts);
  fo_pacer_run(multi->pacer);
}

static int set_timer(CURLM *handle, long milliseconds, void *data) {
  (void)handle;
  fo_multi *multi = data;
  fo_engine *engine = multi->pacer->engine;
  if (milliseconds < 0)
    fo_timer_stop(engine, &multi->timer);
  else if (milliseconds == 0)
    fo_pacer_add(multi->pacer, FO_QUEUE_TRAFFIC, &multi->timeouts);
  else
    fo_timer_start_background(engine, &multi->timer, fo_now(engine) + milliseconds * FO_MILLISECOND,
                              on_timer);
  return 0;
}

bool fo_multi_init(fo_multi *multi, fo_engine *engine, uv_loop_t *loop,
                   const fo_multi_hooks *hooks) {
  fo_pacer *pacer = fo_pacer_of(engine);
  CURLM *handle = pacer ? curl_multi_init() : NULL;
  if (!handle)
    return false;
  *multi =
      (fo_multi){.pacer = fo_pacer_retain(pacer), .loop = loop, .hooks = hooks, .handle = handle};
  fo_action_init(&multi->timeouts, run_timeouts);
  curl_multi_setopt(handle, CURLMOPT_SOCKETFUNCTION, on_socket);
  curl_multi_setopt(handle, CURLMOPT_SOCKETDATA, multi);
  curl_multi_setopt(handle, CURLMOPT_TIMERFUNCTION, set_timer);
  curl_multi_setopt(handle, CURLMOPT_TIMERDATA, multi);
  fo_quirks_abandon_lookups(handle);
  return true;
}

void fo_multi_close(fo_multi *multi) {
  curl_multi_cleanup(multi->handle);
  fo_tls_clear_errors();
  for (size_t i = 0; i < multi->slots; i++) {
    if (multi->sockets[i])
      drop(multi->sockets[i]);
  }
  free(multi->sockets);
  fo_timer_stop(multi->pacer->engine, &multi->timer);
  fo_action_cancel(&multi->timeouts);
  fo_pacer_release(multi->pacer);
}

void fo_multi_forked(fo_multi *multi) {
  for (size_t i = 0; i < multi->slots; i++) {
    fo_socket *socket = multi->sockets[i];
    if (socket && socket->owner) {
      fo_poller_close(&socket->poller);
      socket->owner->kept = socket; /* so that it is still known when libcurl closes it */
    }
  }
}

/* The floor for keep-alive GETs: libcurl on bare epoll, with no Lua, deadlines or header parsing.
 *
 *   curl_loop BASE_URL IN_FLIGHT WARM_UP COUNT HTTP_VERSION CA_FILE
 *
 * Prints CPU microseconds per request. The process's exit frees everything. */

#include <curl/curl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

/* libcurl scans a multi handle's connections for each request, so each handle gets only a few. */
enum { HTTP1_SHARD_SIZE = 16, HTTP2_SHARD_SIZE = 32 };

enum { MAX_SOCKETS = 16384, MAX_EVENTS = 1024, MAX_URL = 128, BODY_PADDING = 100, TICK_MS = 100 };

typedef struct {
  CURLM *multi;
  bool due;     /* libcurl wants its timeout action now */
  bool touched; /* it may have finished transfers */
} shard;

typedef struct {
  CURL *easy;
  CURLU *address;
  size_t url_length, body_length;
  char url[MAX_URL];
  char body[MAX_URL + BODY_PADDING];
} transfer;

/* A socket stays in epoll between requests, which saves two system calls on each. */
typedef struct {
  shard *owner; /* NULL while libcurl has no use for the socket */
  uint32_t events;
} watcher;

static struct {
  int epoll;
  watcher watchers[MAX_SOCKETS];
  shard *shards;
  transfer *transfers;
  long shard_count, shard_size, in_flight;
  long unstarted, unfinished, serial;
  size_t base_length;
} loop;

static void require(bool condition, const char *failure) {
  if (!condition) {
    (void)fprintf(stderr, "curl_loop: %s\n", failure);
    exit(1);
  }
}

static void watch(int socket, uint32_t events) {
  watcher *entry = &loop.watchers[socket];
  if (entry->events == events)
    return;
  int operation = !events ? EPOLL_CTL_DEL : entry->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  struct epoll_event event = {.events = events, .data.fd = socket};
  require(epoll_ctl(loop.epoll, operation, socket, &event) == 0, "epoll_ctl failed");
  entry->events = events;
}

static int on_socket(CURL *easy, curl_socket_t socket, int what, void *owner, void *unused) {
  (void)easy, (void)unused;
  require(socket < MAX_SOCKETS, "too many sockets");
  loop.watchers[socket].owner = what == CURL_POLL_REMOVE ? NULL : owner;
  if (what != CURL_POLL_REMOVE)
    watch(socket, (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0));
  return 0;
}

static int on_close(void *unused, curl_socket_t socket) {
  (void)unused;
  loop.watchers[socket] = (watcher){0};
  return close(socket);
}

/* Later deadlines only guard connecting; the tick of an idle loop serves them. */
static int on_timer(CURLM *multi, long milliseconds, void *owner) {
  (void)multi;
  ((shard *)owner)->due = milliseconds == 0;
  return 0;
}

static size_t on_body(char *data, size_t size, size_t count, void *owner) {
  transfer *request = owner;
  size_t length = size * count;
  if (length > sizeof request->body - request->body_length)
    return 0;
  memcpy(request->body + request->body_length, data, length);
  request->body_length += length;
  return length;
}

static void start(shard *owner, transfer *request) {
  char *path = request->url + loop.base_length;
  int length = snprintf(path, MAX_URL - loop.base_length, "/item/%ld", ++loop.serial);
  request->url_length = loop.base_length + (size_t)length;
  request->body_length = 0;
  curl_url_set(request->address, CURLUPART_PATH, path, 0);
  require(curl_multi_add_handle(owner->multi, request->easy) == CURLM_OK, "cannot add a transfer");
  owner->due = true;
  loop.unstarted--;
}

static void finish(shard *owner, CURL *easy, CURLcode result) {
  transfer *request = NULL;
  long status = 0;
  curl_easy_getinfo(easy, CURLINFO_PRIVATE, &request);
  curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
  require(result == CURLE_OK, curl_easy_strerror(result));
  require(status == 200 && request->body_length == request->url_length + BODY_PADDING &&
              memcmp(request->body, request->url, request->url_length) == 0,
          "wrong response");
  curl_multi_remove_handle(owner->multi, easy);
  loop.unfinished--;
  if (loop.unstarted > 0)
    start(owner, request);
}

static void act(shard *owner, curl_socket_t socket, int events) {
  int running = 0;
  curl_multi_socket_action(owner->multi, socket, events, &running);
  owner->touched = true;
}

static void settle(shard *owner) {
  while (owner->touched || owner->due) {
    owner->touched = false;
    int left = 0;
    for (CURLMsg *done; (done = curl_multi_info_read(owner->multi, &left));)
      finish(owner, done->easy_handle, done->data.result);
    if (owner->due) {
      owner->due = false;
      act(owner, CURL_SOCKET_TIMEOUT, 0);
    }
  }
}

static void poll_once(void) {
  struct epoll_event events[MAX_EVENTS];
  int count = epoll_wait(loop.epoll, events, MAX_EVENTS, TICK_MS);
  for (int i = 0; i < count; i++) {
    int socket = events[i].data.fd;
    uint32_t ready = events[i].events;
    if (loop.watchers[socket].owner)
      act(loop.watchers[socket].owner, socket,
          (ready & EPOLLIN ? CURL_CSELECT_IN : 0) | (ready & EPOLLOUT ? CURL_CSELECT_OUT : 0) |
              (ready & (EPOLLERR | EPOLLHUP) ? CURL_CSELECT_ERR : 0));
    else
      watch(socket, 0);
  }
  for (long i = 0; i < loop.shard_count; i++) {
    loop.shards[i].due |= count == 0;
    settle(&loop.shards[i]);
  }
}

static void fetch(long count) {
  loop.unstarted = loop.unfinished = count;
  for (long i = 0; i < loop.in_flight && loop.unstarted > 0; i++)
    start(&loop.shards[i / loop.shard_size], &loop.transfers[i]);
  for (long i = 0; i < loop.shard_count; i++)
    settle(&loop.shards[i]);
  while (loop.unfinished > 0)
    poll_once();
}

static void open_shard(shard *owner) {
  owner->multi = curl_multi_init();
  curl_multi_setopt(owner->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
  curl_multi_setopt(owner->multi, CURLMOPT_SOCKETDATA, owner);
  curl_multi_setopt(owner->multi, CURLMOPT_TIMERFUNCTION, on_timer);
  curl_multi_setopt(owner->multi, CURLMOPT_TIMERDATA, owner);
  curl_multi_setopt(owner->multi, CURLMOPT_MAXCONNECTS, loop.shard_size);
}

static void open_transfer(transfer *request, const char *base, bool http2, const char *ca_file) {
  CURL *easy = request->easy = curl_easy_init();
  request->address = curl_url();
  memcpy(request->url, base, loop.base_length);
  require(curl_url_set(request->address, CURLUPART_URL, base, 0) == CURLUE_OK, "bad base URL");
  curl_easy_setopt(easy, CURLOPT_CURLU, request->address);
  curl_easy_setopt(easy, CURLOPT_PRIVATE, request);
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, request);
  curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, on_close);
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy, CURLOPT_PROXY, "");
  curl_easy_setopt(easy, CURLOPT_CAINFO, ca_file);
  curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
  curl_easy_setopt(easy, CURLOPT_PIPEWAIT, (long)http2);
  curl_easy_setopt(easy, CURLOPT_HTTP_VERSION,
                   (long)(http2 ? CURL_HTTP_VERSION_2TLS : CURL_HTTP_VERSION_1_1));
}

static double cpu_microseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
  require(argc == 7, "usage: curl_loop BASE_URL IN_FLIGHT WARM_UP COUNT HTTP_VERSION CA_FILE");
  long warm_up = strtol(argv[3], NULL, 10);
  long count = strtol(argv[4], NULL, 10);
  bool http2 = strcmp(argv[5], "2") == 0;
  loop.base_length = strlen(argv[1]);
  loop.in_flight = strtol(argv[2], NULL, 10);
  require(loop.base_length < MAX_URL / 2 && loop.in_flight > 0 && count > 0, "bad arguments");

  curl_global_init(CURL_GLOBAL_DEFAULT);
  loop.epoll = epoll_create1(0);
  loop.shard_size = http2 ? HTTP2_SHARD_SIZE : HTTP1_SHARD_SIZE;
  loop.shard_count = (loop.in_flight + loop.shard_size - 1) / loop.shard_size;
  loop.shards = calloc((size_t)loop.shard_count, sizeof *loop.shards);
  loop.transfers = calloc((size_t)loop.in_flight, sizeof *loop.transfers);
  require(loop.epoll >= 0 && loop.shards && loop.transfers, "cannot set up");
  for (long i = 0; i < loop.shard_count; i++)
    open_shard(&loop.shards[i]);
  for (long i = 0; i < loop.in_flight; i++)
    open_transfer(&loop.transfers[i], argv[1], http2, argv[6]);

  fetch(warm_up);
  double before = cpu_microseconds();
  fetch(count);
  printf("%f\n", (cpu_microseconds() - before) / (double)count);

  long version = 0;
  curl_easy_getinfo(loop.transfers[0].easy, CURLINFO_HTTP_VERSION, &version);
  require(version == (http2 ? CURL_HTTP_VERSION_2_0 : CURL_HTTP_VERSION_1_1), "wrong HTTP version");
  return 0;
}

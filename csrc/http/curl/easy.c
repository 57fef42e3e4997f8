#include "http/curl/easy.h"

#include <stdlib.h>

#include "http/curl/cookies.h"
#include "http/curl/quirks.h"
#include "http/text.h"
#include "sched/sched.h"

enum { PACED_BUFFER = 128 << 10, LONGEST_CONNECT_MILLISECONDS = 1 << 30 };

static bool set_connect_to(fo_easy *easy, const char *address) {
  char *entry = NULL;
  if (asprintf(&entry, "::%s", address) < 0)
    return false;
  easy->connect_to = curl_slist_append(NULL, entry);
  free(entry);
  return easy->connect_to && !curl_easy_setopt(easy->handle, CURLOPT_CONNECT_TO, easy->connect_to);
}

static bool set_up(fo_easy *easy, const fo_endpoint *endpoint, CURLSH *share) {
  CURL *handle = easy->handle;
  curl_easy_setopt(handle, CURLOPT_PRIVATE, easy);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, easy->error);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);
  curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(handle, CURLOPT_HTTP_CONTENT_DECODING, 0L);
  curl_easy_setopt(handle, CURLOPT_HTTP_VERSION,
                   fo_quirks_http_version(endpoint->http2, endpoint->secure));
  const char *path = fo_tls_option(&endpoint->route, FO_ROUTE_UNIX_SOCKET);
  const char *address = fo_tls_option(&endpoint->route, FO_ROUTE_CONNECT_TO);
  return !curl_easy_setopt(handle, CURLOPT_SHARE, share) &&
         !curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https") &&
         !curl_easy_setopt(handle, CURLOPT_NOPROXY, "") &&
         !curl_easy_setopt(handle, CURLOPT_PROXY, endpoint->proxy) &&
         !curl_easy_setopt(handle, CURLOPT_UNIX_SOCKET_PATH, path) &&
         (!address || set_connect_to(easy, address));
}

fo_easy *fo_easy_new(const fo_endpoint *endpoint, CURLSH *share) {
  fo_easy *easy = calloc(1, sizeof *easy);
  if (!easy)
    return NULL;
  easy->plain_get = true;
  if ((easy->handle = curl_easy_init()) && set_up(easy, endpoint, share))
    return easy;
  fo_easy_free(easy);
  return NULL;
}

void fo_easy_free(fo_easy *easy) {
  fo_easy_unload(easy);
  curl_easy_cleanup(easy->handle);
  curl_url_cleanup(easy->origin);
  curl_slist_free_all(easy->addresses);
  curl_slist_free_all(easy->connect_to);
  fo_bytes_free(&easy->headers);
  fo_bytes_free(&easy->proxy_headers);
  fo_bytes_free(&easy->readers);
  fo_bytes_free(&easy->cookies);
  free(easy);
}

fo_easy *fo_easy_of(CURL *handle) {
  char *data = NULL;
  curl_easy_getinfo(handle, CURLINFO_PRIVATE, &data);
  return (void *)data;
}

/* The call's own timer ends a slow connect. libcurl gets a little longer, and uses the figure only
 * to share the time among a host's addresses. */
bool fo_easy_connect(fo_easy *easy, const fo_endpoint *endpoint, fo_time timeout) {
  fo_time milliseconds = timeout / FO_MILLISECOND + 1000;
  if (milliseconds > LONGEST_CONNECT_MILLISECONDS)
    milliseconds = LONGEST_CONNECT_MILLISECONDS;
  curl_easy_setopt(easy->handle, CURLOPT_CONNECTTIMEOUT_MS, (long)milliseconds);
  if (!fo_endpoint_addresses(endpoint, &easy->addresses, &easy->choice))
    return false;
  /* libcurl runs every transfer whose timer is due in one call. In a burst, this timer would have
   * it take hundreds of handshakes a step further at once. */
  if (easy->choice != FO_CHOICE_OPEN)
    curl_easy_setopt(easy->handle, CURLOPT_HAPPY_EYEBALLS_TIMEOUT_MS, (long)milliseconds);
  return !curl_easy_setopt(easy->handle, CURLOPT_RESOLVE, easy->addresses);
}

static bool set_whole_url(fo_easy *easy, const fo_url *url) {
  curl_easy_setopt(easy->handle, CURLOPT_CURLU, NULL);
  curl_easy_setopt(easy->handle, CURLOPT_REQUEST_TARGET, NULL);
  curl_url_cleanup(easy->origin);
  easy->origin = NULL;
  fo_bytes text = {0};
  bool set = fo_url_write_private(url, &text) &&
             !curl_easy_setopt(easy->handle, CURLOPT_URL, fo_bytes_first(&text));
  fo_bytes_free(&text);
  return set;
}

static bool set_origin(fo_easy *easy, const char *url, size_t size) {
  char *text = strndup(url, size);
  easy->origin = curl_url();
  bool set = text && easy->origin && !curl_url_set(easy->origin, CURLUPART_URL, text, 0) &&
             !curl_easy_setopt(easy->handle, CURLOPT_URL, text) &&
             !curl_easy_setopt(easy->handle, CURLOPT_CURLU, easy->origin);
  free(text);
  return set;
}

/* Parsing a URL is a tenth of libcurl's work for a request. So the origin is parsed once, and the
 * rest goes to the wire as it is, unless libcurl needs to see it. Its copies lose an IPv6 zone. */
static bool set_url(fo_easy *easy, const fo_endpoint *endpoint, const fo_request *request) {
  const fo_url *url = &request->url;
  const char *target = fo_url_host(url) + strcspn(fo_url_host(url), "%/?");
  bool whole =
      *target != '/' || request->cookies || *endpoint->proxy || fo_bytes_size(&url->credentials);
  if (whole ||
      (!easy->origin && !set_origin(easy, fo_url_text(url), (size_t)(target - fo_url_text(url)))))
    return set_whole_url(easy, url);
  return !curl_easy_setopt(easy->handle, CURLOPT_REQUEST_TARGET, target);
}

typedef struct reader {
  fo_easy *easy;
  fo_source *source;
} reader;

static size_t read_source(char *out, size_t unit, size_t count, void *data) {
  reader *self = data;
  size_t size = fo_source_read(self->source, out, unit * count);
  if (size != FO_SOURCE_PENDING)
    return size;
  self->easy->upload_paused = true;
  return CURL_READFUNC_PAUSE;
}

static reader *make_readers(fo_easy *easy, size_t count) {
  return (void *)fo_bytes_reserve(&easy->readers, (count + 1) * sizeof(reader));
}

/* No source is given a way to seek: a request is sent again only by being loaded again. */
static bool set_body(fo_easy *easy, fo_source *body) {
  curl_easy_setopt(easy->handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body->size);
  curl_easy_setopt(easy->handle, CURLOPT_POSTFIELDS, body->memory);
  if (body->memory)
    return true;
  reader *only = make_readers(easy, 1);
  if (!only)
    return false;
  *only = (reader){easy, body};
  curl_easy_setopt(easy->handle, CURLOPT_READFUNCTION, read_source);
  curl_easy_setopt(easy->handle, CURLOPT_READDATA, only);
  return true;
}

/* libcurl escapes quotes and line ends in the names as browsers do. */
static bool set_form(fo_easy *easy, const fo_request *request) {
  reader *readers = make_readers(easy, request->part_count);
  if (!readers || !(easy->form = curl_mime_init(easy->handle)))
    return false;
  for (size_t i = 0; i < request->part_count; i++) {
    const fo_part *given = &request->parts[i];
    readers[i] = (reader){easy, given->content};
    curl_mimepart *part = curl_mime_addpart(easy->form);
    if (!part || curl_mime_name(part, given->name) || curl_mime_filename(part, given->filename) ||
        curl_mime_type(part, given->type) ||
        curl_mime_data_cb(part, given->content->size, read_source, NULL, NULL, &readers[i]))
      return false;
  }
  return !curl_easy_setopt(easy->handle, CURLOPT_MIMEPOST, easy->form);
}

void fo_easy_unload(fo_easy *easy) {
  /* Otherwise libcurl would set a timer for each later request. */
  curl_easy_setopt(easy->handle, CURLOPT_CONNECTTIMEOUT_MS, 0L);
  if (!easy->form)
    return;
  curl_easy_setopt(easy->handle, CURLOPT_MIMEPOST, NULL);
  curl_mime_free(easy->form);
  easy->form = NULL;
}

static bool set_method(fo_easy *easy, const fo_request *request) {
  bool sends = request->body || request->parts;
  bool plain_get = !sends && fo_request_is(request, "GET");
  if (plain_get && easy->plain_get)
    return true;
  easy->plain_get = plain_get;
  curl_easy_setopt(easy->handle, CURLOPT_HTTPGET, 1L);
  if ((request->body && !set_body(easy, request->body)) ||
      (request->parts && !set_form(easy, request)))
    return false;
  bool head = fo_request_is(request, "HEAD");
  if (head)
    curl_easy_setopt(easy->handle, CURLOPT_NOBODY, 1L);
  bool implied = head || fo_request_is(request, sends ? "POST" : "GET");
  return !curl_easy_setopt(easy->handle, CURLOPT_CUSTOMREQUEST, implied ? NULL : request->method);
}

static bool add_line(fo_bytes *nodes, const char *line) {
  struct curl_slist node = {.data = (char *)line};
  return fo_bytes_append(nodes, (const char *)&node, sizeof node);
}

/* Adds a list of strings to the nodes, links them all and gives them to libcurl. */
static bool set_list(fo_easy *easy, CURLoption option, fo_bytes *nodes, const fo_bytes *lines) {
  FO_EACH_STRING(line, lines) {
    if (!add_line(nodes, line))
      return false;
  }
  size_t count = fo_bytes_size(nodes) / sizeof(struct curl_slist);
  struct curl_slist *list = count ? (void *)nodes->memory : NULL;
  for (size_t i = 1; i < count; i++)
    list[i - 1].next = &list[i];
  return !curl_easy_setopt(easy->handle, option, list);
}

/* The defaults go in the list because libcurl's options for them print each twice a request. */
static bool set_headers(fo_easy *easy, const fo_request *request) {
  fo_bytes *nodes = &easy->headers;
  fo_bytes_clear(nodes);
  for (const char *const *line = request->implied; *line; line++) {
    if (!add_line(nodes, *line))
      return false;
  }
  /* Left alone, libcurl calls any body a form, and waits for leave to send a large one. */
  if (request->body && !fo_request_names(request, "content-type") &&
      !add_line(nodes, "Content-Type:"))
    return false;
  if ((request->body || request->parts) && !fo_request_names(request, "expect") &&
      !add_line(nodes, "Expect:"))
    return false;
  return set_list(easy, CURLOPT_HTTPHEADER, nodes, &request->headers);
}

/* HTTPS is tunnelled, and only a tunnel has a request of its own for the proxy. */
static bool set_proxy_headers(fo_easy *easy, const fo_request *request) {
  fo_bytes_clear(&easy->proxy_headers);
  return (!request->url.secure || add_line(&easy->proxy_headers, "User-Agent: fanout")) &&
         set_list(easy, CURLOPT_PROXYHEADER, &easy->proxy_headers, &request->proxy_headers);
}

bool fo_easy_load(fo_easy *easy, const fo_endpoint *endpoint, const fo_request *request) {
  if (easy->paced != request->paced)
    curl_easy_setopt(easy->handle, CURLOPT_BUFFERSIZE,
                     (long)(request->paced ? PACED_BUFFER : CURL_MAX_WRITE_SIZE));
  easy->paced = request->paced;
  easy->spoiled = request->cookies && fo_request_names(request, "host");
  return set_url(easy, endpoint, request) && set_method(easy, request) &&
         set_headers(easy, request) && (!*endpoint->proxy || set_proxy_headers(easy, request)) &&
         (!request->cookies || fo_cookies_lend(request, easy->handle, &easy->cookies));
}

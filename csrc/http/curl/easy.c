#include "http/curl/easy.h"

#include <stdlib.h>

#include "http/text.h"

enum { PACED_BUFFER = 128 << 10 };

bool fo_easy_suits(const fo_easy *easy, const fo_request *request) {
  size_t size = fo_bytes_size(&request->route);
  return easy->version == request->version && easy->paced == request->paced &&
         fo_bytes_size(&easy->route) == size &&
         (!size ||
          memcmp(fo_bytes_first(&easy->route), fo_bytes_first(&request->route), size) == 0);
}

static CURLcode set_route(CURL *handle, fo_route_tag tag, const char *text) {
  switch (tag) {
  case FO_ROUTE_CA_FILE:
    curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);
    return curl_easy_setopt(handle, CURLOPT_CAINFO, text);
  case FO_ROUTE_CERT_FILE:
    return curl_easy_setopt(handle, CURLOPT_SSLCERT, text);
  case FO_ROUTE_KEY_FILE:
    return curl_easy_setopt(handle, CURLOPT_SSLKEY, text);
  case FO_ROUTE_UNVERIFIED:
    curl_easy_setopt(handle, CURLOPT_SSL_VERIFYHOST, 0L);
    return curl_easy_setopt(handle, CURLOPT_SSL_VERIFYPEER, 0L);
  case FO_ROUTE_PROXY:
    /* A proxy that the caller named is used whatever `no_proxy` says. */
    curl_easy_setopt(handle, CURLOPT_NOPROXY, "");
    return curl_easy_setopt(handle, CURLOPT_PROXY, text);
  case FO_ROUTE_UNIX_SOCKET:
    return curl_easy_setopt(handle, CURLOPT_UNIX_SOCKET_PATH, text);
  default:
    return CURLE_UNKNOWN_OPTION;
  }
}

static bool set_up(fo_easy *easy) {
  CURL *handle = easy->handle;
  curl_easy_setopt(handle, CURLOPT_PRIVATE, easy);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, easy->error);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  /* Without this, removing a handle waits for its name look-up. */
  curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);
  /* With a CA folder as well as a CA file, libcurl parses the file for each connection. */
  if (curl_version_info(CURLVERSION_NOW)->cainfo)
    curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);
  if (easy->version)
    curl_easy_setopt(
        handle, CURLOPT_HTTP_VERSION,
        (long)(easy->version == 20 ? CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE : CURL_HTTP_VERSION_1_1));
  FO_EACH_STRING(entry, &easy->route) {
    if (set_route(handle, (fo_route_tag)*entry, entry + 1) != CURLE_OK)
      return false;
  }
  if (easy->paced)
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, (long)PACED_BUFFER);
  curl_easy_setopt(handle, CURLOPT_HTTP_CONTENT_DECODING, 0L);
  return !curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
}

fo_easy *fo_easy_new(const fo_request *request) {
  fo_easy *easy = calloc(1, sizeof *easy);
  if (!easy)
    return NULL;
  easy->handle = curl_easy_init();
  easy->version = request->version;
  easy->paced = request->paced;
  easy->plain_get = true;
  size_t size = fo_bytes_size(&request->route);
  if (easy->handle &&
      (!size || fo_bytes_append(&easy->route, fo_bytes_first(&request->route), size)) &&
      set_up(easy))
    return easy;
  fo_easy_free(easy);
  return NULL;
}

void fo_easy_free(fo_easy *easy) {
  curl_easy_cleanup(easy->handle);
  curl_url_cleanup(easy->address);
  fo_bytes_free(&easy->origin);
  fo_bytes_free(&easy->route);
  fo_bytes_free(&easy->header_nodes);
  free(easy);
}

/* Whether libcurl sends the same bytes for the URL given in parts as for the URL given whole. Its
 * setters change the case of escapes, and keep dot segments; its copies lose an IPv6 zone and an
 * empty query. */
static bool splits_cleanly(const fo_url *url) {
  const char *text = fo_url_text(url);
  return !fo_bytes_size(&url->credentials) && !strchr(text, '%') && !strstr(text, "/.") &&
         text[fo_url_length(url) - 1] != '?';
}

/* Returns the URL in parsed form, or NULL to leave the parsing, and any complaint, to the transfer.
 * The scheme, host and port are parsed only when they differ from the last request's. */
static CURLU *parse_address(fo_easy *easy, const fo_url *url) {
  if (!splits_cleanly(url))
    return NULL;
  const char *text = fo_url_text(url);
  const char *path = fo_url_host(url) + strcspn(fo_url_host(url), "/?");
  const char *query = strchr(path, '?');
  size_t origin_size = (size_t)(path - text);
  fo_bytes *origin = &easy->origin;
  if (fo_bytes_size(origin) != origin_size ||
      memcmp(fo_bytes_first(origin), text, origin_size) != 0) {
    fo_bytes_clear(origin);
    curl_url_cleanup(easy->address);
    easy->address = curl_url();
    bool parsed = easy->address && !curl_url_set(easy->address, CURLUPART_URL, text, 0) &&
                  fo_bytes_append(origin, text, origin_size);
    return parsed ? easy->address : NULL;
  }
  char *cut = query ? strndup(path, (size_t)(query - path)) : NULL;
  if (query)
    path = cut;
  bool set = path && !curl_url_set(easy->address, CURLUPART_PATH, *path ? path : "/", 0) &&
             !curl_url_set(easy->address, CURLUPART_QUERY, query ? query + 1 : NULL, 0);
  free(cut);
  return set ? easy->address : NULL;
}

/* The text is set even beside the parsed form: libcurl 7.88 sends a request again by its text. */
static bool set_url(fo_easy *easy, const fo_url *url) {
  curl_easy_setopt(easy->handle, CURLOPT_CURLU, parse_address(easy, url));
  if (!fo_bytes_size(&url->credentials))
    return !curl_easy_setopt(easy->handle, CURLOPT_URL, fo_url_text(url));
  fo_bytes text = {0};
  bool set = fo_url_write_private(url, &text) &&
             !curl_easy_setopt(easy->handle, CURLOPT_URL, fo_bytes_first(&text));
  fo_bytes_free(&text);
  return set;
}

static bool set_method(fo_easy *easy, const fo_request *request) {
  bool plain_get = !request->body && fo_request_is(request, "GET");
  if (plain_get && easy->plain_get)
    return true;
  easy->plain_get = plain_get;
  CURL *handle = easy->handle;
  curl_easy_setopt(handle, CURLOPT_NOBODY, 0L);
  const fo_source *body = request->body;
  curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)(body ? body->size : 0));
  curl_easy_setopt(handle, CURLOPT_POSTFIELDS, body ? body->memory : NULL);
  const char *implied = "POST";
  if (fo_request_is(request, "HEAD")) {
    implied = "HEAD";
    curl_easy_setopt(handle, CURLOPT_NOBODY, 1L);
  } else if (!request->body) {
    implied = "GET";
    curl_easy_setopt(handle, CURLOPT_HTTPGET, 1L);
  }
  const char *custom = fo_request_is(request, implied) ? NULL : request->method;
  return !curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, custom);
}

static bool add_line(fo_bytes *nodes, const char *line) {
  struct curl_slist node = {.data = (char *)line};
  return fo_bytes_append(nodes, (const char *)&node, sizeof node);
}

/* The defaults go in the list because libcurl's options for them print each twice a request. */
static bool set_headers(fo_easy *easy, const fo_request *request) {
  static const struct curl_slist agent = {.data = (char *)"User-Agent: fanout"};
  fo_bytes *nodes = &easy->header_nodes;
  fo_bytes_clear(nodes);
  for (const char *const *line = request->implied; *line; line++) {
    if (!add_line(nodes, *line))
      return false;
  }
  /* Left alone, libcurl calls any body a form, and waits for leave to send a large one. */
  if (request->body &&
      ((!fo_request_names(request, "content-type") && !add_line(nodes, "Content-Type:")) ||
       (!fo_request_names(request, "expect") && !add_line(nodes, "Expect:"))))
    return false;
  FO_EACH_STRING(line, &request->headers) {
    if (!add_line(nodes, line))
      return false;
  }
  struct curl_slist *list = (void *)nodes->memory;
  for (size_t i = 1; i < fo_bytes_size(nodes) / sizeof *list; i++)
    list[i - 1].next = &list[i];
  /* Only HTTPS is tunnelled, and only a tunnel has a request of its own for the proxy. */
  curl_easy_setopt(easy->handle, CURLOPT_PROXYHEADER, request->url.secure ? &agent : NULL);
  return !curl_easy_setopt(easy->handle, CURLOPT_HTTPHEADER, list);
}

bool fo_easy_load(fo_easy *easy, const fo_request *request, long connect_milliseconds) {
  if (easy->connect_milliseconds != connect_milliseconds) {
    easy->connect_milliseconds = connect_milliseconds;
    curl_easy_setopt(easy->handle, CURLOPT_CONNECTTIMEOUT_MS, connect_milliseconds);
  }
  return set_url(easy, &request->url) && set_method(easy, request) && set_headers(easy, request);
}

fo_http_failure fo_easy_failure(CURLcode result, bool sent) {
  switch (result) {
  case CURLE_OK:
    return FO_HTTP_FAILURE_NONE;
  case CURLE_COULDNT_RESOLVE_HOST:
  case CURLE_COULDNT_RESOLVE_PROXY:
    return FO_HTTP_FAILURE_DNS;
  case CURLE_SSL_CONNECT_ERROR:
  case CURLE_PEER_FAILED_VERIFICATION:
  case CURLE_SSL_CERTPROBLEM:
  case CURLE_SSL_CIPHER:
  case CURLE_SSL_CACERT_BADFILE:
  case CURLE_SSL_ISSUER_ERROR:
  case CURLE_SSL_CLIENTCERT:
    return FO_HTTP_FAILURE_TLS;
  case CURLE_URL_MALFORMAT:
  case CURLE_UNSUPPORTED_PROTOCOL:
  case CURLE_NOT_BUILT_IN:
  case CURLE_BAD_FUNCTION_ARGUMENT:
    return sent ? FO_HTTP_FAILURE_NETWORK : FO_HTTP_FAILURE_INVALID;
  case CURLE_OPERATION_TIMEDOUT:
    return FO_HTTP_FAILURE_TIMEOUT;
  case CURLE_OUT_OF_MEMORY: /* before 8.6, also how libcurl reports a limit of its own */
  case 100:                 /* CURLE_TOO_LARGE */
    return FO_HTTP_FAILURE_TOO_LARGE;
  default:
    return sent ? FO_HTTP_FAILURE_NETWORK : FO_HTTP_FAILURE_CONNECT;
  }
}

const char *fo_easy_reason(const fo_easy *easy, CURLcode result) {
  if (result == CURLE_OUT_OF_MEMORY)
    return "libcurl ran out of memory, or reached its limit of 100 KiB for a header";
  return easy->error[0] && !strchr(easy->error, '@') ? easy->error : curl_easy_strerror(result);
}

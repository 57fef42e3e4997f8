#include "http/curl/endpoint.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "http/curl/failure.h"
#include "http/curl/proxy.h"
#include "http/text.h"
#include "sched/sched.h"

enum { MOST_ADDRESSES = 32, UNUSED_NAMES = 256 };

#define NAME_LIFETIME (60 * FO_SECOND)
#define BURST (250 * FO_MILLISECOND)

typedef struct fo_name {
  fo_lru_entry base;
  fo_bytes addresses; /* each followed by a comma */
  fo_time expires_at;
} fo_name;

static void clear_name(fo_lru_entry *base) {
  fo_bytes_free(&((fo_name *)base)->addresses);
}

const fo_lru_kind fo_name_kind = {sizeof(fo_name), UNUSED_NAMES, NULL, clear_name};

bool fo_endpoint_key(const fo_request *request, fo_bytes *key) {
  const fo_url *url = &request->url;
  char kind[] = {'\0',
                 (char)url->port,
                 (char)(url->port >> 8),
                 (char)url->secure,
                 (char)(request->version == 20),
                 (char)(request->cookies != NULL)};
  return fo_bytes_append(key, fo_url_host(url), url->host_length) &&
         fo_bytes_append(key, kind, sizeof kind) &&
         fo_bytes_append(key, fo_bytes_first(&request->route), fo_bytes_size(&request->route));
}

static bool is_address(const char *host) {
  struct in_addr address;
  return *host == '[' || inet_aton(host, &address);
}

/* "localhost" and the names below it are loopback, whatever a name server says (RFC 6761). */
static bool is_local(const char *host) {
  const char *dot = strrchr(host, '.');
  return curl_strequal(dot ? dot + 1 : host, "localhost");
}

static bool add_host(fo_endpoint *endpoint, const char *host, int port) {
  if (is_address(host))
    return true;
  fo_name *name = fo_lru_acquire(endpoint->names, host, strlen(host));
  if (!name)
    return false;
  endpoint->hosts[endpoint->host_count].name = name;
  endpoint->hosts[endpoint->host_count++].port = port;
  return true;
}

static bool add_server(fo_endpoint *endpoint, const char *host, int port) {
  const char *instead = fo_tls_option(&endpoint->route, FO_ROUTE_CONNECT_TO);
  const char *colon = instead ? strrchr(instead, ':') : NULL;
  if (!colon)
    return add_host(endpoint, host, port);
  char *other = strndup(instead, (size_t)(colon - instead));
  bool added = other && add_host(endpoint, other, (int)strtol(colon + 1, NULL, 10));
  free(other);
  return added;
}

typedef struct proxy_kind {
  const char *scheme;
  int port;
  bool secure, takes_addresses;
} proxy_kind;

static const proxy_kind *find_proxy_kind(const char *scheme) {
  static const proxy_kind kinds[] = {{"http", 1080, false, false},    {"https", 443, true, false},
                                     {"socks", 1080, false, true},    {"socks4", 1080, false, true},
                                     {"socks4a", 1080, false, false}, {"socks5", 1080, false, true},
                                     {"socks5h", 1080, false, false}};
  for (size_t i = 0; scheme && i < sizeof kinds / sizeof *kinds; i++) {
    if (strcmp(kinds[i].scheme, scheme) == 0)
      return &kinds[i];
  }
  return NULL;
}

static bool add_proxy(fo_endpoint *endpoint, const char *server, int server_port) {
  char *scheme = NULL;
  char *host = NULL;
  char *port = NULL;
  CURLU *url = curl_url();
  bool added = url != NULL;
  if (url && !curl_url_set(url, CURLUPART_URL, endpoint->proxy,
                           CURLU_NON_SUPPORT_SCHEME | CURLU_GUESS_SCHEME)) {
    curl_url_get(url, CURLUPART_SCHEME, &scheme, 0);
    curl_url_get(url, CURLUPART_HOST, &host, CURLU_URLDECODE);
    curl_url_get(url, CURLUPART_PORT, &port, 0);
  }
  const proxy_kind *kind = host ? find_proxy_kind(scheme) : NULL;
  if (kind) {
    endpoint->secure_proxy = kind->secure;
    endpoint->connects_by_address = is_address(host);
    added = add_host(endpoint, host, port ? (int)strtol(port, NULL, 10) : kind->port) &&
            (!kind->takes_addresses || add_server(endpoint, server, server_port));
  } else {
    endpoint->problem = "the proxy is not a URL of http, https, socks4, socks4a, socks5 or socks5h";
  }
  curl_free(scheme);
  curl_free(host);
  curl_free(port);
  curl_url_cleanup(url);
  return added;
}

/* A proxy that the caller named is used whatever `no_proxy` says. */
static bool plan(fo_endpoint *endpoint, const char *host, int port) {
  if (fo_tls_option(&endpoint->route, FO_ROUTE_UNIX_SOCKET))
    return (endpoint->proxy = strdup("")) != NULL;
  const char *proxy = fo_tls_option(&endpoint->route, FO_ROUTE_PROXY);
  endpoint->proxy = strdup(proxy ? proxy : fo_proxy_from_environment(host, endpoint->secure));
  if (!endpoint->proxy)
    return false;
  return *endpoint->proxy ? add_proxy(endpoint, host, port) : add_server(endpoint, host, port);
}

static void report(fo_endpoint *endpoint, fo_http_failure failure, const char *reason, int code) {
  fo_transfer_end outcome = fo_failure_before_sending(failure, reason, code);
  endpoint->changed(endpoint, &outcome);
}

static bool store_addresses(fo_bytes *addresses, const struct addrinfo *found) {
  fo_bytes_clear(addresses);
  for (int count = 0; found && count < MOST_ADDRESSES; found = found->ai_next, count++) {
    char address[INET6_ADDRSTRLEN] = "";
    char text[sizeof address + 4];
    uv_ip_name(found->ai_addr, address, sizeof address);
    int size = snprintf(text, sizeof text, found->ai_family == AF_INET6 ? "[%s]," : "%s,", address);
    if (!fo_bytes_append(addresses, text, (size_t)size))
      return false;
  }
  return true;
}

static void on_resolved(fo_resolve_request *request, int status, const struct addrinfo *found) {
  fo_endpoint *endpoint = FO_CONTAINER(request, fo_endpoint, lookup);
  fo_name *name = endpoint->resolving;
  endpoint->resolving = NULL;
  name->expires_at = 0;
  if (status == 0 && store_addresses(&name->addresses, found)) {
    name->expires_at = fo_now(endpoint->engine) + NAME_LIFETIME;
    endpoint->resolved_at = fo_system_time();
    endpoint->changed(endpoint, NULL);
    return;
  }
  char reason[320];
  snprintf(reason, sizeof reason, "could not resolve the host %s", name->base.key);
  report(endpoint, FO_HTTP_FAILURE_DNS, reason, status ? status : UV_ENOMEM);
}

static void on_loaded(fo_tls_request *request, fo_tls *tls) {
  fo_endpoint *endpoint = FO_CONTAINER(request, fo_endpoint, tls_request);
  if (fo_tls_problem(tls)) {
    report(endpoint, FO_HTTP_FAILURE_TLS, fo_tls_problem(tls), 0);
    return;
  }
  endpoint->tls = fo_tls_retain(tls);
  endpoint->changed(endpoint, NULL);
}

bool fo_endpoint_init(fo_endpoint *endpoint, const fo_request *request, fo_engine *engine,
                      fo_lru *names, fo_endpoint_callback *changed) {
  const fo_url *url = &request->url;
  *endpoint = (fo_endpoint){.engine = engine,
                            .names = names,
                            .changed = changed,
                            .secure = url->secure,
                            .http2 = request->version == 20};
  fo_resolve_init(&endpoint->lookup, on_resolved);
  fo_tls_request_init(&endpoint->tls_request, on_loaded);
  char *host = strndup(fo_url_host(url), url->host_length);
  bool planned = host &&
                 fo_bytes_append(&endpoint->route, fo_bytes_first(&request->route),
                                 fo_bytes_size(&request->route)) &&
                 plan(endpoint, host, url->port);
  free(host);
  return planned;
}

void fo_endpoint_cancel(fo_endpoint *endpoint) {
  fo_resolve_cancel(&endpoint->lookup);
  endpoint->resolving = NULL;
  fo_tls_cancel(&endpoint->tls_request);
}

static void forget_tls(fo_endpoint *endpoint) {
  fo_tls_release(&endpoint->tls);
  SSL_SESSION_free(endpoint->session);
  endpoint->session = NULL;
}

void fo_endpoint_refresh(fo_endpoint *endpoint) {
  if (endpoint->tls && fo_tls_outdated(endpoint->tls))
    forget_tls(endpoint);
}

void fo_endpoint_clear(fo_endpoint *endpoint) {
  if (!endpoint->engine)
    return;
  fo_endpoint_cancel(endpoint);
  forget_tls(endpoint);
  for (int i = 0; i < endpoint->host_count; i++)
    fo_lru_release(endpoint->names, &endpoint->hosts[i].name->base);
  fo_bytes_free(&endpoint->route);
  free(endpoint->proxy);
  *endpoint = (fo_endpoint){0};
}

static int start_lookup(fo_endpoint *endpoint) {
  for (int i = 0; i < endpoint->host_count && !endpoint->resolving; i++) {
    fo_name *name = endpoint->hosts[i].name;
    if (name->expires_at && fo_now(endpoint->engine) < name->expires_at)
      continue;
    if (is_local(name->base.key)) {
      static const char loopback[] = "127.0.0.1,[::1],";
      if (!fo_bytes_append(&name->addresses, loopback, sizeof loopback - 1))
        return UV_ENOMEM;
      name->expires_at = FO_NEVER;
      continue;
    }
    int code = fo_resolve_start(endpoint->engine, name->base.key, &endpoint->lookup);
    if (code)
      return code;
    endpoint->resolving = name;
  }
  return 0;
}

bool fo_endpoint_ready(fo_endpoint *endpoint) {
  if (endpoint->problem) {
    report(endpoint, FO_HTTP_FAILURE_INVALID, endpoint->problem, 0);
    return false;
  }
  fo_endpoint_refresh(endpoint);
  bool needs_tls = endpoint->secure || endpoint->secure_proxy;
  int code = start_lookup(endpoint);
  if (!code && needs_tls && !endpoint->tls && !fo_list_linked(&endpoint->tls_request.link))
    code = fo_tls_get(endpoint->engine, &endpoint->route, &endpoint->tls_request, &endpoint->tls);
  if (code)
    report(endpoint, FO_HTTP_FAILURE_IO, "", code);
  return !code && !endpoint->resolving && (endpoint->tls || !needs_tls);
}

void fo_endpoint_reach(fo_endpoint *endpoint, const char *address) {
  snprintf(endpoint->reached, sizeof endpoint->reached, strchr(address, ':') ? "[%s]" : "%s",
           address);
  endpoint->reached_at = fo_system_time();
}

void fo_endpoint_miss(fo_endpoint *endpoint) {
  endpoint->reached_at = 0;
}

/* The connections of a burst follow the one that has just been made. */
static bool follows(const fo_endpoint *endpoint) {
  return endpoint->reached_at > endpoint->resolved_at &&
         fo_system_time() - endpoint->reached_at < BURST;
}

bool fo_endpoint_addresses(const fo_endpoint *endpoint, struct curl_slist **list,
                           fo_choice *choice) {
  *choice = FO_CHOICE_NONE;
  for (int i = 0; i < endpoint->host_count; i++) {
    const fo_name *name = endpoint->hosts[i].name;
    const char *addresses = fo_bytes_first(&name->addresses);
    size_t size = fo_bytes_size(&name->addresses) - 1;
    if (i == 0 && !endpoint->connects_by_address && memchr(addresses, ',', size))
      *choice = follows(endpoint) ? FO_CHOICE_MADE : FO_CHOICE_OPEN;
    if (i == 0 && *choice == FO_CHOICE_MADE)
      size = strlen(addresses = endpoint->reached);
    char *entry = NULL;
    if (asprintf(&entry, "%s:%d:%.*s", name->base.key, endpoint->hosts[i].port, (int)size,
                 addresses) < 0)
      return false;
    struct curl_slist *longer = curl_slist_append(*list, entry);
    free(entry);
    if (!longer)
      return false;
    *list = longer;
  }
  return true;
}

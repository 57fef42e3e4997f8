/* What it takes to open a connection for a request: the proxy, the addresses and the loaded TLS
 * options. All are found here, off the loop, so that libcurl starts no thread and reads no file. */
#ifndef FO_HTTP_ENDPOINT_H
#define FO_HTTP_ENDPOINT_H

#include <curl/curl.h>

#include "base/lru.h"
#include "http/transport.h"
#include "io/net/resolve.h"
#include "io/tls_cache.h"

/* Entries of a table of host names, with their addresses. */
extern const fo_lru_kind fo_name_kind;

typedef struct fo_endpoint fo_endpoint;

/* It is worth asking fo_endpoint_ready again; or, with a `failure`, it cannot be reached now. */
typedef void fo_endpoint_callback(fo_endpoint *endpoint, const fo_transfer_end *failure);

struct fo_endpoint {
  fo_engine *engine;
  fo_lru *names;
  fo_endpoint_callback *changed;

  fo_bytes route;
  char *proxy; /* its URL, or "" */
  bool secure, secure_proxy, http2;
  const char *problem; /* why no connection can be made at all */

  /* Two, for a SOCKS proxy that takes addresses. */
  struct {
    struct fo_name *name;
    int port;
  } hosts[2];
  int host_count;
  bool connects_by_address; /* to a proxy, which is then not the first of them */
  struct fo_name *resolving;
  fo_resolve_request lookup;
  fo_time resolved_at; /* the system's time, as is the next */
  fo_time reached_at;
  char reached[INET6_ADDRSTRLEN + 2]; /* the address of the latest connection */

  fo_tls *tls; /* once loaded */
  fo_tls_request tls_request;
  SSL_SESSION *session; /* the latest that was made with `tls` */
};

/* Appends what tells the request's endpoint from others. Returns false when out of memory. */
bool fo_endpoint_key(const fo_request *request, fo_bytes *key);

/* Takes zeroed memory, which must be cleared afterwards even if this fails for lack of memory. */
bool fo_endpoint_init(fo_endpoint *endpoint, const fo_request *request, fo_engine *engine,
                      fo_lru *names, fo_endpoint_callback *changed);
void fo_endpoint_clear(fo_endpoint *endpoint);

/* Whether a connection can be opened now. If not, `changed` is called, perhaps before it returns.
 */
bool fo_endpoint_ready(fo_endpoint *endpoint);

/* Call when nobody waits for it any more. */
void fo_endpoint_cancel(fo_endpoint *endpoint);

/* Forgets `tls` if one of its files has been replaced. */
void fo_endpoint_refresh(fo_endpoint *endpoint);

/* Note that a connection has been made to the address, and that the latest has then failed. */
void fo_endpoint_reach(fo_endpoint *endpoint, const char *address);
void fo_endpoint_miss(fo_endpoint *endpoint);

/* Among the host's addresses: there is only one; libcurl has them all; or it has only the latest.
 */
typedef enum fo_choice { FO_CHOICE_NONE, FO_CHOICE_OPEN, FO_CHOICE_MADE } fo_choice;

/* Makes the value of CURLOPT_RESOLVE. Returns false when out of memory. */
bool fo_endpoint_addresses(const fo_endpoint *endpoint, struct curl_slist **list,
                           fo_choice *choice);

#endif

/* What is to be sent, checked as it is put together, and how a redirect changes it. A request owns
 * all but its body and its cookie jar. Zeroed memory is an empty request. */
#ifndef FO_HTTP_REQUEST_H
#define FO_HTTP_REQUEST_H

#include "http/source.h"
#include "http/url.h"
#include "tls/options.h"

/* The first character of an entry in a request's route; its text, if any, follows. The route starts
 * with the entries of tls/options.h. */
typedef enum fo_route_tag {
  FO_ROUTE_PROXY = 'p', /* no text means no proxy */
  FO_ROUTE_UNIX_SOCKET = 'u',
  FO_ROUTE_CONNECT_TO = 't' /* "host:port", with an IPv6 address in brackets */
} fo_route_tag;

/* One part of a multipart form. Its strings hold no NUL, and its type no control character; the
 * transport escapes the names. */
typedef struct fo_part {
  const char *name;
  const char *filename, *type; /* or NULL */
  fo_source *content;
} fo_part;

typedef struct fo_cookie_jar fo_cookie_jar;

typedef struct fo_request {
  char method[32];
  fo_url url; /* its host is ASCII */

  /* Lists of strings: "Name: value", "Name;" if it is empty, "Name:" to withhold it. They hold no
   * Content-Length or Transfer-Encoding, and a body has a Content-Type only if one is listed. */
  fo_bytes headers;
  fo_bytes proxy_headers; /* for a proxy alone, and for nobody if there is none */
  const char *implied[3]; /* static lines, up to a NULL, for defaults that `headers` lacks */

  fo_bytes route; /* strings: how to connect, in a form that is cheap to compare */

  /* At most one of these two. A body of unknown size is sent in chunks. */
  fo_source *body;
  const fo_part *parts;
  size_t part_count;

  fo_cookie_jar *cookies; /* or NULL */
  int version;            /* times ten, or 0 for the transport's choice */
  bool idempotent;
  bool paced; /* the response's reader may fall behind, so the transfer may be paused */
} fo_request;

/* These return NULL, or the reason for refusing. */
const char *fo_request_set_method(fo_request *request, fo_slice method);

/* A value at NULL withholds a header that would be sent by default. */
const char *fo_request_add_header(fo_request *request, fo_slice name, fo_slice value);

const char *fo_request_add_route(fo_request *request, fo_route_tag tag, fo_slice text);

/* Call once the headers and the body are in. `content_type` is a default, and may be NULL. */
const char *fo_request_describe_body(fo_request *request, const char *content_type);

/* Turns the request into the one that a redirect asks for. On refusal it keeps its method and URL.
 */
const char *fo_request_redirect(fo_request *request, int status, fo_slice location);

/* Whether a header may go along to another origin: it is a standard one that cannot hold a secret,
 * or it is sent to the proxy alone. */
bool fo_header_is_public(fo_slice name);

static inline size_t fo_request_source_count(const fo_request *request) {
  return request->body ? 1 : request->part_count;
}

static inline fo_source *fo_request_source(const fo_request *request, size_t index) {
  return request->body ? request->body : request->parts[index].content;
}

bool fo_request_is(const fo_request *request, const char *method);

/* Whether it has, or withholds, the header. `name` is in lower case. */
bool fo_request_names(const fo_request *request, const char *name);

/* Empties the request and keeps its memory. */
void fo_request_reset(fo_request *request);
void fo_request_free(fo_request *request);

#endif

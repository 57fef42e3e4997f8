/* What is to be sent, checked as it is put together, and how a redirect changes it. A request owns
 * all but its body. Zeroed memory is an empty request. */
#ifndef FO_HTTP_REQUEST_H
#define FO_HTTP_REQUEST_H

#include "http/url.h"

/* The first character of an entry in a request's route; its text, if any, follows. */
typedef enum fo_route_tag {
  FO_ROUTE_CA_FILE = 'a',
  FO_ROUTE_CERT_FILE = 'c',
  FO_ROUTE_KEY_FILE = 'k',
  FO_ROUTE_UNVERIFIED = 'n',
  FO_ROUTE_PROXY = 'p', /* no text means no proxy */
  FO_ROUTE_UNIX_SOCKET = 'u'
} fo_route_tag;

typedef struct fo_request {
  char method[32];
  fo_url url;
  fo_bytes
      headers;    /* strings in libcurl's form: "Name: value", "Name;" if empty, "Name:" if none */
  fo_bytes route; /* strings: how to connect, in a form that is cheap to compare */
  const char *body; /* or NULL */
  size_t body_size;
  int version; /* times ten, or 0 for the best that TLS offers */
  bool idempotent;
  bool paced; /* its reader may fall behind, so the transfer may be paused */
} fo_request;

/* These return NULL, or the reason for refusing. */
const char *fo_request_set_method(fo_request *request, const char *method, size_t size);

/* A NULL value withholds a header that would be sent by default. */
const char *fo_request_add_header(fo_request *request, const char *name, size_t name_size,
                                  const char *value, size_t value_size);

/* Call after the caller's headers are in. `content_type` is a default, and may be NULL. */
const char *fo_request_set_body(fo_request *request, const char *body, size_t size,
                                const char *content_type);

const char *fo_request_add_route(fo_request *request, fo_route_tag tag, const char *text,
                                 size_t size);

/* Turns the request into the one that a redirect asks for. On refusal it is unchanged. */
const char *fo_request_redirect(fo_request *request, int status, const char *location, size_t size);

bool fo_request_is(const fo_request *request, const char *method);

/* Whether it has, or withholds, the header. `name` is in lower case. */
bool fo_request_names(const fo_request *request, const char *name);

/* Empties the request and keeps its memory. */
void fo_request_reset(fo_request *request);
void fo_request_free(fo_request *request);

#endif

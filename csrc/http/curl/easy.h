/* libcurl's easy handles: setting one up for a request, and reading its result. A handle is used
 * again and again, and remembers its settings so that only what differs has to be set. */
#ifndef FO_HTTP_EASY_H
#define FO_HTTP_EASY_H

#include <curl/curl.h>

#include "base/list.h"
#include "http/failure.h"
#include "http/request.h"

typedef struct fo_easy {
  fo_link link;
  CURL *handle;
  struct fo_curl_transfer *transfer;

  fo_bytes route;
  int version;
  bool paced;
  bool plain_get; /* no other method, and no body, has been set */
  long connect_milliseconds;
  CURLU *address;
  fo_bytes origin;       /* the text that the scheme, host and port in `address` were parsed from */
  fo_bytes header_nodes; /* the curl_slist, which points into the request */
  char error[CURL_ERROR_SIZE];
} fo_easy;

/* Whether the handle was made for a request that connects in the same way. */
bool fo_easy_suits(const fo_easy *easy, const fo_request *request);

/* A handle for requests like this one, without callbacks; or NULL. */
fo_easy *fo_easy_new(const fo_request *request);
void fo_easy_free(fo_easy *easy);

/* Sets what is particular to the request, which must stay as it is while the transfer runs. */
bool fo_easy_load(fo_easy *easy, const fo_request *request, long connect_milliseconds);

fo_http_failure fo_easy_failure(CURLcode result, bool sent);

/* libcurl's own words, unless they may hold credentials. */
const char *fo_easy_reason(const fo_easy *easy, CURLcode result);

#endif

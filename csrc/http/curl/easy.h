/* libcurl's easy handles, and how a request is put into one. A handle belongs to one connection and
 * runs one request after another, so only what is particular to a request is set each time. */
#ifndef FO_HTTP_EASY_H
#define FO_HTTP_EASY_H

#include "http/curl/endpoint.h"

typedef struct fo_easy {
  fo_link link;
  CURL *handle;
  void *user;
  CURLU *origin; /* while requests are given as a target alone */
  struct curl_slist *addresses, *connect_to;

  fo_bytes headers, proxy_headers; /* curl_slist nodes, which point into the request */
  fo_bytes readers;                /* one for each source of the body */
  fo_bytes cookies;                /* those that the jar has lent */
  curl_mime *form;
  fo_choice choice;
  bool spoiled;   /* it would carry a pause, or the host for its cookies, into its next request */
  bool plain_get; /* no other method, and no body, has been set */
  bool paced;     /* it has the larger buffer */
  bool upload_paused; /* a source had nothing to give */
  char error[CURL_ERROR_SIZE];
} fo_easy;

/* A handle for the endpoint that keeps its connection in `share`, or NULL. */
fo_easy *fo_easy_new(const fo_endpoint *endpoint, CURLSH *share);
void fo_easy_free(fo_easy *easy);

/* NULL for a handle of libcurl's own. */
fo_easy *fo_easy_of(CURL *handle);

/* For the handle that opens the connection. The endpoint must be ready. */
bool fo_easy_connect(fo_easy *easy, const fo_endpoint *endpoint, fo_time timeout);

/* The request must stay as it is while libcurl runs it. */
bool fo_easy_load(fo_easy *easy, const fo_endpoint *endpoint, const fo_request *request);

/* Frees what was made for the request, once libcurl has let go of it. */
void fo_easy_unload(fo_easy *easy);

#endif

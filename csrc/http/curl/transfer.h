/* The transport: one request and its response, moved by libcurl. It follows no redirect, keeps no
 * deadline and knows no Lua. It owns the connection pool and the spare easy handles; a transfer
 * belongs to whoever starts it. */
#ifndef FO_HTTP_CURL_TRANSFER_H
#define FO_HTTP_CURL_TRANSFER_H

#include "http/curl/curl.h"
#include "http/curl/easy.h"
#include "http/curl/pool.h"

typedef struct fo_curl {
  fo_transport base;
  fo_connections connections;
  CURLSH *sessions;
  fo_link spares; /* easy handles, the last used first */
  int spare_count;
  fo_link abandoned; /* stopped transfers whose reset waits for `burial` */
  fo_immediate burial;
  uint64_t seed;
  unsigned version;    /* libcurl's */
  bool buffers_resets; /* this libcurl does not send the reset of an HTTP/2 stream by itself */
} fo_curl;

typedef struct fo_curl_transfer fo_curl_transfer;

typedef enum fo_flow {
  FO_FLOW_RUNNING,
  FO_FLOW_PAUSED,
  FO_FLOW_RESUME_DUE,
  FO_FLOW_RESUMING,
  FO_FLOW_REFUSED /* the receiver said FO_STOP */
} fo_flow;

struct fo_curl_transfer {
  fo_link link; /* in its lane's `running` or `held` */
  fo_lane *lane;
  fo_easy *easy;
  const fo_request *request;
  fo_transfer *owner;
  fo_flow flow;
  int attempts;   /* how often libcurl has been about to send the request */
  int local_port; /* tells which transfers share a connection */
  long stream;    /* its HTTP/2 stream, if libcurl's log has told */
  int socket_error;
  bool repeat_refused;
  bool flush_due;
  bool opened_socket;
  bool receiving;  /* the body has begun */
  bool running;    /* it is not held back */
  bool spoiled;    /* its easy handle is not fit for another transfer */
  bool was_paused; /* it counts in its shard's `paused` from then on */
};

#endif

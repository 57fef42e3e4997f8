/* What libcurl's results mean to a caller, and whether trying again can help. */
#ifndef FO_HTTP_CURL_FAILURE_H
#define FO_HTTP_CURL_FAILURE_H

#include <curl/curl.h>

#include "http/transport.h"

/* `code` is a libuv error that came with it, or 0. A lack of descriptors or of memory is reported
 * as that, whatever failed for it. */
fo_transfer_end fo_failure_before_sending(fo_http_failure failure, const char *reason, int code);

typedef struct fo_evidence {
  CURL *handle;
  const char *message; /* libcurl's */
  bool connected;
  bool tls_refused; /* by one side or the other: the connection did not just break */
  int socket_error;
} fo_evidence;

fo_transfer_end fo_failure_of(CURLcode result, const fo_evidence *evidence);

/* Whether it is how a request fails when its connection has gone. */
bool fo_failure_is_disconnection(CURLcode result);

#endif

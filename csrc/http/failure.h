/* Why a call failed. lua/results.c gives each its kind of engine error. */
#ifndef FO_HTTP_FAILURE_H
#define FO_HTTP_FAILURE_H

typedef enum fo_http_failure {
  FO_HTTP_FAILURE_NONE,
  FO_HTTP_FAILURE_DNS,
  FO_HTTP_FAILURE_CONNECT,
  FO_HTTP_FAILURE_TLS,
  FO_HTTP_FAILURE_NETWORK,
  FO_HTTP_FAILURE_TIMEOUT,
  FO_HTTP_FAILURE_REDIRECT,
  FO_HTTP_FAILURE_TOO_LARGE,
  FO_HTTP_FAILURE_VERIFY,
  FO_HTTP_FAILURE_INVALID,
  FO_HTTP_FAILURE_IO,
  FO_HTTP_FAILURE_ABORTED,
  FO_HTTP_FAILURE_EXPIRED, /* one of the call's own timeouts */
  FO_HTTP_FAILURE_MEMORY
} fo_http_failure;

#endif

/* Why a call failed. All but the first and the last are kinds of engine error. */
#ifndef FO_HTTP_FAILURE_H
#define FO_HTTP_FAILURE_H

typedef enum fo_failure {
  FO_FAILURE_NONE,
  FO_FAILURE_DNS,
  FO_FAILURE_CONNECT,
  FO_FAILURE_TLS,
  FO_FAILURE_NETWORK,
  FO_FAILURE_TIMEOUT,
  FO_FAILURE_REDIRECT,
  FO_FAILURE_TOO_LARGE,
  FO_FAILURE_VERIFY,
  FO_FAILURE_INVALID,
  FO_FAILURE_IO,
  FO_FAILURE_ABORTED,
  FO_FAILURE_MEMORY
} fo_failure;

#endif

#include "http/curl/failure.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "http/curl/quirks.h"

static bool is_shortage(int code) {
  return code == UV_EMFILE || code == UV_ENFILE || code == UV_ENOMEM;
}

/* The resolver and OpenSSL do not say when it was a descriptor that they lacked. */
static int probe_descriptors(void) {
  int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  return probe < 0 ? -errno : close(probe);
}

static fo_transfer_end outcome_of(fo_http_failure failure, const char *reason) {
  bool transient = failure == FO_HTTP_FAILURE_DNS || failure == FO_HTTP_FAILURE_CONNECT ||
                   failure == FO_HTTP_FAILURE_NETWORK || failure == FO_HTTP_FAILURE_TIMEOUT;
  return (fo_transfer_end){.failure = failure, .reason = reason, .transient = transient};
}

fo_transfer_end fo_failure_before_sending(fo_http_failure failure, const char *reason, int code) {
  if (!is_shortage(code) && (failure == FO_HTTP_FAILURE_DNS || failure == FO_HTTP_FAILURE_TLS))
    code = probe_descriptors();
  if (failure != FO_HTTP_FAILURE_IO && !is_shortage(code))
    return outcome_of(failure, reason);
  return (fo_transfer_end){.failure = FO_HTTP_FAILURE_IO, .reason = "", .code = code};
}

static fo_http_failure kind_of(CURLcode result, const fo_evidence *evidence) {
  if (evidence->tls_refused)
    return FO_HTTP_FAILURE_TLS;
  switch (result) {
  case CURLE_COULDNT_RESOLVE_HOST:
  case CURLE_COULDNT_RESOLVE_PROXY:
    return FO_HTTP_FAILURE_DNS;
  case CURLE_PEER_FAILED_VERIFICATION:
  case CURLE_SSL_CERTPROBLEM:
  case CURLE_SSL_CIPHER:
  case CURLE_SSL_CLIENTCERT:
    return FO_HTTP_FAILURE_TLS;
  case CURLE_URL_MALFORMAT:
  case CURLE_UNSUPPORTED_PROTOCOL:
  case CURLE_NOT_BUILT_IN:
  case CURLE_BAD_FUNCTION_ARGUMENT:
    return evidence->connected ? FO_HTTP_FAILURE_NETWORK : FO_HTTP_FAILURE_INVALID;
  case CURLE_OPERATION_TIMEDOUT:
    return FO_HTTP_FAILURE_TIMEOUT;
  default:
    return evidence->connected ? FO_HTTP_FAILURE_NETWORK : FO_HTTP_FAILURE_CONNECT;
  }
}

/* Whether a proxy has said no to who we are or where we go, as it would again. */
static bool proxy_forbids(CURL *handle) {
  long status = 0;
  long socks = CURLPX_OK;
  curl_easy_getinfo(handle, CURLINFO_HTTP_CONNECTCODE, &status);
  curl_easy_getinfo(handle, CURLINFO_PROXY_ERROR, &socks);
  return (status >= 300 && status < 500 && status != 408 && status != 429) ||
         socks == CURLPX_USER_REJECTED || socks == CURLPX_NO_AUTH ||
         socks == CURLPX_REPLY_NOT_ALLOWED;
}

fo_transfer_end fo_failure_of(CURLcode result, const fo_evidence *evidence) {
  if (fo_quirks_too_large(result))
    return outcome_of(FO_HTTP_FAILURE_TOO_LARGE, "a header passes libcurl's limit of 100 KiB");
  if (result == CURLE_OUT_OF_MEMORY)
    return fo_failure_before_sending(FO_HTTP_FAILURE_IO, "", UV_ENOMEM);
  /* libcurl's own words are best, unless they may hold credentials or a query. */
  const char *message = evidence->message;
  const char *reason = *message && !strpbrk(message, "@?") ? message : curl_easy_strerror(result);
  fo_http_failure failure = kind_of(result, evidence);
  if (evidence->connected)
    return outcome_of(failure, reason);
  fo_transfer_end outcome = fo_failure_before_sending(failure, reason, evidence->socket_error);
  outcome.transient = outcome.transient && !proxy_forbids(evidence->handle);
  return outcome;
}

bool fo_failure_is_disconnection(CURLcode result) {
  return result == CURLE_SEND_ERROR || result == CURLE_RECV_ERROR || result == CURLE_GOT_NOTHING ||
         result == CURLE_SEND_FAIL_REWIND || result == CURLE_HTTP2;
}

#include "http/curl/quirks.h"

#include <limits.h>

static bool before(unsigned major, unsigned minor) {
  return curl_version_info(CURLVERSION_NOW)->version_num < CURL_VERSION_BITS(major, minor, 0);
}

/* 8.1 rewrote HTTP/2. Before it, the second request on a cleartext connection is garbled, and most
 * streams are reset as they end, which servers take for an attack after about 1,000. */
const fo_quirks *fo_curl_quirks(void) {
  static const fo_quirks old = {.buffers_resets = true,
                                .hides_resets = true,
                                .spins_on_full_window = true,
                                .checks_each_reuse = true,
                                .cleartext_requests = 1,
                                .secure_requests = 900};
  static const fo_quirks middle = {
      .buffers_resets = true, .cleartext_requests = INT_MAX, .secure_requests = INT_MAX};
  static const fo_quirks recent = {.cleartext_requests = INT_MAX, .secure_requests = INT_MAX};
  if (before(8, 1))
    return &old;
  return before(8, 15) ? &middle : &recent;
}

/* HTTP/2 is never the default: every libcurl up to 8.23 takes a stream that is reset with NO_ERROR
 * for a whole one. From 8.10, prior knowledge over TLS no longer offers HTTP/1.1. */
long fo_quirks_http_version(bool http2, bool secure) {
  if (!http2)
    return CURL_HTTP_VERSION_1_1;
  return secure ? CURL_HTTP_VERSION_2TLS : CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE;
}

void fo_quirks_abandon_lookups(CURLM *multi) {
  enum { MULTI_QUICK_EXIT = 21 }; /* CURLMOPT_QUICK_EXIT, which the headers lack before 8.20 */
  if (!before(8, 20))
    curl_multi_setopt(multi, (CURLMoption)MULTI_QUICK_EXIT, 1L);
}

bool fo_quirks_too_large(CURLcode result) {
  enum { TOO_LARGE = 100 }; /* CURLE_TOO_LARGE, which came with 8.6 */
  return (int)result == TOO_LARGE || (result == CURLE_OUT_OF_MEMORY && before(8, 6));
}

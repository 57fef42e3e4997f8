/* How libcurl's versions differ, where that matters here. Nothing else tests a version. */
#ifndef FO_HTTP_QUIRKS_H
#define FO_HTTP_QUIRKS_H

#include <curl/curl.h>
#include <stdbool.h>

typedef struct fo_quirks {
  /* The reset of an HTTP/2 stream stays in a buffer until another stream writes. */
  bool buffers_resets;

  /* A stream that the server resets may end without an error if it shares its connection. Only a
   * Content-Length then shows that the body was cut. */
  bool hides_resets;

  /* An HTTP/2 upload that has used up its window goes on asking to write. */
  bool spins_on_full_window;

  /* It reads what came on an idle HTTP/2 connection before each reuse, and so sees a GOAWAY. */
  bool checks_each_reuse;

  /* The most requests for one HTTP/2 connection, in cleartext and over TLS. */
  int cleartext_requests, secure_requests;
} fo_quirks;

const fo_quirks *fo_curl_quirks(void);

/* The value of CURLOPT_HTTP_VERSION. */
long fo_quirks_http_version(bool http2, bool secure);

/* Keeps libcurl from waiting for a name look-up of its own when a transfer is removed. */
void fo_quirks_abandon_lookups(CURLM *multi);

/* Whether the result means that a header was too large. */
bool fo_quirks_too_large(CURLcode result);

#endif

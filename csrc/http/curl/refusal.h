/* An HTTP/2 server that is closing a connection names the requests that it has not looked at, which
 * are safe to send again whatever their method. libcurl tells of them only in its log. A message
 * that is missed leaves a request counted as sent, which errs on the safe side. */
#ifndef FO_HTTP_REFUSAL_H
#define FO_HTTP_REFUSAL_H

#include <curl/curl.h>

/* CURLOPT_DEBUGFUNCTION, whose data is the fo_easy. Clears `sent` in refused transfers. */
int fo_refusal_read_log(CURL *handle, curl_infotype type, char *text, size_t size, void *data);

#endif

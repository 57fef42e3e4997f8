/* Cookie jars. libcurl's engine decides which cookies to accept and which to send, but a handle can
 * have only one share, and that holds its connection. So a jar keeps cookies in libcurl's own text
 * form, lends a handle those for its host, and takes back what the response has changed. */
#ifndef FO_HTTP_COOKIES_H
#define FO_HTTP_COOKIES_H

#include <curl/curl.h>

#include "http/request.h"

/* These return false when out of memory. `lent` is kept from the one call to the other. */
bool fo_cookies_lend(const fo_request *request, CURL *handle, fo_bytes *lent);
bool fo_cookies_collect(fo_cookie_jar *jar, CURL *handle, const fo_bytes *lent);

#endif

/* Which proxy the environment names for a host, by curl's rules. libcurl would choose by itself,
 * but would not tell whose name must be looked up, or whether TLS is needed. */
#ifndef FO_HTTP_PROXY_H
#define FO_HTTP_PROXY_H

#include <stdbool.h>

/* Its URL, or "" for none. An IPv6 host is in brackets. */
const char *fo_proxy_from_environment(const char *host, bool secure);

#endif

/* The libcurl transport, and its cookie jars. */
#ifndef FO_HTTP_CURL_H
#define FO_HTTP_CURL_H

#include "http/transport.h"

/* Returns NULL when out of memory. */
fo_transport *fo_curl_open(fo_engine *engine, uv_loop_t *loop);

/* Frees it. Every transfer must have been stopped. */
void fo_curl_close(fo_transport *transport);

/* Call first in a forked child: from then on nothing is written to the parent's connections. */
void fo_curl_forked(fo_transport *transport);

/* An empty jar, or NULL. It needs no engine, and may outlive the transport. */
fo_cookie_jar *fo_cookie_jar_new(void);

/* No transfer may be running with it. */
void fo_cookie_jar_free(fo_cookie_jar *jar);

#endif

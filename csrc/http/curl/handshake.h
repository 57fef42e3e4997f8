/* A connection's TLS handshakes, with its proxy and with its server. libcurl makes them, on
 * contexts that are given the endpoint's authorities, certificate and session here. */
#ifndef FO_HTTP_HANDSHAKE_H
#define FO_HTTP_HANDSHAKE_H

#include "http/curl/endpoint.h"

typedef struct fo_handshake {
  fo_endpoint *endpoint;
  fo_tls *tls;      /* what the endpoint had at the start, or NULL without TLS */
  SSL_CTX *context; /* libcurl's latest, which points back here */
  bool refused;     /* by one side or the other */
} fo_handshake;

void fo_handshake_init(fo_handshake *handshake, fo_endpoint *endpoint);
void fo_handshake_clear(fo_handshake *handshake);

/* Sets the TLS options of a handle that is to run on the connection. */
bool fo_handshake_attach(fo_handshake *handshake, CURL *handle);

/* Whether the connection that a handle has just made is as verified as the options ask. */
bool fo_handshake_verified(const fo_handshake *handshake, CURL *handle);

/* Whether that connection speaks HTTP/2. */
bool fo_handshake_http2(const fo_handshake *handshake, CURL *handle);

#endif

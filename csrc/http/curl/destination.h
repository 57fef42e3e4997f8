/* Where a request goes and what kind of connection it needs, as the pool sees it. */
#ifndef FO_HTTP_DESTINATION_H
#define FO_HTTP_DESTINATION_H

#include <stdint.h>

#include "http/request.h"

typedef struct fo_destination {
  uint64_t origin; /* a hash of the host, the port and the route */
  uint64_t trust;  /* a hash of the CA file's name: a multi handle caches one parsed file */
  bool secure;
  bool may_multiplex;
  bool exclusive;  /* it may speak HTTP/2, but wants a connection to itself */
  bool single_use; /* that connection cannot carry a second request */
} fo_destination;

fo_destination fo_destination_of(const fo_request *request, uint64_t seed, unsigned curl_version);

#endif

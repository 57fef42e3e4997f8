#include "http/curl/destination.h"

#include <string.h>

static uint64_t mix(uint64_t hash, const char *bytes, size_t size) {
  for (size_t i = 0; i < size; i++)
    hash = (hash ^ (unsigned char)bytes[i]) * UINT64_C(0x100000001b3);
  return hash;
}

fo_destination fo_destination_of(const fo_request *request, uint64_t seed, unsigned curl_version) {
  const fo_url *url = &request->url;
  bool negotiates = request->version == 20 || (url->secure && !request->version);
  /* Before 8.1, libcurl garbles the second request on a cleartext HTTP/2 connection. */
  bool single_use = negotiates && !url->secure && curl_version < 0x080100;
  /* A paused HTTP/2 stream goes on filling memory for as long as its siblings read the socket. */
  bool exclusive = single_use || (negotiates && request->paced);
  fo_destination destination = {.secure = url->secure,
                                .may_multiplex = negotiates && !exclusive,
                                .exclusive = exclusive,
                                .single_use = single_use};
  const char *route = fo_bytes_first(&request->route);
  if (url->secure && *route == FO_ROUTE_CA_FILE && fo_bytes_size(&request->route))
    destination.trust = mix(seed, route, strlen(route));

  char kind[] = {(char)url->port, (char)(url->port >> 8), (char)url->secure, (char)request->version,
                 (char)exclusive};
  uint64_t hash = mix(seed, fo_url_host(url), url->host_length);
  hash = mix(hash, route, fo_bytes_size(&request->route));
  destination.origin = mix(hash, kind, sizeof kind);
  return destination;
}

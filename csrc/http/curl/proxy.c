#include "http/curl/proxy.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { NAME_ROOM = 256 };

static const char *either_variable(const char *name, const char *other) {
  const char *value = getenv(name);
  if ((!value || !*value) && other)
    value = getenv(other);
  return value && *value ? value : NULL;
}

/* Copies a name without the brackets or dots around it. */
static void copy_bare(char out[NAME_ROOM], const char *name, size_t size) {
  size_t start = size > 0 && (name[0] == '.' || name[0] == '[');
  size -= size > start && (name[size - 1] == '.' || name[size - 1] == ']');
  snprintf(out, NAME_ROOM, "%.*s", (int)(size - start), name + start);
}

/* `network` is an address, which "/bits" may follow. */
static bool in_network(int family, const unsigned char *address, char *network) {
  long most = family == AF_INET ? 32 : 128;
  char *slash = strchr(network, '/');
  long bits = slash ? strtol(slash + 1, NULL, 10) : most;
  if (slash)
    *slash = '\0';
  unsigned char prefix[sizeof(struct in6_addr)];
  if (bits < 0 || bits > most || inet_pton(family, network, prefix) != 1)
    return false;
  long whole = bits / 8;
  return memcmp(address, prefix, (size_t)whole) == 0 &&
         (bits % 8 == 0 || (address[whole] ^ prefix[whole]) >> (8 - bits % 8) == 0);
}

static bool in_domain(const char *name, const char *domain) {
  size_t size = strlen(name);
  size_t domain_size = strlen(domain);
  return size >= domain_size && strcasecmp(name + size - domain_size, domain) == 0 &&
         (size == domain_size || name[size - domain_size - 1] == '.');
}

static bool exempt(const char *host, const char *list) {
  static const char separators[] = ", \t";
  if (strcmp(list, "*") == 0)
    return true;
  char name[NAME_ROOM];
  copy_bare(name, host, strlen(host));
  unsigned char address[sizeof(struct in6_addr)];
  int family = *host == '[' ? AF_INET6 : AF_INET;
  bool numeric = inet_pton(family, name, address) == 1;
  for (size_t size; list += strspn(list, separators), (size = strcspn(list, separators));
       list += size) {
    char pattern[NAME_ROOM];
    copy_bare(pattern, list, size);
    if (numeric ? in_network(family, address, pattern) : in_domain(name, pattern))
      return true;
  }
  return false;
}

/* HTTP_PROXY does not count, since CGI sets it from a request's Proxy header. */
const char *fo_proxy_from_environment(const char *host, bool secure) {
  const char *proxy =
      secure ? either_variable("https_proxy", "HTTPS_PROXY") : either_variable("http_proxy", NULL);
  if (!proxy)
    proxy = either_variable("all_proxy", "ALL_PROXY");
  const char *exemptions = either_variable("no_proxy", "NO_PROXY");
  return !proxy || (exemptions && exempt(host, exemptions)) ? "" : proxy;
}

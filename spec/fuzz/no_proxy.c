/* Matches a host, the first line, against a no_proxy list, the rest. Each entry must count by
 * itself, whatever its neighbours are. */
#include <assert.h>
#include <stdint.h>

#include "http/curl/proxy.c"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *host = strndup((const char *)data, size);
  char *list = host + strcspn(host, "\n");
  if (*list)
    *list++ = '\0';
  bool whole = exempt(host, list);
  if (strcmp(list, "*") != 0) {
    bool any = false;
    for (const char *entry; (entry = strsep(&list, ", \t"));)
      any = any || (strcmp(entry, "*") != 0 && exempt(host, entry));
    assert(whole == any || strchr(host, '*'));
  }
  free(host);
  return 0;
}

/* Gives libcurl arbitrary cookies, a line for each response, and keeps them in a jar. A host must
 * be lent only those of its own domain and the ones above it, and each of them once. */
#include <assert.h>
#include <stdint.h>

#include "base/buffer.c"
#include "http/curl/cookies.c"
#include "http/text.c"
#include "http/url.c"

/* The analyzer cannot tie a name's strlen to the bytes that were written, and so faults the hash.
 */
#ifndef __clang_analyzer__
#include "base/lru.c"
#endif

static void check_loan(const fo_bytes *lent) {
  FO_EACH_STRING(line, lent) {
    char name[NAME_ROOM];
    copy_name(name, field_of(line, DOMAIN_FIELD), "\t");
    assert(!strcmp(name, "www.a.test") || !strcmp(name, "a.test") || !strcmp(name, "test"));
    int alike = 0;
    FO_EACH_STRING(other, lent) {
      alike += same_cookie(line, other);
    }
    assert(alike == 1);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static CURL *handle;
  handle = handle ? handle : curl_easy_init();
  fo_request request = {.cookies = fo_cookie_jar_new()};
  assert(handle && request.cookies);
  fo_url_parse(&request.url, fo_slice_of("https://www.a.test:8443/b"));
  fo_bytes lent = {0};
  char *text = strndup((const char *)data, size);
  char *rest = text;
  for (const char *value; (value = strsep(&rest, "\n"));) {
    char line[8192];
    (void)snprintf(line, sizeof line, "Set-Cookie: %s", value);
    bool done = fo_cookies_lend(&request, handle, &lent) &&
                !curl_easy_setopt(handle, CURLOPT_COOKIELIST, line) &&
                fo_cookies_collect(request.cookies, handle, &lent);
    assert(done);
    check_loan(&lent);
  }
  free(text);
  fo_bytes_free(&lent);
  fo_url_free(&request.url);
  fo_cookie_jar_free(request.cookies);
  return 0;
}

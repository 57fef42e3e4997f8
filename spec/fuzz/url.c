/* Parses arbitrary URLs and follows arbitrary redirects. What is accepted must be safe to send, and
 * must lead libcurl to the origin that decides whether the caller's headers go along. */
#include <assert.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/buffer.c"
#include "http/url.c"

static void check_against_libcurl(const fo_url *url) {
  fo_bytes text = {0};
  fo_url_write_private(url, &text);
  CURLU *parts = curl_url();
  char *port = NULL;
  if (!curl_url_set(parts, CURLUPART_URL, fo_bytes_first(&text), 0) &&
      !curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT))
    assert(strtol(port, NULL, 10) == url->port);
  curl_free(port);
  curl_url_cleanup(parts);
  fo_bytes_free(&text);
}

static void check(const fo_url *url) {
  const char *text = fo_url_text(url);
  size_t length = fo_url_length(url);
  assert(strlen(text) == length && !has_control(text, length) && !strpbrk(text, " #"));
  assert(fo_url_host(url)[strcspn(fo_url_host(url), "@/?")] != '@');
  check_against_libcurl(url);

  fo_url again = {0};
  if (length <= FO_URL_LIMIT) {
    assert(!fo_url_parse(&again, text, length));
    assert(fo_url_same_origin(&again, url) && strcmp(fo_url_text(&again), text) == 0);
  }
  fo_url_free(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const char home[] = "https://user:secret@example.test/a/b?c";
  const char *text = (const char *)data;
  fo_url base = {0};
  fo_url url = {0};
  fo_url_parse(&base, home, sizeof home - 1);
  if (!fo_url_parse(&url, text, size))
    check(&url);
  if (!fo_url_resolve(&url, &base, text, size))
    check(&url);

  char shown[40] = {0};
  fo_url_redact(text, size, shown, sizeof shown);
  assert(!has_control(shown, strlen(shown)) && !strchr(shown, '@'));
  fo_url_free(&url);
  fo_url_free(&base);
  return 0;
}

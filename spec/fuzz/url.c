/* Parses arbitrary URLs and follows arbitrary redirects. What is accepted must be safe to send, and
 * must lead libcurl to the origin that decides whether the caller's headers go along. */
#include <assert.h>
#include <curl/curl.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/buffer.c"
#include "http/text.c"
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
  assert(strlen(text) == length && !fo_has_control((fo_slice){text, length}) &&
         !strpbrk(text, " #"));
  assert(fo_url_host(url)[strcspn(fo_url_host(url), "@/?")] != '@');
  check_against_libcurl(url);

  fo_url again = {0};
  if (length <= FO_URL_LIMIT) {
    assert(!fo_url_parse(&again, (fo_slice){text, length}));
    assert(fo_url_kinship(&again, url) == FO_SAME_ORIGIN && strcmp(fo_url_text(&again), text) == 0);
  }
  fo_url_free(&again);
}

/* Whatever path a client is given stays under its base. */
static void check_join(const fo_url *base, fo_slice path) {
  static const char root[] = "https://example.test/a/b";
  fo_bytes joined = {0};
  fo_url url = {0};
  if (!fo_url_join(&joined, fo_slice_of(fo_url_text(base)), path, fo_slice_of("")) &&
      !fo_url_parse(&url, fo_slice_in(&joined))) {
    assert(strncmp(fo_url_text(&url), root, sizeof root - 1) == 0);
    assert(strchr("/?", fo_url_text(&url)[sizeof root - 1]));
  }
  fo_url_free(&url);
  fo_bytes_free(&joined);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fo_slice text = {(const char *)data, size};
  fo_url base = {0};
  fo_url url = {0};
  fo_url_parse(&base, fo_slice_of("https://user:secret@example.test/a/b?c"));
  if (!fo_url_parse(&url, text)) {
    assert(fo_url_is_whole(text) && fo_url_length(&url) < 3 * size + 512);
    check(&url);
  }
  if (!fo_url_resolve(&url, &base, text))
    check(&url);
  check_join(&base, text);
  assert(!fo_url_is_address(text) || !fo_has_control(text));

  char shown[40] = {0};
  fo_url_redact(text, shown, sizeof shown);
  assert(!fo_has_control(fo_slice_of(shown)) && !strchr(shown, '@'));
  fo_url_free(&url);
  fo_url_free(&base);
  return 0;
}

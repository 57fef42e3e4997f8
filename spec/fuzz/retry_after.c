/* Gives Retry-After an arbitrary value: the wait must be absent, or from zero to the limit. */
#include <assert.h>
#include <stdlib.h>

#include "base/buffer.c"
#include "http/head.c"
#include "http/retry_after.c"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fo_bytes line = {0};
  fo_head head = {0};
  fo_bytes_append(&line, "Retry-After:", 12);
  fo_bytes_append(&line, (const char *)data, size);
  fo_head_feed(&head, "HTTP/1.1 429\r\n", 14);
  fo_head_feed(&head, fo_bytes_first(&line), fo_bytes_size(&line));

  double seconds = fo_retry_after(&head, 1800000000);
  assert(seconds == -1 || (seconds >= 0 && seconds <= FO_LONGEST_RETRY_AFTER));

  char text[8] = {0};
  memcpy(text, data, size < sizeof text ? size : 0);
  if (size && strspn(text, "0123456789") == size)
    assert(seconds == strtod(text, NULL));
  if (size && data[0] == '-')
    assert(seconds == -1);

  fo_bytes_free(&head.fields);
  fo_bytes_free(&line);
  return 0;
}

/* Feeds arbitrary lines to the parser of response heads, and checks what it makes of them. */
#include <assert.h>

#include "base/buffer.c"
#include "http/head.c"

static void check_fields(const fo_head *head) {
  int count = 0;
  fo_field field;
  for (size_t cursor = 0; fo_head_next(head, &cursor, &field); count++) {
    assert(cursor <= head->fields.end);
    assert(fo_is_token(field.name.at, field.name.size));
    for (size_t i = 0; i < field.name.size; i++)
      assert(field.name.at[i] == fo_lower(field.sent_name[i]));
    for (size_t i = 0; i < field.value.size; i++)
      assert(field.value.at[i] && field.value.at[i] != '\r' && field.value.at[i] != '\n');
  }
  assert(count == head->count && count <= FO_HEAD_FIELD_LIMIT);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fo_head head = {0};
  const char *line = (const char *)data;
  const char *end = line + size;
  /* Half of the inputs are spared the search for a status line. */
  if (size % 2)
    fo_head_feed(&head, "HTTP/1.1 200 OK\r\n", 17);
  int endings = 0;
  for (fo_head_step step = FO_HEAD_MORE; line < end && step <= FO_HEAD_ENDED;) {
    const char *feed = memchr(line, '\n', (size_t)(end - line));
    const char *next = feed ? feed + 1 : end;
    step = fo_head_feed(&head, line, (size_t)(next - line));
    endings += step == FO_HEAD_ENDED;
    line = next;
  }
  assert(endings == (head.state == FO_HEAD_COMPLETE));
  assert(!endings || (head.status >= 200 && head.status <= 999));
  assert(fo_head_body_size(&head) >= -1);
  assert(!strpbrk(head.reason, "\r\n"));
  check_fields(&head);
  fo_bytes_free(&head.fields);
  return 0;
}

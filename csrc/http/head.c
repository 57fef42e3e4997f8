#include "http/head.h"

/* Stored, unaligned, in front of each field's name as sent, its name in lower case, and its value.
 */
typedef struct sizes {
  uint32_t name, value;
} sizes;

/* A CR or NUL inside a value becomes a space, so that the value is safe to send on. There must be
 * room for one byte more. */
static void copy_value(char *to, fo_slice value) {
  memcpy(to, value.at, value.size);
  to[value.size] = '\0';
  for (size_t at = 0; (at += strcspn(to + at, "\r\n")) < value.size;)
    to[at] = ' ';
}

static fo_head_step read_status(fo_head *head, const char *line, size_t size) {
  size_t at = sizeof "http/" - 1;
  if (!fo_starts_with(line, size, "http/") || at == size || !fo_is_digit(line[at]))
    return FO_HEAD_MALFORMED;
  head->version = 10 * (line[at++] - '0');
  if (at + 1 < size && line[at] == '.' && fo_is_digit(line[at + 1])) {
    head->version += line[at + 1] - '0';
    at += 2;
  }
  while (at < size && fo_is_blank(line[at]))
    at++;
  head->status = 0;
  for (; at < size && fo_is_digit(line[at]) && head->status < 1000; at++)
    head->status = 10 * head->status + (line[at] - '0');
  if (head->status < 100 || head->status > 999)
    return FO_HEAD_MALFORMED;
  fo_slice reason = fo_slice_trim((fo_slice){line + at, size - at});
  reason.size = reason.size < sizeof head->reason ? reason.size : sizeof head->reason - 1;
  copy_value(head->reason, reason);
  head->state = FO_HEAD_FIELDS;
  head->count = 0;
  fo_bytes_clear(&head->fields);
  return FO_HEAD_MORE;
}

static fo_head_step read_folded(fo_head *head, fo_slice line) {
  if (!head->count || !line.size)
    return FO_HEAD_MORE;
  char *next = fo_bytes_reserve(&head->fields, line.size + 2);
  if (!next)
    return FO_HEAD_NO_MEMORY;
  sizes last;
  memcpy(&last, head->fields.memory + head->last, sizeof last);
  size_t gap = last.value > 0;
  *next = ' ';
  copy_value(next + gap, line);
  head->fields.end += gap + line.size;
  last.value += (uint32_t)(gap + line.size);
  memcpy(head->fields.memory + head->last, &last, sizeof last);
  return FO_HEAD_MORE;
}

static fo_head_step read_field(fo_head *head, const char *line, size_t size) {
  const char *colon = memchr(line, ':', size);
  if (!colon)
    return FO_HEAD_MORE;
  fo_slice name = fo_slice_trim((fo_slice){line, (size_t)(colon - line)});
  fo_slice value = fo_slice_trim((fo_slice){colon + 1, (size_t)(line + size - colon - 1)});
  if (!name.size)
    return FO_HEAD_MORE;

  sizes field = {(uint32_t)name.size, (uint32_t)value.size};
  char *next = fo_bytes_reserve(&head->fields, sizeof field + 2 * name.size + value.size + 1);
  if (!next)
    return FO_HEAD_NO_MEMORY;
  memcpy(next, &field, sizeof field);
  memcpy(next + sizeof field, name.at, name.size);
  next += sizeof field + name.size;
  for (size_t i = 0; i < name.size; i++) {
    char c = name.at[i];
    if (fo_is_letter(c))
      c |= FO_LOWER_CASE_BIT;
    else if (c != '-' && !fo_is_token(name.at + i, 1))
      return FO_HEAD_MORE;
    next[i] = c;
  }
  if (head->count == FO_HEAD_FIELD_LIMIT)
    return FO_HEAD_TOO_LARGE;
  copy_value(next + name.size, value);
  head->last = head->fields.end;
  head->fields.end += sizeof field + 2 * name.size + value.size;
  head->count++;
  return FO_HEAD_MORE;
}

fo_head_step fo_head_feed(fo_head *head, const char *line, size_t size) {
  head->received += size;
  if (head->received > FO_HEAD_BYTE_LIMIT)
    return FO_HEAD_TOO_LARGE;
  if (head->state == FO_HEAD_COMPLETE)
    return FO_HEAD_MORE;
  while (size && (line[size - 1] == '\n' || line[size - 1] == '\r'))
    size--;
  if (head->state == FO_HEAD_STATUS)
    return read_status(head, line, size);
  if (size)
    return fo_is_blank(*line) ? read_folded(head, fo_slice_trim((fo_slice){line, size}))
                              : read_field(head, line, size);
  head->state = head->status < 200 ? FO_HEAD_STATUS : FO_HEAD_COMPLETE;
  return head->state == FO_HEAD_COMPLETE ? FO_HEAD_ENDED : FO_HEAD_MORE;
}

fo_head_step fo_trailers_feed(fo_head *trailers, const char *line, size_t size) {
  trailers->state = FO_HEAD_FIELDS;
  return fo_head_feed(trailers, line, size);
}

bool fo_head_next(const fo_head *head, size_t *cursor, fo_field *field) {
  if (*cursor >= head->fields.end)
    return false;
  sizes stored;
  memcpy(&stored, head->fields.memory + *cursor, sizeof stored);
  field->sent_name = head->fields.memory + *cursor + sizeof stored;
  field->name = (fo_slice){field->sent_name + stored.name, stored.name};
  field->value = (fo_slice){field->name.at + stored.name, stored.value};
  *cursor += sizeof stored + 2 * field->name.size + stored.value;
  return true;
}

bool fo_head_find(const fo_head *head, const char *name, fo_slice *value) {
  fo_field field;
  for (size_t cursor = 0; fo_head_next(head, &cursor, &field);) {
    if (fo_field_is(&field, name)) {
      *value = field.value;
      return true;
    }
  }
  return false;
}

/* Digits only, held at the largest size; otherwise -1. */
static int64_t read_size(fo_slice text) {
  int64_t number = 0;
  for (size_t i = 0; i < text.size; i++) {
    if (!fo_is_digit(text.at[i]))
      return -1;
    int digit = text.at[i] - '0';
    number = number > (INT64_MAX - digit) / 10 ? INT64_MAX : 10 * number + digit;
  }
  return text.size ? number : -1;
}

int64_t fo_head_body_size(const fo_head *head) {
  if (head->status == 204 || head->status == 304)
    return 0;
  int64_t size = -1;
  fo_field field;
  for (size_t cursor = 0; fo_head_next(head, &cursor, &field);) {
    if (fo_field_is(&field, "content-length"))
      size = read_size(field.value);
    else if (fo_field_is(&field, "transfer-encoding"))
      return -1;
  }
  return size;
}

void fo_head_reset(fo_head *head) {
  fo_bytes_recycle(&head->fields);
  *head = (fo_head){.fields = head->fields};
}

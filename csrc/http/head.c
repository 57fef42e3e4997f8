#include "http/head.h"

#include <curl/curl.h>

#include "http/text.h"

/* Stored, unaligned, in front of each field's name and value. */
typedef struct sizes {
  uint32_t name, value;
} sizes;

enum { LONGEST_RETRY_AFTER = 365 * 24 * 3600 };

static void trim(const char **text, size_t *size) {
  while (*size && fo_is_blank(**text)) {
    ++*text;
    --*size;
  }
  while (*size && fo_is_blank((*text)[*size - 1]))
    --*size;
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
  head->state = FO_HEAD_FIELDS;
  head->count = 0;
  fo_bytes_clear(&head->fields);
  return FO_HEAD_MORE;
}

/* A CR or NUL inside a value becomes a space, so that the value is safe to send on. There must be
 * room for one byte more. */
static void copy_value(char *to, const char *value, size_t size) {
  memcpy(to, value, size);
  to[size] = '\0';
  for (size_t at = 0; (at += strcspn(to + at, "\r\n")) < size;)
    to[at] = ' ';
}

static fo_head_step read_folded(fo_head *head, const char *line, size_t size) {
  trim(&line, &size);
  if (!head->count || !size)
    return FO_HEAD_MORE;
  char *next = fo_bytes_reserve(&head->fields, size + 2);
  if (!next)
    return FO_HEAD_NO_MEMORY;
  sizes last;
  memcpy(&last, head->fields.memory + head->last, sizeof last);
  size_t gap = last.value > 0;
  *next = ' ';
  copy_value(next + gap, line, size);
  head->fields.end += gap + size;
  last.value += (uint32_t)(gap + size);
  memcpy(head->fields.memory + head->last, &last, sizeof last);
  return FO_HEAD_MORE;
}

static fo_head_step read_field(fo_head *head, const char *line, size_t size) {
  const char *colon = memchr(line, ':', size);
  if (!colon)
    return FO_HEAD_MORE;
  size_t name_size = (size_t)(colon - line);
  const char *value = colon + 1;
  size_t value_size = size - name_size - 1;
  trim(&line, &name_size);
  trim(&value, &value_size);

  sizes field = {(uint32_t)name_size, (uint32_t)value_size};
  char *next = fo_bytes_reserve(&head->fields, sizeof field + name_size + value_size + 1);
  if (!next)
    return FO_HEAD_NO_MEMORY;
  memcpy(next, &field, sizeof field);
  next += sizeof field;
  bool token = name_size > 0;
  for (size_t i = 0; i < name_size; i++) {
    next[i] = fo_lower(line[i]);
    token &= (next[i] >= 'a' && next[i] <= 'z') || next[i] == '-';
  }
  if (!token && !fo_is_token(line, name_size))
    return FO_HEAD_MORE;
  if (head->count == FO_HEAD_FIELD_LIMIT)
    return FO_HEAD_TOO_LARGE;
  copy_value(next + name_size, value, value_size);
  head->last = head->fields.end;
  head->fields.end += sizeof field + name_size + value_size;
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
    return fo_is_blank(*line) ? read_folded(head, line, size) : read_field(head, line, size);
  head->state = head->status < 200 ? FO_HEAD_STATUS : FO_HEAD_COMPLETE;
  return head->state == FO_HEAD_COMPLETE ? FO_HEAD_ENDED : FO_HEAD_MORE;
}

bool fo_head_next(const fo_head *head, size_t *cursor, fo_field *field) {
  if (*cursor >= head->fields.end)
    return false;
  sizes stored;
  memcpy(&stored, head->fields.memory + *cursor, sizeof stored);
  field->name = head->fields.memory + *cursor + sizeof stored;
  field->name_size = stored.name;
  field->value = field->name + stored.name;
  field->value_size = stored.value;
  *cursor += sizeof stored + stored.name + stored.value;
  return true;
}

bool fo_head_find(const fo_head *head, const char *name, fo_field *field) {
  size_t size = strlen(name);
  for (size_t cursor = 0; fo_head_next(head, &cursor, field);) {
    if (field->name_size == size && memcmp(field->name, name, size) == 0)
      return true;
  }
  return false;
}

/* A value of digits only, held at `most`; otherwise -1. */
static int64_t read_number(const fo_field *field, int64_t most) {
  int64_t number = 0;
  for (size_t i = 0; i < field->value_size; i++) {
    if (!fo_is_digit(field->value[i]))
      return -1;
    int digit = field->value[i] - '0';
    number = number > (most - digit) / 10 ? most : 10 * number + digit;
  }
  return field->value_size ? number : -1;
}

int64_t fo_head_body_size(const fo_head *head) {
  if (head->status == 204 || head->status == 304)
    return 0;
  int64_t size = -1;
  fo_field field;
  for (size_t cursor = 0; fo_head_next(head, &cursor, &field);) {
    if (fo_is_word(field.name, field.name_size, "content-length"))
      size = read_number(&field, INT64_MAX);
    else if (fo_is_word(field.name, field.name_size, "transfer-encoding"))
      return -1;
  }
  return size;
}

/* Each of HTTP's three date formats starts with a day's name and has a time; libcurl's parser alone
 * would also take a bare number for a date. */
static int64_t read_date(const fo_field *field) {
  char text[64];
  if (field->value_size >= sizeof text || !memchr(field->value, ':', field->value_size) ||
      fo_is_digit(*field->value) || !fo_is_alphanumeric(*field->value))
    return -1;
  memcpy(text, field->value, field->value_size);
  text[field->value_size] = '\0';
  return curl_getdate(text, NULL);
}

int64_t fo_head_retry_after(const fo_head *head, int64_t now) {
  fo_field field;
  if (!fo_head_find(head, "retry-after", &field))
    return -1;
  int64_t seconds = read_number(&field, LONGEST_RETRY_AFTER);
  if (seconds >= 0)
    return seconds;
  int64_t date = read_date(&field);
  if (date < 0)
    return -1;
  if (date <= now)
    return 0;
  return date - now < LONGEST_RETRY_AFTER ? date - now : LONGEST_RETRY_AFTER;
}

void fo_head_reset(fo_head *head) {
  fo_bytes_clear(&head->fields);
  *head = (fo_head){.fields = head->fields};
}

/* The head of a response, parsed from the lines that the transport delivers one at a time. Interim
 * (1xx) responses and trailers are passed over. Zeroed memory is an empty head. */
#ifndef FO_HTTP_HEAD_H
#define FO_HTTP_HEAD_H

#include <stdint.h>

#include "base/buffer.h"

enum { FO_HEAD_BYTE_LIMIT = 256 << 10, FO_HEAD_FIELD_LIMIT = 1000 };
#define FO_HEAD_LIMIT_TEXT "256 KiB or 1000 fields"

typedef enum fo_head_state { FO_HEAD_STATUS, FO_HEAD_FIELDS, FO_HEAD_COMPLETE } fo_head_state;

typedef struct fo_head {
  fo_head_state state;
  int status;
  int version; /* times ten */
  int count;
  size_t received;
  size_t last; /* where in `fields` the newest one starts */
  fo_bytes fields;
} fo_head;

typedef struct fo_field {
  const char *name; /* in lower case */
  const char *value;
  size_t name_size, value_size;
} fo_field;

typedef enum fo_head_step {
  FO_HEAD_MORE,
  FO_HEAD_ENDED, /* this line completed the head */
  FO_HEAD_MALFORMED,
  FO_HEAD_TOO_LARGE,
  FO_HEAD_NO_MEMORY
} fo_head_step;

fo_head_step fo_head_feed(fo_head *head, const char *line, size_t size);

/* Reads the field at `*cursor`, which starts as 0, and moves on. */
bool fo_head_next(const fo_head *head, size_t *cursor, fo_field *field);

/* The first field of that name. */
bool fo_head_find(const fo_head *head, const char *name, fo_field *field);

/* The size of the body as it is sent, or -1 if the head does not tell. */
int64_t fo_head_body_size(const fo_head *head);

/* The seconds that Retry-After asks for, given the Unix time, or -1 if it is absent or unusable. */
int64_t fo_head_retry_after(const fo_head *head, int64_t now);

/* Empties the head and keeps its memory. */
void fo_head_reset(fo_head *head);

#endif

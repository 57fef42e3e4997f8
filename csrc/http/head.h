/* The head of a response, parsed from the lines that the transport delivers one at a time. Interim
 * (1xx) responses are passed over. Zeroed memory is an empty head. */
#ifndef FO_HTTP_HEAD_H
#define FO_HTTP_HEAD_H

#include <stdint.h>

#include "http/text.h"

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
  char reason[64]; /* the status line's phrase, cut to fit */
} fo_head;

typedef struct fo_field {
  fo_slice name; /* in lower case */
  fo_slice value;
  const char *sent_name; /* in the case that the server gave it */
} fo_field;

typedef enum fo_head_step {
  FO_HEAD_MORE,
  FO_HEAD_ENDED, /* this line completed the head */
  FO_HEAD_MALFORMED,
  FO_HEAD_TOO_LARGE,
  FO_HEAD_NO_MEMORY
} fo_head_step;

fo_head_step fo_head_feed(fo_head *head, const char *line, size_t size);

/* The same for the lines that follow a body, which have no status line. */
fo_head_step fo_trailers_feed(fo_head *trailers, const char *line, size_t size);

/* Reads the field at `*cursor`, which starts as 0, and moves on. */
bool fo_head_next(const fo_head *head, size_t *cursor, fo_field *field);

static inline bool fo_field_is(const fo_field *field, const char *name) {
  return field->name.size == strlen(name) && memcmp(field->name.at, name, field->name.size) == 0;
}

/* The value of the first field of that name. */
bool fo_head_find(const fo_head *head, const char *name, fo_slice *value);

/* The size of the body as it is sent, or -1 if the head does not tell. */
int64_t fo_head_body_size(const fo_head *head);

/* Empties the head and keeps its memory. */
void fo_head_reset(fo_head *head);

#endif

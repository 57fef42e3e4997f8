/* The bytes of a request's body, or of one part of a form, as a transport reads them. A source
 * belongs to whoever made the request, and outlives its transfers. It runs no Lua, so it may be
 * read from inside libcurl. It never fails: an owner that cannot go on stops the transfer. */
#ifndef FO_HTTP_SOURCE_H
#define FO_HTTP_SOURCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct fo_source fo_source;

/* From `read`: there is nothing yet. The owner resumes the transfer when there is. */
#define FO_SOURCE_PENDING SIZE_MAX

typedef struct fo_source_kind {
  /* Fills up to `room` bytes, and returns how many: 0 only at the end. */
  size_t (*read)(fo_source *source, char *out, size_t room);

  /* Goes back to the first byte, or returns false if what was read cannot be had again. */
  bool (*rewind)(fo_source *source);
} fo_source_kind;

struct fo_source {
  const fo_source_kind *kind;
  int64_t size;       /* or -1 if it is unknown */
  int64_t offset;     /* how much has been read */
  const char *memory; /* all of it, if it is in memory: then it may be sent without `read` */
};

/* A source over memory that outlives it. */
fo_source fo_source_of(const char *memory, size_t size);

static inline size_t fo_source_read(fo_source *source, char *out, size_t room) {
  return source->kind->read(source, out, room);
}

static inline bool fo_source_rewind(fo_source *source) {
  return source->kind->rewind(source);
}

#endif

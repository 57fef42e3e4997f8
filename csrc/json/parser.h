/* What fanout takes from C++: simdjson's parser, and the shortest text of a number. Nothing behind
 * this header throws or calls Lua. */
#ifndef FO_JSON_PARSER_H
#define FO_JSON_PARSER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FO_JSON_MAX_DEPTH 1000
#define FO_JSON_TOO_DEEP "it is nested more than 1000 levels deep"

/* A parsed document, in simdjson's documented tape format. tape.h reads it. */
typedef struct fo_json_document {
  const uint64_t *tape;
  const uint8_t *strings;
  /* Not NULL if each unsigned integer on the tape stands for a place in this text: see repair.h. */
  const char *long_integers;
} fo_json_document;

/* Holds the buffers of one document at a time. */
typedef struct fo_json_parser fo_json_parser;

typedef enum fo_json_status { FO_JSON_OK, FO_JSON_INVALID, FO_JSON_NO_MEMORY } fo_json_status;

/* Makes a parser in `*slot` if that is NULL. The document lasts until the next parse, and needs
 * `text`, which must be followed by a NUL. An invalid text sets `*cause`. */
fo_json_status fo_json_parse(fo_json_parser **slot, const char *text, size_t length,
                             fo_json_document *document, const char **cause);

/* The most bytes that its buffers can have come to hold. 0 for NULL. */
size_t fo_json_parser_size(const fo_json_parser *parser);

void fo_json_parser_free(fo_json_parser *parser);

bool fo_json_is_utf8(const char *text, size_t length);

/* These write at most FO_JSON_NUMBER_SIZE bytes, and return their end. */
#define FO_JSON_NUMBER_SIZE 32
char *fo_json_write_integer(char *to, int64_t number);
char *fo_json_write_float(char *to, double number);

#ifdef __cplusplus
}
#endif

#endif

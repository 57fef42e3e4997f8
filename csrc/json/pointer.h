/* JSON Pointers (RFC 6901), followed on a parsed document. */
#ifndef FO_JSON_POINTER_H
#define FO_JSON_POINTER_H

#include "json/tape.h"

bool fo_json_is_pointer(const char *pointer, size_t length);

/* NULL if there is nothing at that place. */
fo_json_node fo_json_find(const fo_json_document *document, const char *pointer, size_t length);

#endif

/* simdjson refuses two things that JSON allows: an integer past 64 bits, and an escaped half of a
 * surrogate pair. A text that it has refused gets both replaced, and a second try. */
#ifndef FO_JSON_REPAIR_H
#define FO_JSON_REPAIR_H

#include "json/parser.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An integer that does not fit in int64_t becomes this number plus its offset in the text. That has
 * 19 digits, which is never more than the integer had, and no other integer is left that large. */
#define FO_JSON_FIRST_PLACEHOLDER ((uint64_t)1 << 63)

/* Works in place, and makes no invalid text valid in any other way. Returns false, at once, on
 * finding more than FO_JSON_MAX_DEPTH levels. */
bool fo_json_repair(char *text, size_t length);

#ifdef __cplusplus
}
#endif

#endif

/* Writes a string as JSON. */
#ifndef FO_JSON_ESCAPE_H
#define FO_JSON_ESCAPE_H

#include "base/buffer.h"
#include "json/parser.h"

/* Appends the text with its quotes. FO_JSON_INVALID means that it is not UTF-8. */
fo_json_status fo_json_write_string(fo_bytes *out, const char *text, size_t length);

#endif

/* The one C++ file. */
#include "json/parser.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <new>

#include <simdjson.h>

#include "json/repair.h"

struct fo_json_parser {
  simdjson::dom::parser dom;
  std::unique_ptr<char[]> padded; /* a copy of the text, since simdjson reads past the end */
  size_t capacity = 0;
};

namespace {

/* For each byte of text: our copy, and simdjson's index, tape and strings. */
constexpr size_t BYTES_PER_BYTE = 1 + 4 + 8 + 2;

bool copy_text(fo_json_parser &parser, const char *text, size_t length) {
  if (!parser.padded || parser.capacity < length) {
    parser.padded.reset(new (std::nothrow) char[length + simdjson::SIMDJSON_PADDING]);
    parser.capacity = length;
  }
  if (!parser.padded)
    return false;
  memcpy(parser.padded.get(), text, length);
  memset(parser.padded.get() + length, ' ', simdjson::SIMDJSON_PADDING);
  return true;
}

simdjson::error_code parse_copy(fo_json_parser &parser, size_t length, size_t depth) {
  if (parser.dom.max_depth() != depth && parser.dom.allocate(parser.capacity, depth))
    return simdjson::MEMALLOC;
  return parser.dom.parse(parser.padded.get(), length, false).error();
}

const char *describe(simdjson::error_code error) {
  switch (error) {
  case simdjson::EMPTY:
    return "it is empty";
  case simdjson::STRING_ERROR:
    return "a string has a bad escape";
  case simdjson::UNESCAPED_CHARS:
    return "a string has a control character that is not escaped";
  case simdjson::UNCLOSED_STRING:
    return "a string is not closed";
  case simdjson::NUMBER_ERROR:
    return "a number is malformed, or too large for a float";
  case simdjson::T_ATOM_ERROR:
  case simdjson::F_ATOM_ERROR:
  case simdjson::N_ATOM_ERROR:
    return "a word is not true, false or null";
  default:
    return "a value, key, comma, colon or bracket is missing or out of place";
  }
}

fo_json_status refuse(const char **cause, const char *text) {
  *cause = text;
  return FO_JSON_INVALID;
}

} // namespace

fo_json_status fo_json_parse(fo_json_parser **slot, const char *text, size_t length,
                             fo_json_document *document, const char **cause) {
  if (length > simdjson::SIMDJSON_MAXSIZE_BYTES)
    return refuse(cause, "it is 4 GiB or longer");
  if (!*slot)
    *slot = new (std::nothrow) fo_json_parser;
  if (!*slot || !copy_text(**slot, text, length))
    return FO_JSON_NO_MEMORY;
  fo_json_parser &parser = **slot;

  /* simdjson counts the root as a level, and an empty array or object as none. So the first try
   * stops just short of our limit, and the second follows an exact count. */
  document->long_integers = nullptr;
  simdjson::error_code error = parse_copy(parser, length, FO_JSON_MAX_DEPTH);
  if (error && error != simdjson::MEMALLOC) {
    if (!simdjson::validate_utf8(text, length))
      return refuse(cause, "it is not UTF-8");
    if (!fo_json_repair(parser.padded.get(), length))
      return refuse(cause, FO_JSON_TOO_DEEP);
    document->long_integers = text;
    error = parse_copy(parser, length, FO_JSON_MAX_DEPTH + 1);
  }
  if (error == simdjson::MEMALLOC) {
    /* simdjson may still believe in the buffers that it failed to get. */
    delete *slot;
    *slot = nullptr;
    return FO_JSON_NO_MEMORY;
  }
  if (error)
    return refuse(cause, describe(error));
  document->tape = parser.dom.doc.tape.get();
  document->strings = parser.dom.doc.string_buf.get();
  return FO_JSON_OK;
}

size_t fo_json_parser_size(const fo_json_parser *parser) {
  return parser ? parser->capacity * BYTES_PER_BYTE : 0;
}

void fo_json_parser_free(fo_json_parser *parser) {
  delete parser;
}

bool fo_json_is_utf8(const char *text, size_t length) {
  return simdjson::validate_utf8(text, length);
}

char *fo_json_write_integer(char *to, int64_t number) {
  enum { LONGEST = sizeof "-9223372036854775808" - 1 };
  return std::to_chars(to, to + LONGEST, number).ptr;
}

char *fo_json_write_float(char *to, double number) {
  /* Without an exponent, it would be read back as a big number. */
  if (number >= 0x1p63 || number <= -0x1p63)
    return std::to_chars(to, to + FO_JSON_NUMBER_SIZE, number, std::chars_format::scientific).ptr;
  /* Most fractions are prices and the like. If hundredths give the number back, and have at most 15
   * digits, they are its shortest text. A header or a query may be NaN, which `min` passes over in
   * this order. */
  double size = std::fabs(number);
  auto hundredths = static_cast<int64_t>(std::min(1e12, size) * 100 + 0.25);
  if (hundredths % 100 != 0 && static_cast<double>(hundredths) / 100 == size) {
    *to = '-';
    to = fo_json_write_integer(to + (number < 0), hundredths / 100);
    to[0] = '.';
    to[1] = static_cast<char>('0' + hundredths / 10 % 10);
    to[2] = static_cast<char>('0' + hundredths % 10);
    return to + (hundredths % 10 ? 3 : 2);
  }
  return std::to_chars(to, to + FO_JSON_NUMBER_SIZE, number).ptr;
}

/* Reads a parsed document. Each value starts with a word whose top byte is its type. A number has a
 * second word, and an array or object is followed by its contents and a closing word. */
#ifndef FO_JSON_TAPE_H
#define FO_JSON_TAPE_H

#include <string.h>

#include "json/parser.h"

typedef const uint64_t *fo_json_node;

enum {
  FO_JSON_ARRAY = '[',
  FO_JSON_OBJECT = '{',
  FO_JSON_STRING = '"',
  FO_JSON_SIGNED = 'l',
  FO_JSON_UNSIGNED = 'u', /* only what is too large to be signed */
  FO_JSON_FLOAT = 'd',
  FO_JSON_TRUE = 't',
  FO_JSON_FALSE = 'f',
  FO_JSON_NULL = 'n',
};

static inline fo_json_node fo_json_root(const fo_json_document *document) {
  return document->tape + 1;
}

static inline int fo_json_type(fo_json_node node) {
  return (int)(*node >> 56);
}

/* Items of an array or members of an object, up to 2^24 - 1. */
static inline int fo_json_count(fo_json_node node) {
  return (int)(*node >> 32 & 0xFFFFFF);
}

/* The closing word of an array or object. */
static inline fo_json_node fo_json_close(const fo_json_document *document, fo_json_node node) {
  return document->tape + (uint32_t)*node - 1;
}

static inline fo_json_node fo_json_next(const fo_json_document *document, fo_json_node node) {
  switch (fo_json_type(node)) {
  case FO_JSON_ARRAY:
  case FO_JSON_OBJECT:
    return fo_json_close(document, node) + 1;
  case FO_JSON_SIGNED:
  case FO_JSON_UNSIGNED:
  case FO_JSON_FLOAT:
    return node + 2;
  default:
    return node + 1;
  }
}

static inline const char *fo_json_string(const fo_json_document *document, fo_json_node node,
                                         size_t *length) {
  const uint8_t *stored = document->strings + (*node << 8 >> 8);
  uint32_t prefix;
  memcpy(&prefix, stored, sizeof prefix);
  *length = prefix;
  return (const char *)stored + sizeof prefix;
}

#endif

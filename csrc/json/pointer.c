#include "json/pointer.h"

bool fo_json_is_pointer(const char *pointer, size_t length) {
  for (size_t i = 0; i < length; i++)
    if (pointer[i] == '~' && (i + 1 == length || (pointer[i + 1] != '0' && pointer[i + 1] != '1')))
      return false;
  return length == 0 || pointer[0] == '/';
}

static bool names(const char *step, const char *end, const char *key, size_t length) {
  for (; step < end && length > 0; step++, key++, length--) {
    char byte = *step;
    if (byte == '~')
      byte = *++step == '0' ? '~' : '/';
    if (byte != *key)
      return false;
  }
  return step == end && length == 0;
}

/* Of equal keys the last counts, as it does when the object is built. */
static fo_json_node find_member(const fo_json_document *document, fo_json_node object,
                                const char *step, const char *end) {
  fo_json_node found = NULL, close = fo_json_close(document, object);
  for (fo_json_node node = object + 1; node < close; node = fo_json_next(document, node + 1)) {
    size_t length;
    const char *key = fo_json_string(document, node, &length);
    if (names(step, end, key, length))
      found = node + 1;
  }
  return found;
}

static fo_json_node find_item(const fo_json_document *document, fo_json_node array,
                              const char *step, const char *end) {
  if (step == end || (*step == '0' && end - step > 1))
    return NULL;
  uint64_t index = 0;
  for (; step < end; step++) {
    if (*step < '0' || *step > '9' || index > UINT32_MAX)
      return NULL;
    index = index * 10 + (uint64_t)(*step - '0');
  }
  fo_json_node node = array + 1, close = fo_json_close(document, array);
  for (; index > 0 && node < close; index--)
    node = fo_json_next(document, node);
  return node < close ? node : NULL;
}

fo_json_node fo_json_find(const fo_json_document *document, const char *pointer, size_t length) {
  fo_json_node node = fo_json_root(document);
  for (const char *end = pointer + length; node && pointer < end;) {
    const char *step = pointer + 1, *slash = memchr(step, '/', (size_t)(end - step));
    pointer = slash ? slash : end;
    if (fo_json_type(node) == FO_JSON_OBJECT)
      node = find_member(document, node, step, pointer);
    else if (fo_json_type(node) == FO_JSON_ARRAY)
      node = find_item(document, node, step, pointer);
    else
      node = NULL;
  }
  return node;
}

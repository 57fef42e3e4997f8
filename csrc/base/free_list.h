/* Blocks that are kept for reuse, linked through their first word. Zeroed memory is an empty list.
 */
#ifndef FO_FREE_LIST_H
#define FO_FREE_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct fo_free_list {
  void *first;
  size_t count;
} fo_free_list;

/* The block that was kept last, or NULL. */
static inline void *fo_free_list_take(fo_free_list *list) {
  void *block = list->first;
  if (block) {
    list->first = *(void **)block;
    list->count--;
  }
  return block;
}

/* Returns false if the list has `most` blocks already: the caller then frees this one. */
static inline bool fo_free_list_keep(fo_free_list *list, void *block, size_t most) {
#ifdef __SANITIZE_ADDRESS__
  most = 0; /* the sanitizer sees a use after free only in a block that was really freed */
#endif
  if (list->count >= most)
    return false;
  *(void **)block = list->first;
  list->first = block;
  list->count++;
  return true;
}

#endif

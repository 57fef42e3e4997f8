/* An intrusive pairing heap. It never allocates, so arming a timer cannot fail, and an insertion
 * followed by a removal, the life of most timeouts, takes constant time. */
#ifndef FO_HEAP_H
#define FO_HEAP_H

#include <stdint.h>

typedef struct fo_heap_node {
  struct fo_heap_node *child, *next;
  struct fo_heap_node *previous; /* the left sibling, or the parent of a first child */
  int64_t key;
  uint64_t order; /* breaks ties */
} fo_heap_node;

typedef struct fo_heap {
  fo_heap_node *least;
} fo_heap;

void fo_heap_insert(fo_heap *heap, fo_heap_node *node);
void fo_heap_remove(fo_heap *heap, fo_heap_node *node);

#endif

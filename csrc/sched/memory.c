/* The engine's free lists, one for each size of small block. */
#include <stdlib.h>

#include "sched/engine.h"

enum { STEP = 16, MOST_KEPT = 1024 };

/* The largest block of a class is 8 bytes past a multiple of 16, which malloc serves exactly. */
static size_t class_of(size_t size) {
  return (size + STEP / 2 - 1) / STEP;
}

void *fo_alloc(fo_engine *engine, size_t size) {
  size_t index = class_of(size);
  void *block = index < FO_SIZE_CLASSES ? fo_free_list_take(&engine->free_lists[index]) : NULL;
  return block ? block : malloc(index * STEP + STEP / 2);
}

void fo_free(fo_engine *engine, void *block, size_t size) {
  size_t index = class_of(size);
  if (index >= FO_SIZE_CLASSES || engine->binding.closed ||
      !fo_free_list_keep(&engine->free_lists[index], block, MOST_KEPT))
    free(block);
}

void fo_free_lists_empty(fo_engine *engine) {
  for (size_t index = 0; index < FO_SIZE_CLASSES; index++)
    for (void *block; (block = fo_free_list_take(&engine->free_lists[index]));)
      free(block);
}

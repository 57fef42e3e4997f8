#include "host/nginx/index.h"

#include <stdint.h>
#include <stdlib.h>

/* The link that points at the address's entry, or the null one at the end of its bucket. */
static fo_index_entry **link_to(fo_index *index, const void *address) {
  size_t hash = (size_t)((uintptr_t)address * UINT64_C(0x9E3779B97F4A7C15) >> 32);
  fo_index_entry **link =
      index->buckets ? &index->buckets[hash & index->mask] : &index->only_bucket;
  while (*link && (*link)->address != address)
    link = &(*link)->next;
  return link;
}

/* Without memory the buckets only grow longer. */
static void grow(fo_index *index) {
  size_t size = 4 * (index->mask + 1);
  fo_index larger = {.buckets = calloc(size, sizeof(fo_index_entry *)), .mask = size - 1};
  if (!larger.buckets)
    return;
  for (size_t i = 0; i <= index->mask; i++) {
    for (fo_index_entry *entry = index->buckets ? index->buckets[i] : index->only_bucket; entry;) {
      fo_index_entry *next = entry->next;
      entry->next = NULL;
      *link_to(&larger, entry->address) = entry;
      entry = next;
    }
  }
  larger.count = index->count;
  fo_index_free(index);
  *index = larger;
}

void *fo_index_find(fo_index *index, const void *address) {
  return *link_to(index, address);
}

void fo_index_add(fo_index *index, fo_index_entry *entry, const void *address) {
  if (2 * index->count > index->mask)
    grow(index);
  fo_index_entry **link = link_to(index, address);
  *entry = (fo_index_entry){.address = address, .next = *link ? (*link)->next : NULL};
  index->count += !*link;
  *link = entry;
}

void fo_index_remove(fo_index *index, const fo_index_entry *entry) {
  fo_index_entry **link = link_to(index, entry->address);
  if (*link == entry) {
    *link = entry->next;
    index->count--;
  }
}

void fo_index_free(fo_index *index) {
  free((void *)index->buckets);
}

/* A hash table from the address of a thread or a request to our record of it. Entries live in the
 * records, so no operation can fail. */
#ifndef FO_NGINX_INDEX_H
#define FO_NGINX_INDEX_H

#include <stddef.h>

/* The first member of a record. */
typedef struct fo_index_entry {
  const void *address;
  struct fo_index_entry *next;
} fo_index_entry;

/* Zeroed memory is an empty one. */
typedef struct fo_index {
  fo_index_entry **buckets, *only_bucket;
  size_t mask, count;
} fo_index;

/* The record, or NULL. */
void *fo_index_find(fo_index *index, const void *address);

/* nginx reuses addresses, so this displaces an entry that has the same one. */
void fo_index_add(fo_index *index, fo_index_entry *entry, const void *address);

/* Harmless if it has been displaced. */
void fo_index_remove(fo_index *index, const fo_index_entry *entry);

void fo_index_free(fo_index *index);

#endif

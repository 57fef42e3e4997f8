/* A table of entries by key, which counts their users. An entry that nobody uses is kept for the
 * next, until the unused ones pass a limit: then the one unused for longest is freed. */
#ifndef FO_LRU_H
#define FO_LRU_H

#include <stdint.h>

#include "base/list.h"

/* The first member of each entry. */
typedef struct fo_lru_entry {
  struct fo_lru_entry *next;
  fo_link unused;
  uint64_t hash;
  const char *key; /* a copy, with a NUL after it */
  size_t key_size;
  int users;
} fo_lru_entry;

typedef struct fo_lru_kind {
  size_t entry_size, unused_limit;
  void (*init)(fo_lru_entry *entry);  /* optional; the entry is zeroed and has its key */
  void (*clear)(fo_lru_entry *entry); /* releases what the entry holds */
} fo_lru_kind;

typedef struct fo_lru {
  const fo_lru_kind *kind;
  fo_lru_entry **buckets;
  size_t bucket_count, count, unused_count;
  fo_link unused;
} fo_lru;

void fo_lru_init(fo_lru *table, const fo_lru_kind *kind);

/* Frees every entry, used or not. */
void fo_lru_free(fo_lru *table);

/* Finds the entry and counts one more user, or returns NULL. */
void *fo_lru_find(fo_lru *table, const char *key, size_t size);

/* The same, but it makes one that is missing, and returns NULL only when out of memory. */
void *fo_lru_acquire(fo_lru *table, const char *key, size_t size);
void fo_lru_release(fo_lru *table, fo_lru_entry *entry);

#endif

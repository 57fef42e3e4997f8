#include "base/lru.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* FNV-1a, seeded with an address. A key may hold whole certificates, so its middle is skipped. */
static uint64_t hash_of(const fo_lru *table, const char *key, size_t size) {
  const size_t end_size = 256;
  uint64_t hash = (uintptr_t)table ^ size;
  for (size_t i = 0; i < size; i++) {
    if (i == end_size && size > 2 * end_size)
      i = size - end_size;
    hash = (hash ^ (unsigned char)key[i]) * UINT64_C(0x100000001b3);
  }
  return hash ^ (hash >> 32);
}

static fo_lru_entry **bucket_of(const fo_lru *table, uint64_t hash) {
  return &table->buckets[hash & (table->bucket_count - 1)];
}

static void insert(fo_lru *table, fo_lru_entry *entry) {
  fo_lru_entry **bucket = bucket_of(table, entry->hash);
  entry->next = *bucket;
  *bucket = entry;
}

static bool grow(fo_lru *table) {
  size_t old_count = table->bucket_count;
  size_t count = old_count ? 2 * old_count : 16;
  fo_lru_entry **old = table->buckets;
  fo_lru_entry **buckets = calloc(count, sizeof(fo_lru_entry *));
  if (!buckets)
    return false;
  table->buckets = buckets;
  table->bucket_count = count;
  for (size_t i = 0; i < old_count; i++) {
    for (fo_lru_entry *entry; (entry = old[i]);) {
      old[i] = entry->next;
      insert(table, entry);
    }
  }
  free(old);
  return true;
}

static void destroy(fo_lru *table, fo_lru_entry **place) {
  fo_lru_entry *entry = *place;
  *place = entry->next;
  table->count--;
  table->kind->clear(entry);
  free(entry);
}

static fo_lru_entry *add(fo_lru *table, uint64_t hash, const char *key, size_t size) {
  fo_lru_entry *entry = calloc(1, table->kind->entry_size + size + 1);
  if (!entry)
    return NULL;
  entry->key = memcpy((char *)entry + table->kind->entry_size, key, size);
  entry->key_size = size;
  entry->hash = hash;
  entry->users = 1;
  insert(table, entry);
  table->count++;
  if (table->kind->init)
    table->kind->init(entry);
  return entry;
}

void *fo_lru_find(fo_lru *table, const char *key, size_t size) {
  uint64_t hash = hash_of(table, key, size);
  fo_lru_entry *entry = table->count ? *bucket_of(table, hash) : NULL;
  while (entry &&
         (entry->hash != hash || entry->key_size != size || memcmp(entry->key, key, size) != 0))
    entry = entry->next;
  if (entry && entry->users++ == 0) {
    fo_list_remove(&entry->unused);
    table->unused_count--;
  }
  return entry;
}

void *fo_lru_acquire(fo_lru *table, const char *key, size_t size) {
  fo_lru_entry *entry = fo_lru_find(table, key, size);
  if (entry || (table->count == table->bucket_count && !grow(table)))
    return entry;
  return add(table, hash_of(table, key, size), key, size);
}

void fo_lru_release(fo_lru *table, fo_lru_entry *entry) {
  assert(entry->users > 0);
  if (--entry->users > 0)
    return;
  fo_list_append(&table->unused, &entry->unused);
  if (++table->unused_count <= table->kind->unused_limit)
    return;
  fo_lru_entry *oldest = FO_CONTAINER(fo_list_shift(&table->unused), fo_lru_entry, unused);
  table->unused_count--;
  fo_lru_entry **place = bucket_of(table, oldest->hash);
  while (*place != oldest)
    place = &(*place)->next;
  destroy(table, place);
}

void fo_lru_init(fo_lru *table, const fo_lru_kind *kind) {
  *table = (fo_lru){.kind = kind};
  fo_list_init(&table->unused);
}

void fo_lru_free(fo_lru *table) {
  for (size_t i = 0; i < table->bucket_count; i++) {
    while (table->buckets[i])
      destroy(table, &table->buckets[i]);
  }
  free(table->buckets);
}

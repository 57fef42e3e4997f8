/* Intrusive circular lists. A link that is in no list points at itself, so removing it twice is
 * harmless, and no operation allocates. */
#ifndef FO_LIST_H
#define FO_LIST_H

#include <stdbool.h>
#include <stddef.h>

#define FO_CONTAINER(pointer, type, member)                                                        \
  ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The body must not remove `link`. */
#define FO_EACH(link, head)                                                                        \
  for (fo_link * (link) = (head)->next; (link) != (head); (link) = (link)->next)

typedef struct fo_link {
  struct fo_link *next, *previous;
} fo_link;

static inline void fo_list_init(fo_link *link) {
  link->next = link->previous = link;
}

static inline bool fo_list_empty(const fo_link *head) {
  return head->next == head;
}

static inline bool fo_list_linked(const fo_link *link) {
  return link->next != link;
}

static inline void fo_list_append(fo_link *head, fo_link *link) {
  link->next = head;
  link->previous = head->previous;
  head->previous->next = link;
  head->previous = link;
}

static inline void fo_list_prepend(fo_link *head, fo_link *link) {
  fo_list_append(head->next, link);
}

static inline void fo_list_remove(fo_link *link) {
  link->previous->next = link->next;
  link->next->previous = link->previous;
  fo_list_init(link);
}

/* Removes and returns the first link, or NULL. */
static inline fo_link *fo_list_shift(fo_link *head) {
  fo_link *link = head->next;
  if (link == head)
    return NULL;
  head->next = link->next;
  link->next->previous = head;
  fo_list_init(link);
  return link;
}

/* Moves every link of `from` to the end of `head`. */
static inline void fo_list_splice(fo_link *head, fo_link *from) {
  if (fo_list_empty(from))
    return;
  from->next->previous = head->previous;
  head->previous->next = from->next;
  from->previous->next = head;
  head->previous = from->previous;
  fo_list_init(from);
}

#endif

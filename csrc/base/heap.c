/* A two-pass pairing heap. It owns no memory. */
#include "base/heap.h"

#include <stdbool.h>
#include <stddef.h>

static bool precedes(const fo_heap_node *a, const fo_heap_node *b) {
  return a->key != b->key ? a->key < b->key : a->order < b->order;
}

/* Joins two trees. The sibling links of the one returned are left for the caller to set. */
static fo_heap_node *meld(fo_heap_node *a, fo_heap_node *b) {
  fo_heap_node *parent = precedes(a, b) ? a : b;
  fo_heap_node *child = parent == a ? b : a;
  child->next = parent->child;
  if (child->next)
    child->next->previous = child;
  child->previous = parent;
  parent->child = child;
  return parent;
}

static fo_heap_node *meld_siblings(fo_heap_node *first) {
  fo_heap_node *pairs = NULL;
  while (first) {
    fo_heap_node *second = first->next;
    fo_heap_node *rest = second ? second->next : NULL;
    fo_heap_node *pair = second ? meld(first, second) : first;
    pair->next = pairs;
    pairs = pair;
    first = rest;
  }
  fo_heap_node *tree = NULL;
  while (pairs) {
    fo_heap_node *rest = pairs->next;
    tree = tree ? meld(tree, pairs) : pairs;
    pairs = rest;
  }
  return tree;
}

void fo_heap_insert(fo_heap *heap, fo_heap_node *node) {
  node->child = NULL;
  heap->least = heap->least ? meld(heap->least, node) : node;
}

void fo_heap_remove(fo_heap *heap, fo_heap_node *node) {
  fo_heap_node *children = meld_siblings(node->child);
  if (node == heap->least) {
    heap->least = children;
    return;
  }
  if (node->previous->child == node)
    node->previous->child = node->next;
  else
    node->previous->next = node->next;
  if (node->next)
    node->next->previous = node->previous;
  if (children)
    heap->least = meld(heap->least, children);
}

/* Something that stays open between waits, such as a response stream, and belongs to a task. It
 * passes to the parent when that task succeeds, and is closed when the task fails or loses, when
 * the outermost `run` ends, or when its nginx request dies. One that a call outside any task hands
 * to its caller stays open until its own code closes it, or its nginx request ends. */
#ifndef FO_RESOURCE_H
#define FO_RESOURCE_H

#include "sched/engine.h"

typedef struct fo_resource {
  fo_link link;
  /* Called when the owner lets go, already disowned. Runs no Lua. */
  void (*close)(struct fo_resource *resource);
} fo_resource;

void fo_resource_init(fo_resource *resource, void (*close)(fo_resource *resource));

/* `task` is from fo_wait_prepare; call this from the wait's `collect`, or just before parking. */
void fo_resource_own(fo_task *task, fo_resource *resource);

/* For the resource's own teardown. Harmless when repeated. */
void fo_resource_disown(fo_resource *resource);

/* Closes every resource in a list. */
void fo_resources_close(fo_link *resources);

#endif

/* Ownership of things that stay open between waits. Each resource frees itself. */
#include "sched/resource.h"

#include "sched/task.h"

void fo_resource_init(fo_resource *resource, void (*close)(fo_resource *resource)) {
  fo_list_init(&resource->link);
  resource->close = close;
}

void fo_resource_own(fo_task *task, fo_resource *resource) {
  fo_list_remove(&resource->link);
  fo_list_append(&task->resources, &resource->link);
}

void fo_resource_disown(fo_resource *resource) {
  fo_list_remove(&resource->link);
}

void fo_resources_close(fo_link *resources) {
  for (fo_link *link; (link = fo_list_shift(resources));) {
    fo_resource *resource = FO_CONTAINER(link, fo_resource, link);
    if (resource->close)
      resource->close(resource);
  }
}

/* Ownership of things that stay open between waits. Each resource frees itself. */
#include "sched/task.h"

void fo_resource_init(fo_resource *resource, void (*close)(fo_resource *resource)) {
  *resource = (fo_resource){.close = close};
  fo_list_init(&resource->link);
}

void fo_resource_own(fo_task *task, fo_resource *resource) {
  fo_list_remove(&resource->link);
  fo_list_append(&task->resources, &resource->link);
}

void fo_resource_disown(fo_resource *resource) {
  fo_list_remove(&resource->link);
  fo_hold *hold = resource->hold;
  resource->hold = NULL;
  while (hold && --hold->holders == 0) {
    fo_hold *outer = hold->outer;
    hold->release(hold);
    hold = outer;
  }
}

void fo_resources_close(fo_link *resources) {
  for (fo_link *link; (link = fo_list_shift(resources));) {
    fo_resource *resource = FO_CONTAINER(link, fo_resource, link);
    fo_resource_disown(resource);
    if (resource->close)
      resource->close(resource);
  }
}

/* Streams that share a hold left its task together, and so they leave each outer one together. */
bool fo_resources_hold(fo_link *resources, fo_hold *hold) {
  FO_EACH(link, resources) {
    fo_resource *resource = FO_CONTAINER(link, fo_resource, link);
    fo_hold **outermost = &resource->hold;
    while (*outermost && *outermost != hold)
      outermost = &(*outermost)->outer;
    if (resource->is_stream && !*outermost) {
      *outermost = hold;
      hold->holders++;
    }
  }
  return hold->holders > 0;
}

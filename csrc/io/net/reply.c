#include "io/net/reply.h"

#include "sched/task.h"

typedef struct sender {
  fo_hook hook;
  fo_link replies;
} sender;

static void sender_cancelled(fo_hook *hook) {
  for (fo_link *link; (link = fo_list_shift(&((sender *)hook)->replies));)
    FO_CONTAINER(link, fo_reply, link)->state = FO_REPLY_ABANDONED;
}

static void sender_release(fo_hook *hook) {
  while (fo_list_shift(&((sender *)hook)->replies))
    continue;
  fo_free(fo_task_engine(hook->task), hook, sizeof(sender));
}

static const fo_hook_kind sender_kind = {.cancelled = sender_cancelled, .release = sender_release};

bool fo_reply_send(fo_reply *reply, fo_task *task, bool reading) {
  fo_list_remove(&reply->link);
  if (reply->state == FO_REPLY_ABANDONED)
    reply->state = FO_REPLY_OUT_OF_STEP;
  else if (reply->state == FO_REPLY_IN_STEP && reading)
    reply->state = FO_REPLY_DUPLEX;
  /* A call outside any task has a root of its own, which ends with it. */
  if (reply->state != FO_REPLY_IN_STEP || !task->parent)
    return true;
  sender *self = fo_hook_find(task, &sender_kind);
  if (!self) {
    if (!(self = fo_hook_add(task, &sender_kind, sizeof *self)))
      return false;
    fo_list_init(&self->replies);
  }
  fo_list_append(&self->replies, &reply->link);
  return true;
}

bool fo_reply_receive(fo_reply *reply) {
  fo_list_remove(&reply->link);
  if (reply->state == FO_REPLY_ABANDONED)
    reply->state = FO_REPLY_IN_STEP;
  return reply->state != FO_REPLY_OUT_OF_STEP;
}

void fo_reply_reset(fo_reply *reply) {
  fo_list_remove(&reply->link);
  reply->state = FO_REPLY_IN_STEP;
}

#include "io/net/reply.h"

#include "sched/task.h"

typedef struct sender {
  fo_hook hook;
  fo_link replies;
} sender;

static void sender_cancelled(fo_hook *hook) {
  for (fo_link *link; (link = fo_list_shift(&((sender *)hook)->replies));) {
    fo_reply *reply = FO_CONTAINER(link, fo_reply, link);
    reply->state = reply->state == FO_REPLY_BEGUN ? FO_REPLY_DOUBTFUL : FO_REPLY_ABANDONED;
  }
}

static void sender_release(fo_hook *hook) {
  while (fo_list_shift(&((sender *)hook)->replies))
    continue;
  fo_free(fo_task_engine(hook->task), hook, sizeof(sender));
}

static const fo_hook_kind sender_kind = {.cancelled = sender_cancelled, .release = sender_release};

static fo_reply_state state_after_send(fo_reply_state state, const fo_stream *stream) {
  if (state == FO_REPLY_OUT_OF_STEP || state == FO_REPLY_DUPLEX)
    return state;
  if (state == FO_REPLY_ABANDONED)
    return FO_REPLY_OUT_OF_STEP;
  if (stream->receiving.done)
    return FO_REPLY_DUPLEX;
  return state == FO_REPLY_DOUBTFUL && fo_stream_has_unread(stream) ? FO_REPLY_OUT_OF_STEP
                                                                    : FO_REPLY_IN_STEP;
}

bool fo_reply_send(fo_reply *reply, fo_task *task, const fo_stream *stream) {
  fo_list_remove(&reply->link);
  reply->state = state_after_send(reply->state, stream);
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
  if (reply->state == FO_REPLY_IN_STEP)
    reply->state = FO_REPLY_BEGUN;
  else if (reply->state == FO_REPLY_ABANDONED)
    reply->state = FO_REPLY_DOUBTFUL;
  return reply->state != FO_REPLY_OUT_OF_STEP;
}

void fo_reply_reset(fo_reply *reply) {
  fo_list_remove(&reply->link);
  reply->state = FO_REPLY_IN_STEP;
}

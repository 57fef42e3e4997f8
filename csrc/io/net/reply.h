/* Whose reply comes next on a socket. A task that is cancelled after its request, while it waits on
 * something else, leaves a reply behind that the socket's next user would take for its own. */
#ifndef FO_REPLY_H
#define FO_REPLY_H

#include "io/net/stream.h"

typedef enum fo_reply_state {
  FO_REPLY_IN_STEP,
  FO_REPLY_BEGUN,       /* something has been read since the last send */
  FO_REPLY_ABANDONED,   /* the last sender was cancelled, and nothing has been read since */
  FO_REPLY_DOUBTFUL,    /* the same, but a part of its reply has been read, or perhaps all */
  FO_REPLY_OUT_OF_STEP, /* and then somebody else sent */
  FO_REPLY_DUPLEX       /* one task reads while others send, so replies are its business */
} fo_reply_state;

/* Initialise `link` with fo_list_init. */
typedef struct fo_reply {
  fo_link link; /* among those of the last sender */
  fo_reply_state state;
} fo_reply;

/* Before a send. Returns false when out of memory. */
bool fo_reply_send(fo_reply *reply, fo_task *task, const fo_stream *stream);

/* Before a receive. Returns false if it would read the reply to an abandoned request. */
bool fo_reply_receive(fo_reply *reply);

/* For a new connection, and before the memory is freed. */
void fo_reply_reset(fo_reply *reply);

#endif

/* A source whose bytes are written to it while it is being sent, by a task that reads a file or
 * calls the user's reader. */
#ifndef FO_HTTP_PIPE_H
#define FO_HTTP_PIPE_H

#include "http/source.h"
#include "http/text.h"

typedef enum fo_pipe_state {
  FO_PIPE_UNREAD, /* the writer is left alone until the transport asks */
  FO_PIPE_OPEN,
  FO_PIPE_REWOUND, /* the writer has yet to hear that it must start over */
  FO_PIPE_ENDED
} fo_pipe_state;

typedef struct fo_pipe {
  fo_source source;
  fo_pipe_state state;
  bool repeatable;
  fo_bytes bytes;
  void (*drained)(void *owner); /* it has become hungry; may be called from inside libcurl */
  void *owner;
} fo_pipe;

fo_pipe fo_pipe_new(int64_t size, bool repeatable, void (*drained)(void *owner), void *owner);

bool fo_pipe_hungry(const fo_pipe *pipe);

/* Call before fetching a piece. Returns whether that must be the first piece again. */
bool fo_pipe_restart(fo_pipe *pipe);

/* A piece at NULL is the end. One that was fetched before a rewind is dropped. Returns false when
 * out of memory. */
bool fo_pipe_write(fo_pipe *pipe, fo_slice piece);

#endif

#include "http/pipe.h"

#include "base/list.h"

enum { READ_AHEAD = 256 << 10 };

bool fo_pipe_hungry(const fo_pipe *pipe) {
  return pipe->state == FO_PIPE_REWOUND ||
         (pipe->state == FO_PIPE_OPEN && fo_bytes_size(&pipe->bytes) < READ_AHEAD);
}

static size_t read_pipe(fo_source *source, char *out, size_t room) {
  fo_pipe *pipe = FO_CONTAINER(source, fo_pipe, source);
  if (pipe->state == FO_PIPE_UNREAD)
    pipe->state = FO_PIPE_OPEN;
  bool ended = pipe->state == FO_PIPE_ENDED;
  size_t size = fo_bytes_size(&pipe->bytes);
  /* The last byte would complete the request, so it waits until the writer can no longer fail. */
  if (!ended && size && source->offset + (int64_t)size == source->size)
    size--;
  size = size < room ? size : room;
  memcpy(out, fo_bytes_first(&pipe->bytes), size);
  fo_bytes_consume(&pipe->bytes, size);
  source->offset += (int64_t)size;
  if (ended && !fo_bytes_size(&pipe->bytes))
    fo_bytes_free(&pipe->bytes);
  if (fo_pipe_hungry(pipe))
    pipe->drained(pipe->owner);
  return size || ended ? size : FO_SOURCE_PENDING;
}

static bool rewind_pipe(fo_source *source) {
  fo_pipe *pipe = FO_CONTAINER(source, fo_pipe, source);
  if (!source->offset || !pipe->repeatable)
    return !source->offset;
  source->offset = 0;
  fo_bytes_clear(&pipe->bytes);
  pipe->state = FO_PIPE_REWOUND;
  return true;
}

fo_pipe fo_pipe_new(int64_t size, bool repeatable, void (*drained)(void *owner), void *owner) {
  static const fo_source_kind kind = {read_pipe, rewind_pipe};
  return (fo_pipe){.source = {.kind = &kind, .size = size},
                   .repeatable = repeatable,
                   .drained = drained,
                   .owner = owner};
}

bool fo_pipe_restart(fo_pipe *pipe) {
  if (pipe->state != FO_PIPE_REWOUND)
    return false;
  pipe->state = FO_PIPE_OPEN;
  return true;
}

bool fo_pipe_write(fo_pipe *pipe, fo_slice piece) {
  if (pipe->state != FO_PIPE_OPEN)
    return true;
  if (!piece.at)
    pipe->state = FO_PIPE_ENDED;
  return fo_slice_append(&pipe->bytes, piece);
}

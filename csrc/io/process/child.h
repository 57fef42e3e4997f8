/* A child process below Lua: its pipes, its end, and the end of the group that it leads. */
#ifndef FO_CHILD_H
#define FO_CHILD_H

#include "base/sys.h"
#include "io/net/stream.h"
#include "sched/sched.h"

typedef enum fo_child_state {
  FO_CHILD_RUNNING,
  FO_CHILD_LINGERING,   /* the program has ended, and the rest of its group has a moment to */
  FO_CHILD_TERMINATING, /* the group was sent TERM */
  FO_CHILD_KILLING,     /* and then KILL */
  FO_CHILD_ENDED
} fo_child_state;

typedef enum fo_output_use { FO_OUTPUT_KEPT, FO_OUTPUT_LINES, FO_OUTPUT_DROPPED } fo_output_use;

typedef struct fo_child_options {
  const char *input; /* NULL for none; the owner keeps it alive until fo_child_kill */
  size_t input_size;
  fo_output_use use;
  size_t limit; /* of all that is kept, or of one line */
  fo_time grace;
} fo_child_options;

typedef struct fo_child {
  fo_engine *engine;
  fo_resource resource;
  fo_child_options options;
  fo_child_state state;
  int failure; /* 0, UV_EFBIG past the limit, or another libuv error */

  fo_sys_process process;
  pid_t parent;
  fo_poller *exit; /* until the program has been reaped */
  fo_stream input, output[2];
  int input_reader; /* our copy of the child's end, so that a write never raises SIGPIPE */

  fo_timer timer;
  fo_time deadline, interval; /* of the state, and between looks at the group */
  void (*wake)(void *owner);  /* while the owner waits */
  void *owner;                /* NULL once it has let go */
} fo_child;

/* Returns 0, or a libuv error and makes nothing. It fills in the command's `stdio`. */
int fo_child_start(fo_engine *engine, fo_sys_command *command, const fo_child_options *options,
                   void *owner, fo_child **made);

/* Calls `wake` once, perhaps at once, when the child has ended or has a line to take. The states
 * advance only meanwhile. NULL gives the wait up. */
void fo_child_await(fo_child *child, void (*wake)(void *owner));

/* Finds the first line of `output[index].input`, which the owner then consumes. */
bool fo_child_find_line(fo_child *child, int index, fo_line *line);

/* Begins to end the group, with TERM. */
void fo_child_stop(fo_child *child);

/* Ends it at once, with KILL and no wait. */
void fo_child_kill(fo_child *child);

/* The same, and frees the child as soon as the program has been reaped. */
void fo_child_free(fo_child *child);

#endif

/* Every call that only Linux has. */
#ifndef FO_SYS_H
#define FO_SYS_H

#include <stdbool.h>
#include <sys/types.h>

#include "base/time.h"

/* Time and errors */

/* The real monotonic time, whatever an engine's clock is doing. */
fo_time fo_system_time(void);

/* The same, a few times cheaper to read, and behind by a kernel tick or two. */
fo_time fo_system_time_coarse(void);

/* Such as "ENOEXEC", or NULL. */
const char *fo_errno_name(int number);

/* Event loops */

/* Returns a descriptor that becomes readable at the system time it is set to, or a negated errno.
 * Reading eight bytes from it clears it. */
int fo_sys_timer_open(void);
void fo_sys_timer_set(int fd, fo_time deadline);

/* Returns whether `fd` became readable within `timeout`. A signal ends the wait. `fd` may be -1. */
bool fo_sys_wait_readable(int fd, fo_time timeout);

/* Returns 0 if a few more descriptors can be opened, or else a negated errno. */
int fo_sys_check_descriptors(void);

/* Files. Each returns a negated errno when it fails. */

/* Opens a new file in `directory` that has no name, and so goes with its last descriptor. Fails
 * where the file system has no such files, or fo_sys_link_unnamed could not name it. */
int fo_sys_open_unnamed(const char *directory, mode_t mode);

int fo_sys_link_unnamed(int descriptor, const char *name);

/* Starts writing the file's changed pages to the disk, so that a later fsync has less to do. */
void fo_sys_start_writeback(int descriptor);

/* Programs */

typedef struct fo_sys_command {
  char **arguments, **environment; /* each ends with NULL */
  const char *folder;              /* NULL for the present one */
  int stdio[3];
} fo_sys_command;

/* It must not move or be freed between a start that succeeds and the reaping. */
typedef struct fo_sys_process {
  pid_t group;  /* the program's own id, which is also that of its group and its session */
  pid_t child;  /* what is left to reap: the program or its keeper, and then 0 */
  pid_t member; /* of the group, when it was last searched */
  int status;   /* as waitpid gives it, once reaped; -1 if that is not known */
  int lifeline[2];
  char *keeper_stack;
} fo_sys_process;

/* Runs the program, found through the PATH of its own environment, with no other descriptors and
 * every signal at its default. Returns a descriptor that becomes readable when the program ends, or
 * a negated errno. The kernel kills the group if this process ends first, however it ends. */
int fo_sys_process_start(fo_sys_process *process, const fo_sys_command *command);

/* Returns whether the program has ended. */
bool fo_sys_process_reap(fo_sys_process *process);

/* Signals the group, and returns whether it is still there. */
bool fo_sys_process_signal(const fo_sys_process *process, int number);

/* Whether the group of a reaped program has members left. Those that have ended but await their
 * own reaping, which may never come, are told apart only by the slower `search`. */
bool fo_sys_process_group_lives(fo_sys_process *process, bool search);

/* Kills what is left of the group, unless a process that forked from or to this one still holds it.
 * Harmless when repeated. */
void fo_sys_process_release(fo_sys_process *process);

#endif

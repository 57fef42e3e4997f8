/* The Linux-only calls that event loops need. */
#ifndef FO_SYS_LOOP_H
#define FO_SYS_LOOP_H

#include <stdbool.h>

#include "base/time.h"

/* Returns a descriptor that becomes readable at the system time it is set to, or a negated errno.
 * Reading eight bytes from it clears it. */
int fo_sys_timer_open(void);
void fo_sys_timer_set(int fd, fo_time deadline);

/* Returns whether `fd` became readable within `timeout`. A signal ends the wait. `fd` may be -1. */
bool fo_sys_wait_readable(int fd, fo_time timeout);

/* Returns 0 if a few more descriptors can be opened, or else a negated errno. */
int fo_sys_check_descriptors(void);

#endif

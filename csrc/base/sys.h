/* Every call that only Linux has. */
#ifndef FO_SYS_H
#define FO_SYS_H

#include "base/time.h"

/* The real monotonic time, whatever an engine's clock is doing. */
fo_time fo_system_time(void);

/* The same, a few times cheaper to read, and behind by a kernel tick or two. */
fo_time fo_system_time_coarse(void);

/* Such as "ENOEXEC", or NULL. */
const char *fo_errno_name(int number);

#endif

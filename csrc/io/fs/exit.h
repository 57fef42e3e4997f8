/* At exit libuv waits for its thread pool, and os.exit cancels nothing, so long work asks this. */
#ifndef FO_FS_EXIT_H
#define FO_FS_EXIT_H

#include <stdbool.h>

bool fo_process_exiting(void);

#endif

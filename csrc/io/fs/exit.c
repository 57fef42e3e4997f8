#include "io/fs/exit.h"

#include <stdatomic.h>

static atomic_bool exiting;

/* A module's destructors run before those of the libraries that it needs. */
__attribute__((destructor)) static void note_exit(void) {
  exiting = true;
}

bool fo_process_exiting(void) {
  return exiting;
}

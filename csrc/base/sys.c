#include "base/sys.h"

#include <string.h>
#include <time.h>

static fo_time read_clock(clockid_t id) {
  struct timespec time;
  clock_gettime(id, &time);
  return time.tv_sec * FO_SECOND + time.tv_nsec;
}

fo_time fo_system_time(void) {
  return read_clock(CLOCK_MONOTONIC);
}

fo_time fo_system_time_coarse(void) {
  return read_clock(CLOCK_MONOTONIC_COARSE);
}

const char *fo_errno_name(int number) {
  return strerrorname_np(number);
}

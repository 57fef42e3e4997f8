#include "base/sys_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int fo_sys_open_unnamed(const char *directory, mode_t mode) {
  if (access("/proc/self/fd", X_OK) != 0)
    return -errno;
  int descriptor = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  return descriptor < 0 ? -errno : descriptor;
}

int fo_sys_link_unnamed(int descriptor, const char *name) {
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return linkat(AT_FDCWD, link, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0 ? 0 : -errno;
}

void fo_sys_start_writeback(int descriptor) {
  sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
}

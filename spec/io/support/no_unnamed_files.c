/* Preloaded, it makes every file system refuse unnamed files, as NFS does. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>

int open(const char *file, int oflag, ...) {
  if ((oflag & O_TMPFILE) == O_TMPFILE) {
    errno = EOPNOTSUPP;
    return -1;
  }
  va_list rest;
  va_start(rest, oflag);
  mode_t mode = oflag & O_CREAT ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return openat(AT_FDCWD, file, oflag, mode);
}

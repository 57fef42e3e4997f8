#include "base/sys_loop.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

static struct timespec to_timespec(fo_time time) {
  return (struct timespec){.tv_sec = time / FO_SECOND, .tv_nsec = time % FO_SECOND};
}

int fo_sys_timer_open(void) {
  int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
  return fd < 0 ? -errno : fd;
}

void fo_sys_timer_set(int fd, fo_time deadline) {
  timerfd_settime(fd, TFD_TIMER_ABSTIME, &(struct itimerspec){.it_value = to_timespec(deadline)},
                  NULL);
}

bool fo_sys_wait_readable(int fd, fo_time timeout) {
  struct timespec time = to_timespec(timeout);
  return ppoll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, &time, NULL) > 0;
}

int fo_sys_check_descriptors(void) {
  enum { NEEDED = 8 };
  int opened[NEEDED];
  int count = 0;
  while (count < NEEDED && (opened[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
    count++;
  int status = count == NEEDED ? 0 : -errno;
  while (count > 0)
    close(opened[--count]);
  return status;
}

#include "base/sys.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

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

/* Programs start in a process that borrows this one's memory, as with vfork, so the cost does not
 * grow with the heap. uv_spawn would copy the page tables, leak descriptors and need SIGCHLD. */

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

/* For code on a borrowed stack. It never returns, so the sanitizer's marks would stay there. */
#define BORROWING __attribute__((no_sanitize_address))

enum { STACK_SIZE = 32 << 10, KEEPER_STACK_SIZE = 2 * STACK_SIZE };

typedef struct launch {
  fo_sys_process *process;
  const fo_sys_command *command;
  const char *path;
  int started[2]; /* a pipe on which the keeper reports */
  int error;
} launch;

BORROWING static void close_from(int first) {
  if (syscall(SYS_close_range, first, UINT_MAX, 0) == 0)
    return;
  for (long descriptor = sysconf(_SC_OPEN_MAX); descriptor-- > first;) /* before Linux 5.9 */
    syscall(SYS_close, descriptor);
}

/* The C library's sigaction will not touch the signals that it keeps for itself. */
BORROWING static void reset_signal(int number) {
  static const unsigned long default_action[8];
  syscall(SYS_rt_sigaction, number, default_action, NULL, NSIG / CHAR_BIT);
}

/* Searches as execvp does, and returns the errno. */
BORROWING static int execute(const fo_sys_command *command, const char *path) {
  const char *name = command->arguments[0];
  size_t size = strlen(name) + 1;
  if (size == 1 || strchr(name, '/')) {
    execve(name, command->arguments, command->environment);
    return errno;
  }
  int error = ENOENT;
  for (const char *end = path; *end; path = end + 1) {
    char file[PATH_MAX];
    end = strchrnul(path, ':');
    size_t length = (size_t)(end - path);
    if (length + 1 + size > sizeof file)
      continue;
    memcpy(file, path, length);
    file[length] = '/';
    memcpy(file + length + (length > 0), name, size);
    execve(file, command->arguments, command->environment);
    if (errno == EACCES)
      error = EACCES;
    else if (errno != ENOENT && errno != ENOTDIR)
      return errno;
  }
  return error;
}

/* When the last copy of one end of a pipe closes, the kernel signals the owner of the other end. */
BORROWING static bool tie_lifeline(int end) {
  return fcntl(end, F_SETOWN, -getpid()) == 0 && fcntl(end, F_SETSIG, SIGKILL) == 0 &&
         fcntl(end, F_SETFL, O_ASYNC) == 0;
}

/* The given descriptors may themselves be among the first three. */
BORROWING static bool redirect(const int stdio[3]) {
  int from[3];
  for (int i = 0; i < 3; i++)
    from[i] = stdio[i] < 3 ? fcntl(stdio[i], F_DUPFD, 3) : stdio[i];
  return dup2(from[0], 0) >= 0 && dup2(from[1], 1) >= 0 && dup2(from[2], 2) >= 0;
}

/* A session of its own has no terminal, so a prompt for a password fails rather than hangs. */
BORROWING static int become_program(void *argument) {
  static const sigset_t no_signals;
  launch *self = argument;
  const fo_sys_command *command = self->command;
  const int *lifeline = self->process->lifeline;
  for (int number = 1; number < NSIG; number++)
    reset_signal(number);
  if (setsid() < 0 || !tie_lifeline(lifeline[0]) || !tie_lifeline(lifeline[1]) ||
      !redirect(command->stdio) || (command->folder && chdir(command->folder) != 0)) {
    self->error = errno;
    return 1;
  }
  close_from(3);
  sigprocmask(SIG_SETMASK, &no_signals, NULL);
  self->error = execute(command, self->path);
  return 1;
}

BORROWING static pid_t start_program(launch *self, int flags, int *watched) {
  _Alignas(16) char stack[STACK_SIZE];
  flags |= CLONE_VM | CLONE_VFORK | SIGCHLD;
  pid_t program = clone(become_program, stack + sizeof stack, flags, self, watched);
  if (program < 0)
    self->error = errno;
  self->process->group = program;
  return program;
}

/* nginx reaps every child that it can see, as does the kernel where SIGCHLD is ignored, and the
 * exit status is lost. There a keeper stands in between: it runs no program and sends no signal
 * when it ends, so neither sees it. It shares our errno, and so makes no call that can fail once it
 * has let us go on. */
BORROWING static int keep(void *argument) {
  launch *self = argument;
  int *status = &self->process->status;
  reset_signal(SIGCHLD);
  pid_t program = start_program(self, 0, NULL);
  dup2(self->started[1], 0);
  close_from(1);
  syscall(SYS_write, 0, "", 1);
  if (program > 0)
    syscall(SYS_wait4, program, status, 0, NULL);
  return 0;
}

static pid_t start_keeper(launch *self, int *watched) {
  char *stack = self->process->keeper_stack = malloc(KEEPER_STACK_SIZE);
  if (!stack || pipe2(self->started, O_CLOEXEC) != 0) {
    self->error = errno;
    return -1;
  }
  pid_t keeper = clone(keep, stack + KEEPER_STACK_SIZE, CLONE_VM | CLONE_PIDFD, self, watched);
  if (keeper < 0)
    self->error = errno;
  /* The C library's wrappers would write to the thread's state, which the keeper is using. */
  char byte;
  syscall(SYS_close, self->started[1]);
  if (keeper > 0 && syscall(SYS_read, self->started[0], &byte, 1) != 1)
    self->error = ECHILD;
  close(self->started[0]);
  return keeper;
}

static bool others_reap(void) {
  struct sigaction action;
  sigaction(SIGCHLD, NULL, &action);
  return action.sa_handler != SIG_DFL || (action.sa_flags & SA_NOCLDWAIT);
}

static const char *path_of(char **environment) {
  for (; *environment; environment++)
    if (strncmp(*environment, "PATH=", 5) == 0)
      return *environment + 5;
  return DEFAULT_PATH;
}

static bool reap(fo_sys_process *process, int flags) {
  if (process->child <= 0)
    return true;
  if (waitpid(process->child, process->keeper_stack ? NULL : &process->status, flags | __WALL) == 0)
    return false;
  process->child = 0;
  return true;
}

bool fo_sys_process_reap(fo_sys_process *process) {
  if (!reap(process, WNOHANG))
    return false;
  free(process->keeper_stack);
  process->keeper_stack = NULL;
  return true;
}

int fo_sys_process_start(fo_sys_process *process, const fo_sys_command *command) {
  *process = (fo_sys_process){.status = -1, .lifeline = {-1, -1}};
  if (pipe2(process->lifeline, O_CLOEXEC) != 0)
    return -errno;
  launch self = {.process = process, .command = command, .path = path_of(command->environment)};
  int watched = -1;
  /* A handler must not run in the borrowing process. */
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  process->child =
      others_reap() ? start_keeper(&self, &watched) : start_program(&self, CLONE_PIDFD, &watched);
  if (!self.error && watched < 0)
    self.error = ENOSYS; /* a kernel before 5.2 ignores the flag */
  if (self.error) {
    if (process->child > 0)
      close(watched);
    fo_sys_process_release(process);
    reap(process, 0);
    fo_sys_process_reap(process);
    process->child = 0;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return self.error ? -self.error : watched;
}

/* The number of a group that has gone may be another's by now, but the lifeline knows ours. */
bool fo_sys_process_signal(const fo_sys_process *process, int number) {
  struct f_owner_ex owner = {0};
  return fcntl(process->lifeline[0], F_GETOWN_EX, &owner) == 0 && owner.pid > 1 &&
         (kill(-owner.pid, number) == 0 || errno != ESRCH);
}

static bool is_live_member(pid_t pid, pid_t group) {
  if (pid <= 0 || getpgid(pid) != group)
    return false;
  char text[128];
  snprintf(text, sizeof text, "/proc/%d/stat", pid);
  int file = open(text, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return errno != ENOENT && errno != ESRCH;
  ssize_t size = read(file, text, sizeof text - 1);
  close(file);
  text[size > 0 ? size : 0] = '\0';
  const char *name_end = strrchr(text, ')'); /* as in "7 (sleep) S 1 ..." */
  return name_end && name_end[2] != 'Z';
}

bool fo_sys_process_group_lives(fo_sys_process *process, bool search) {
  pid_t group = process->group;
  /* Orphans are ours to reap if this is the first process of a container. */
  do {
    if (!fo_sys_process_signal(process, 0))
      return false;
  } while (waitpid(-group, NULL, WNOHANG) > 0);
  DIR *all = search && !is_live_member(process->member, group) ? opendir("/proc") : NULL;
  if (!all)
    return true;
  process->member = 0;
  for (struct dirent *entry; !process->member && (entry = readdir(all));) {
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    process->member = is_live_member(pid, group) ? pid : 0;
  }
  closedir(all);
  return process->member != 0;
}

void fo_sys_process_release(fo_sys_process *process) {
  for (int i = 0; i < 2; i++) {
    if (process->lifeline[i] >= 0)
      close(process->lifeline[i]);
    process->lifeline[i] = -1;
  }
}

/* A draft runs one step at a time on the pool. While a step runs, the `step` and `file` parts are
 * the pool's, and the loop's thread touches the file's name only under the lock. */
#include "io/fs/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/list.h"
#include "io/offload.h"

enum {
  MOST_LINKS = 40,        /* the kernel's own bound */
  SLICE = 1 << 20,        /* written between two looks at `cancelled` */
  QUICK_TO_DROP = 8 << 20 /* closing a larger removed file takes too long for the loop */
};

typedef enum ending { STAY_OPEN, COMMIT, COMMIT_DURABLY } ending;

struct fo_draft {
  uv_work_t work;
  uv_loop_t *loop;
  fo_draft_callback *stepped; /* NULL once the owner has let go */
  void *owner;
  fo_bytes queued;
  ending queued_ending;
  bool busy;
  int status;
  pid_t process;

  struct {
    fo_bytes bytes;
    ending ending;
    int status;
  } step;

  struct {
    char *target;
    int descriptor;
    uint64_t size;
  } file;

  pthread_mutex_t lock;
  atomic_bool cancelled;
  char *name; /* of the temporary file, while it has one */
};

/* On the pool */

static int directory_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (int)(slash - path) + 1 : 0;
}

/* Follows links by hand, since realpath refuses one whose target is yet to be made. */
static int follow_links(char **path) {
  for (int hops = 0; hops < MOST_LINKS; hops++) {
    char link[PATH_MAX], *next;
    ssize_t length = readlink(*path, link, sizeof link);
    if (length <= 0)
      return 0;
    int kept = link[0] == '/' ? 0 : directory_length(*path);
    if (asprintf(&next, "%.*s%.*s", kept, *path, (int)length, link) < 0)
      return UV_ENOMEM;
    free(*path);
    *path = next;
  }
  return UV_ELOOP;
}

static int check_replaceable(const char *path, const struct stat *old) {
  if (!S_ISREG(old->st_mode))
    return S_ISDIR(old->st_mode) ? UV_EISDIR : UV_ENOTSUP;
  return faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0 ? 0 : -errno;
}

static int inherit_permissions(int descriptor, const struct stat *old) {
  mode_t mode = old->st_mode & ACCESSPERMS;
  /* What the old group could do is not granted to a different one. */
  if (fchown(descriptor, old->st_uid, old->st_gid) != 0 &&
      fchown(descriptor, (uid_t)-1, old->st_gid) != 0)
    mode = (mode & ~(mode_t)S_IRWXG) | ((mode & S_IRWXO) << 3);
  /* EPERM is a file system without permissions. */
  return fchmod(descriptor, mode) == 0 || errno == EPERM ? 0 : -errno;
}

/* The name does not contain the target's, which may be as long as a name can be. */
static int create_temporary(fo_draft *draft, mode_t mode) {
  const char *target = draft->file.target;
  uint64_t salt;
  int status = uv_random(NULL, NULL, &salt, sizeof salt, 0, NULL);
  if (status < 0)
    return status;
  char *name;
  if (asprintf(&name, "%.*s.fanout-%016" PRIx64, directory_length(target), target, salt) < 0)
    return UV_ENOMEM;
  pthread_mutex_lock(&draft->lock);
  if (draft->cancelled) {
    status = UV_ECANCELED;
  } else {
    draft->file.descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    status = draft->file.descriptor < 0 ? -errno : 0;
  }
  if (status == 0)
    draft->name = name;
  else
    free(name);
  pthread_mutex_unlock(&draft->lock);
  return status;
}

static int create(fo_draft *draft) {
  struct stat old;
  bool replaces = stat(draft->file.target, &old) == 0;
  if (!replaces && errno != ENOENT)
    return -errno;
  int status = replaces ? check_replaceable(draft->file.target, &old) : 0;
  if (status == 0)
    status = follow_links(&draft->file.target);
  if (status == 0)
    status = create_temporary(draft, replaces ? S_IRUSR | S_IWUSR : DEFFILEMODE);
  if (status == 0 && replaces)
    status = inherit_permissions(draft->file.descriptor, &old);
  return status;
}

static int write_step(fo_draft *draft) {
  fo_bytes *bytes = &draft->step.bytes;
  while (!draft->cancelled) {
    size_t size = fo_bytes_size(bytes);
    if (size == 0)
      return 0;
    ssize_t written =
        write(draft->file.descriptor, fo_bytes_first(bytes), size < SLICE ? size : SLICE);
    if (written >= 0) {
      fo_bytes_consume(bytes, (size_t)written);
      draft->file.size += (uint64_t)written;
    } else if (errno != EINTR) {
      return -errno;
    }
  }
  return UV_ECANCELED;
}

static int close_file(fo_draft *draft) {
  int descriptor = draft->file.descriptor;
  draft->file.descriptor = -1;
  return descriptor < 0 || close(descriptor) == 0 ? 0 : -errno;
}

static int commit(fo_draft *draft) {
  if (draft->step.ending == COMMIT_DURABLY && fsync(draft->file.descriptor) != 0)
    return -errno;
  /* A network file system may report a full disk only now. */
  int status = close_file(draft);
  if (status < 0)
    return status;
  pthread_mutex_lock(&draft->lock);
  if (draft->cancelled) {
    status = UV_ECANCELED;
  } else if (rename(draft->name, draft->file.target) != 0) {
    status = -errno;
  } else {
    free(draft->name);
    draft->name = NULL;
  }
  pthread_mutex_unlock(&draft->lock);
  return status;
}

/* On either thread. */
static void remove_name(fo_draft *draft) {
  pthread_mutex_lock(&draft->lock);
  if (draft->name)
    unlink(draft->name);
  free(draft->name);
  draft->name = NULL;
  pthread_mutex_unlock(&draft->lock);
}

static void run_step(uv_work_t *work) {
  fo_draft *draft = FO_CONTAINER(work, fo_draft, work);
  int status = draft->cancelled ? UV_ECANCELED : 0;
  if (status == 0 && draft->file.descriptor < 0)
    status = create(draft);
  if (status == 0)
    status = write_step(draft);
  if (status == 0 && draft->step.ending != STAY_OPEN)
    status = commit(draft);
  if (status < 0) {
    remove_name(draft);
    close_file(draft);
  }
  draft->step.status = status;
}

/* On the loop's thread */

static void destroy(fo_draft *draft) {
  close_file(draft);
  pthread_mutex_destroy(&draft->lock);
  fo_bytes_free(&draft->queued);
  fo_bytes_free(&draft->step.bytes);
  free(draft->file.target);
  free(draft->name);
  free(draft);
}

static void step_done(uv_work_t *work, int status);

static void start_step(fo_draft *draft) {
  fo_bytes spent = draft->step.bytes;
  draft->step.bytes = draft->queued;
  draft->queued = spent;
  draft->step.ending = draft->queued_ending;
  draft->queued_ending = STAY_OPEN;
  draft->busy = true;
  fo_offload(draft->loop, &draft->work, run_step, step_done);
}

static void advance(fo_draft *draft) {
  if (draft->busy)
    return;
  if (draft->status == 0) {
    if (fo_bytes_size(&draft->queued) > 0 || draft->queued_ending != STAY_OPEN)
      start_step(draft);
  } else if (draft->file.descriptor >= 0) {
    start_step(draft); /* to drop the file */
  } else if (!draft->stepped) {
    destroy(draft);
  }
}

static void step_done(uv_work_t *work, int status) {
  (void)status;
  fo_draft *draft = FO_CONTAINER(work, fo_draft, work);
  /* A step that had ended before a fork reports to both processes. The next is the parent's. */
  if (draft->process != getpid()) {
    destroy(draft);
    return;
  }
  fo_draft_callback *stepped = draft->stepped;
  void *owner = draft->owner;
  draft->busy = false;
  if (draft->status == 0)
    draft->status = draft->step.status;
  advance(draft);
  if (stepped)
    stepped(owner);
}

static void fail(fo_draft *draft, int status) {
  if (draft->status == 0)
    draft->status = status;
  draft->cancelled = true;
}

/* The working directory may change before the rename. Without one, the path stands as it is. */
static char *absolute_path(const char *path) {
  char directory[PATH_MAX], *absolute;
  if (path[0] == '/' || !getcwd(directory, sizeof directory))
    return strdup(path);
  return asprintf(&absolute, "%s/%s", directory, path) < 0 ? NULL : absolute;
}

fo_draft *fo_draft_new(uv_loop_t *loop, const char *path, fo_draft_callback *stepped, void *owner) {
  fo_draft *draft = calloc(1, sizeof *draft);
  if (!draft || !(draft->file.target = absolute_path(path))) {
    free(draft);
    return NULL;
  }
  draft->loop = loop;
  draft->process = getpid();
  draft->stepped = stepped;
  draft->owner = owner;
  draft->file.descriptor = -1;
  pthread_mutex_init(&draft->lock, NULL);
  start_step(draft);
  return draft;
}

int fo_draft_write(fo_draft *draft, const char *bytes, size_t size) {
  if (draft->status == 0 && !fo_bytes_append(&draft->queued, bytes, size))
    fail(draft, UV_ENOMEM);
  int status = draft->status;
  advance(draft);
  return status;
}

void fo_draft_commit(fo_draft *draft, bool durable) {
  draft->queued_ending = durable ? COMMIT_DURABLY : COMMIT;
  advance(draft);
}

void fo_draft_cancel(fo_draft *draft) {
  fail(draft, UV_ECANCELED);
  advance(draft);
}

size_t fo_draft_backlog(const fo_draft *draft) {
  return draft->status == 0 ? fo_bytes_size(&draft->queued) : 0;
}

bool fo_draft_idle(const fo_draft *draft) {
  return !draft->busy;
}

int fo_draft_status(const fo_draft *draft) {
  return draft->status;
}

const char *fo_draft_path(const fo_draft *draft) {
  return draft->name;
}

void fo_draft_free(fo_draft *draft) {
  if (draft->process != getpid()) {
    fo_draft_forget(draft);
    return;
  }
  fail(draft, UV_ECANCELED);
  remove_name(draft);
  draft->stepped = NULL;
  if (!draft->busy && draft->file.size <= QUICK_TO_DROP)
    close_file(draft);
  advance(draft);
}

void fo_draft_forget(fo_draft *draft) {
  draft->stepped = NULL;
  /* A step that was running at the fork left the draft in no known state. */
  if (!draft->busy)
    destroy(draft);
}

#include "io/fs/temporary.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "base/sha256.h"
#include "base/sys.h"

enum {
  MOST_LINKS = 40, /* the kernel's own bound */
  ALWAYS_SWEPT = 4 /* hidden names that are looked at even if one before them is free */
};

enum { OPEN_FLAGS = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC };

static int directory_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (int)(slash - path) + 1 : 0;
}

/* Such a link, as /dev/stdout leads to, stands for an open file, which replacing would cut off. */
static bool is_descriptor_link(const char *path) {
  struct stat link, self;
  return lstat(path, &link) == 0 && lstat("/proc/self", &self) == 0 && link.st_dev == self.st_dev;
}

/* Follows links by hand, since realpath refuses one whose target is yet to be made. */
static int follow_links(char **path) {
  for (int hops = 0; hops < MOST_LINKS; hops++) {
    char link[PATH_MAX], *next;
    ssize_t length = readlink(*path, link, sizeof link);
    if (length <= 0)
      return 0;
    if (is_descriptor_link(*path))
      return UV_ENOTSUP;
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

/* Whoever held the lock last may have moved or removed the file since it was opened. */
static int lock_named(int descriptor, const char *name) {
  struct stat opened, named;
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0)
    return errno == EWOULDBLOCK ? UV_EBUSY : -errno;
  bool same = fstat(descriptor, &opened) == 0 && lstat(name, &named) == 0 &&
              opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
  return same ? 0 : UV_EBUSY;
}

/* It holds a digest of the target's name, which may itself be as long as a name can be. */
static char *hidden_name(const char *target, int number) {
  int directory = directory_length(target);
  struct sha256_ctx hash;
  sha256_init(&hash);
  sha256_update(&hash, strlen(target + directory), (const uint8_t *)target + directory);
  fo_sha256_text digest = fo_sha256_finish(hash);
  char *name;
  int length = asprintf(&name, "%.*s.fanout-%.16s-%d", directory, target, digest.hex, number);
  return length < 0 ? NULL : name;
}

static void remove_leftovers(const char *target) {
  bool found = true;
  for (int number = 0; found || number < ALWAYS_SWEPT; number++) {
    char *name = hidden_name(target, number);
    int descriptor = name ? open(name, OPEN_FLAGS) : -1;
    found = descriptor >= 0;
    if (found && lock_named(descriptor, name) == 0)
      unlink(name);
    if (found)
      close(descriptor);
    free(name);
  }
}

static int create_named(fo_temporary *file, const char *name) {
  mode_t mode = file->replaces ? S_IRUSR | S_IWUSR : DEFFILEMODE;
  file->descriptor = open(name, OPEN_FLAGS | O_CREAT | O_EXCL, mode);
  return file->descriptor < 0 ? -errno : 0;
}

/* Creates the file under `name`, or links it there. UV_EEXIST calls for another name. */
static int take_hidden_name(fo_temporary *file, const char *name) {
  if (file->descriptor >= 0) {
    flock(file->descriptor, LOCK_EX | LOCK_NB);
    return fo_sys_link_unnamed(file->descriptor, name);
  }
  int status = create_named(file, name);
  if (status < 0 || lock_named(file->descriptor, name) != UV_EBUSY)
    return status;
  close(fo_temporary_release(file)); /* another process took it for a leftover */
  return UV_EEXIST;
}

/* Under the lock. */
static int name_hidden(fo_temporary *file) {
  int status = file->name ? 0 : UV_EEXIST;
  for (int number = 0; status == UV_EEXIST; number++) {
    char *name = hidden_name(file->target, number);
    status = name ? take_hidden_name(file, name) : UV_ENOMEM;
    if (status == 0)
      file->name = name;
    else
      free(name);
  }
  return status;
}

/* Under the lock. A file that others can reach by another name is not written to. */
static int open_kept(fo_temporary *file, uid_t target_owner) {
  char *name;
  if (asprintf(&name, "%s%s", file->target, file->suffix) < 0)
    return UV_ENOMEM;
  int status = create_named(file, name);
  if (status == UV_EEXIST) {
    struct stat found;
    file->descriptor = open(name, OPEN_FLAGS);
    if (file->descriptor < 0 && errno == ENOENT)
      status = UV_EBUSY;
    else if (file->descriptor >= 0 && fstat(file->descriptor, &found) == 0 &&
             S_ISREG(found.st_mode) && found.st_nlink <= 1 &&
             (found.st_uid == geteuid() || found.st_uid == target_owner))
      status = 0;
  }
  if (status == 0)
    status = lock_named(file->descriptor, name);
  if (status == 0)
    file->name = name;
  else
    free(name);
  return status;
}

/* Under the lock. */
static int open_hidden(fo_temporary *file) {
  char *directory;
  if (asprintf(&directory, "%.*s.", directory_length(file->target), file->target) < 0)
    return UV_ENOMEM;
  int descriptor = fo_sys_open_unnamed(directory, file->replaces ? S_IRUSR | S_IWUSR : DEFFILEMODE);
  free(directory);
  if (descriptor < 0)
    return name_hidden(file);
  file->descriptor = descriptor;
  return 0;
}

/* Takes the lock, and says whether names may still be changed. */
static int begin_naming(fo_temporary *file) {
  pthread_mutex_lock(&file->lock);
  return file->abandoned ? UV_ECANCELED : 0;
}

static int end_naming(fo_temporary *file, int status) {
  pthread_mutex_unlock(&file->lock);
  return status;
}

static void forget_name(fo_temporary *file) {
  free(file->name);
  file->name = NULL;
}

int fo_temporary_open(fo_temporary *file) {
  assert(file->descriptor < 0 && !file->name);
  file->inherits = file->replaces = stat(file->target, &file->old) == 0;
  if (!file->replaces && errno != ENOENT)
    return -errno;
  int status = file->replaces ? check_replaceable(file->target, &file->old) : 0;
  if (status == 0)
    status = follow_links(&file->target);
  if (status < 0)
    return status;
  remove_leftovers(file->target);
  uid_t owner = file->replaces ? file->old.st_uid : geteuid();
  if ((status = begin_naming(file)) == 0)
    status = file->suffix ? open_kept(file, owner) : open_hidden(file);
  end_naming(file, status);
  return status == 0 && !file->suffix ? fo_temporary_inherit(file) : status;
}

int fo_temporary_inherit(fo_temporary *file) {
  bool due = file->inherits;
  file->inherits = false;
  return due ? inherit_permissions(file->descriptor, &file->old) : 0;
}

int fo_temporary_name(fo_temporary *file) {
  int status = begin_naming(file);
  return end_naming(file, status < 0 ? status : name_hidden(file));
}

/* Under the lock. A link cannot replace a file, so that takes a name and then a rename. */
static int move_into_place(fo_temporary *file) {
  if (!file->name && !file->replaces && fo_sys_link_unnamed(file->descriptor, file->target) == 0)
    return 0;
  int status = name_hidden(file);
  if (status == 0 && rename(file->name, file->target) != 0)
    status = -errno;
  if (status == 0)
    forget_name(file);
  return status;
}

int fo_temporary_commit(fo_temporary *file) {
  if (fsync(file->descriptor) != 0)
    return -errno;
  int status = begin_naming(file);
  if (status == 0)
    status = move_into_place(file);
  file->committed = status == 0;
  return end_naming(file, status);
}

int fo_temporary_remove(fo_temporary *file) {
  int status = begin_naming(file);
  if (status == 0 && file->name && unlink(file->name) != 0 && errno != ENOENT)
    status = -errno;
  if (status == 0)
    forget_name(file);
  return end_naming(file, status);
}

bool fo_temporary_abandon(fo_temporary *file) {
  pthread_mutex_lock(&file->lock);
  if (!file->abandoned && file->name && !file->suffix)
    unlink(file->name);
  file->abandoned = true;
  bool committed = file->committed;
  pthread_mutex_unlock(&file->lock);
  return committed;
}

/* A forked child may share the descriptor, so closing it would not be enough to unlock it. */
int fo_temporary_release(fo_temporary *file) {
  int descriptor = file->descriptor;
  file->descriptor = -1;
  if (descriptor >= 0)
    flock(descriptor, LOCK_UN);
  return descriptor;
}

/* The working directory may change before the commit. Without one, the path stands as it is. */
static char *absolute_path(const char *path) {
  char directory[PATH_MAX], *absolute;
  if (path[0] == '/' || !getcwd(directory, sizeof directory))
    return strdup(path);
  return asprintf(&absolute, "%s/%s", directory, path) < 0 ? NULL : absolute;
}

bool fo_temporary_init(fo_temporary *file, const char *target, const char *suffix) {
  *file = (fo_temporary){
      .target = absolute_path(target), .suffix = suffix ? strdup(suffix) : NULL, .descriptor = -1};
  pthread_mutex_init(&file->lock, NULL);
  return file->target && (file->suffix || !suffix);
}

void fo_temporary_destroy(fo_temporary *file) {
  if (file->descriptor >= 0)
    close(file->descriptor);
  pthread_mutex_destroy(&file->lock);
  free(file->target);
  free(file->suffix);
  free(file->name);
}

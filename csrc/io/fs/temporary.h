/* The file that is to replace a target: how it is made, named, put in place and removed. These
 * calls block, and return 0 or a libuv error. One thread at a time makes them, except that
 * fo_temporary_abandon may come from another.
 *
 * Where the file system allows, the file has no name until it needs one, so a killed process leaves
 * nothing. One with a hidden name is locked while its process lives, and the next temporary for the
 * same target removes those that are not.
 *
 * A symbolic link is followed, and an existing target passes on its permissions and, where allowed,
 * its owner. A target that is not a regular file, or not writable, is refused. */
#ifndef FO_TEMPORARY_H
#define FO_TEMPORARY_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/stat.h>

typedef struct fo_temporary {
  char *target; /* absolute */
  char *suffix; /* of a kept file, whose name is the target's with this added; otherwise NULL */
  int descriptor;
  bool replaces; /* the target was there when the file was opened */
  bool inherits; /* the permissions in `old` are yet to be passed on */
  struct stat old;

  pthread_mutex_t lock; /* held while a name is made, moved or removed */
  atomic_bool abandoned;
  bool committed;
  char *name; /* NULL while the file has none */
} fo_temporary;

/* Touches no file. Returns false when out of memory; call fo_temporary_destroy either way. */
bool fo_temporary_init(fo_temporary *file, const char *target, const char *suffix);
void fo_temporary_destroy(fo_temporary *file);

/* A kept file is opened with what it holds. UV_EBUSY says that it is in use, and UV_EEXIST that its
 * name is taken by a link or by another user's file. */
int fo_temporary_open(fo_temporary *file);

/* Call before changing the file. A kept one takes the target's permissions no sooner, since its
 * opener may find that it is someone else's. */
int fo_temporary_inherit(fo_temporary *file);

/* Gives the file a name beside the target, unless it has one. */
int fo_temporary_name(fo_temporary *file);

/* Syncs the file and moves it over the target. */
int fo_temporary_commit(fo_temporary *file);

/* Removes the file's name, even if it is a kept one. */
int fo_temporary_remove(fo_temporary *file);

/* On return the target will not change any more, and only a kept file has a name. Returns whether
 * it was committed before that. */
bool fo_temporary_abandon(fo_temporary *file);

/* Unlocks the file, and hands over its descriptor to be closed, or -1. */
int fo_temporary_release(fo_temporary *file);

#endif

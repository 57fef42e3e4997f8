/* The Linux-only calls that files need. Each returns a negated errno when it fails. */
#ifndef FO_SYS_FILE_H
#define FO_SYS_FILE_H

#include <sys/types.h>

/* Opens a new file in `directory` that has no name, and so goes with its last descriptor. Fails
 * where the file system has no such files, or fo_sys_link_unnamed could not name it. */
int fo_sys_open_unnamed(const char *directory, mode_t mode);

int fo_sys_link_unnamed(int descriptor, const char *name);

/* Starts writing the file's changed pages to the disk, so that a later fsync has less to do. */
void fo_sys_start_writeback(int descriptor);

#endif

/* Preloaded, it stands for a system that never lets a loaded object's pages become writable. */
#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int mprotect(void *address, size_t size, int protection) {
  Dl_info object;
  if ((protection & PROT_WRITE) && dladdr(address, &object)) {
    errno = EACCES;
    return -1;
  }
  return (int)syscall(SYS_mprotect, address, size, protection);
}

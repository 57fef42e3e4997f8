// A preloaded getaddrinfo that never asks a name server: every name is 127.0.0.2, then 127.0.0.1.
#include <dlfcn.h>
#include <netdb.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **result) {
  (void)name;
  (void)hints;
  static const struct addrinfo numeric = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  __typeof__(getaddrinfo) *real;
  *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
  int error = real("127.0.0.2", service, &numeric, result);
  return error ? error : real("127.0.0.1", service, &numeric, &(*result)->ai_next);
}

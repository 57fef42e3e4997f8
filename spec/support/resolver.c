// A preloaded getaddrinfo that never asks a name server.
//
// "MILLISECONDS.found.test" is 127.0.0.1 after that long, a numeric address is itself, and any
// other name is unknown. Each look-up of a name adds a line to the file $RESOLVER_LOG. With
// $RESOLVER_LINGER set, the process lives for that many milliseconds after main returns.
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef int resolver(const char *, const char *, const struct addrinfo *, struct addrinfo **);

static void pause_for(long milliseconds) {
  usleep((useconds_t)milliseconds * 1000);
}

static int parse_address(const char *address, const char *service, const struct addrinfo *hints,
                         struct addrinfo **result) {
  resolver *real;
  *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
  struct addrinfo numeric = hints ? *hints : (struct addrinfo){0};
  numeric.ai_flags = AI_NUMERICHOST;
  return real(address, service, &numeric, result);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **result) {
  if (parse_address(name, service, hints, result) == 0) {
    return 0;
  }
  const char *path = getenv("RESOLVER_LOG");
  FILE *log = path ? fopen(path, "ae") : NULL;
  if (path && !log) {
    // As the real one does when it has no descriptor to read its files with.
    return EAI_SYSTEM;
  }
  if (log) {
    (void)fprintf(log, "%s\n", name);
    (void)fclose(log);
  }
  char *domain;
  long delay = strtol(name, &domain, 10);
  // Newer libcurls ask for each family apart, and cache a name only if both answers are in when
  // they connect. The missing IPv6 address comes first, so that this is not left to chance.
  if (strcmp(domain, ".found.test") != 0 || (hints && hints->ai_family == AF_INET6)) {
    return EAI_NONAME;
  }
  pause_for(delay);
  return parse_address("127.0.0.1", service, hints, result);
}

__attribute__((destructor)) static void linger(void) {
  const char *milliseconds = getenv("RESOLVER_LINGER");
  if (milliseconds) {
    pause_for(strtol(milliseconds, NULL, 10));
  }
}

/* A program that embeds Lua, and lends it what a script cannot do alone: more states, threads, an
 * allocator that fails on demand, fork, and a shortage of descriptors. They are in the global
 * `host`. Usage: embed PORT MODULE ARGUMENT..., which calls the function that MODULE returns. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

enum { MOST_WORDS = 16, MOST_DESCRIPTORS = 256, HANG_SECONDS = 60 };

/* One Lua state, from its birth to its close. */
typedef struct guest {
  const char *words[MOST_WORDS]; /* the module, then its arguments */
  int word_count;
  long granted, refusals; /* the allocator grants so many, then refuses so many */
  size_t last_size;
  bool refused, ok;
  char result[4096];
} guest;

static int server_port;

/* These two stand in for the C library's, so that no argument, however wild, leaves the test. */
int connect(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len) {
  const struct sockaddr_in *peer = NULL;
  __builtin_memcpy((void *)&peer, &addr, sizeof(void *));
  if (peer->sin_family != AF_INET || ntohl(peer->sin_addr.s_addr) != INADDR_LOOPBACK ||
      ntohs(peer->sin_port) != server_port) {
    (void)fputs("tried to connect to something other than the test's server\n", stderr);
    abort();
  }
  return (int)syscall(SYS_connect, fd, peer, len);
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai) {
  (void)service, (void)req, (void)pai;
  (void)fprintf(stderr, "tried to look up '%s'\n", name);
  abort();
}

/* LuaJIT grows a table's array before it allocates the new hash part. If that fails, the integer
 * keys that were about to move read as nil from then on, in any table, the registry included. So
 * a block that has the size of a hash part is granted when it follows one that fits an array. */
static bool would_break_luajit(size_t previous, size_t size) {
  enum { SLOT = 8, NODE = 24 };
  size_t slots = previous / SLOT - 1;
  size_t nodes = size / NODE;
  return (slots & (slots - 1)) == 0 && (nodes & (nodes - 1)) == 0 && previous % SLOT == 0 &&
         size % NODE == 0 && LUA_VERSION_NUM == 501;
}

/* If a stack cannot grow for a new frame, a LuaJIT from before February 2024 writes its message
 * past the stack's end. */
static bool may_be_luajit_stack(const void *block, size_t size) {
  enum { SLOT = 8, SMALLEST = 47 * SLOT };
  return block && size >= SMALLEST && size % SLOT == 0 && LUA_VERSION_NUM == 501;
}

static void *allocate(void *data, void *block, size_t old_size, size_t size) {
  guest *self = data;
  if (size == 0) {
    free(block);
    return NULL;
  }
  bool may_fail = (!block || size > old_size) && !would_break_luajit(self->last_size, size) &&
                  !may_be_luajit_stack(block, old_size);
  self->last_size = size;
  if (self->refusals && may_fail && self->granted-- <= 0) {
    self->refusals--;
    self->refused = true;
    return NULL;
  }
  return realloc(block, size);
}

static guest *guest_of(lua_State *L) {
  void *self = NULL;
  lua_getallocf(L, &self);
  return self;
}

/* starve(granted, refusals, fn) calls fn, and returns whether an allocation was refused and then
 * what pcall would, up to one value. */
static int starve(lua_State *L) {
  guest *self = guest_of(L);
  self->refused = false;
  self->granted = (long)luaL_checkinteger(L, 1);
  self->refusals = (long)luaL_checkinteger(L, 2);
  int status = lua_pcall(L, 0, 1, 0);
  self->refusals = 0;
  lua_pushboolean(L, self->refused);
  lua_pushboolean(L, status == 0);
  lua_pushvalue(L, 3);
  return 3;
}

/* feed(fn, ...) calls fn with an allocator that grants everything. */
static int feed(lua_State *L) {
  guest *self = guest_of(L);
  long refusals = self->refusals;
  self->refusals = 0;
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  self->refusals = refusals;
  return lua_gettop(L);
}

static void open_host(lua_State *L);

static int enter(lua_State *L) {
  guest *self = guest_of(L);
  luaL_openlibs(L);
  open_host(L);
  lua_getglobal(L, "debug");
  lua_getfield(L, -1, "traceback");
  int handler = lua_gettop(L);
  lua_getglobal(L, "require");
  lua_pushstring(L, self->words[0]);
  lua_call(L, 1, 1);
  for (int i = 1; i < self->word_count; i++)
    lua_pushstring(L, self->words[i]);
  return lua_pcall(L, self->word_count - 1, 1, handler) ? lua_error(L) : 1;
}

static void *live(void *data) {
  guest *self = data;
  alarm(HANG_SECONDS);
  lua_State *L = lua_newstate(allocate, self
#if LUA_VERSION_NUM >= 505
                              ,
                              0
#endif
  );
  lua_pushcfunction(L, enter);
  self->ok = lua_pcall(L, 0, 1, 0) == 0;
  (void)snprintf(self->result, sizeof self->result, "%s",
                 lua_isstring(L, -1) ? lua_tostring(L, -1) : "");
  lua_close(L);
  return NULL;
}

static guest guest_from_arguments(lua_State *L) {
  guest made = {.word_count = lua_gettop(L)};
  luaL_argcheck(L, made.word_count > 0 && made.word_count <= MOST_WORDS, 1, "a module and words");
  for (int i = 0; i < made.word_count; i++)
    made.words[i] = luaL_checkstring(L, i + 1);
  return made;
}

static int push_result(lua_State *L, const guest *ended) {
  lua_pushstring(L, ended->result);
  return ended->ok ? 1 : lua_error(L);
}

/* state(module, ...) runs the module's function in a new state, closes that, and returns the
 * result as a string. */
static int state(lua_State *L) {
  guest inner = guest_from_arguments(L);
  live(&inner);
  return push_result(L, &inner);
}

/* Like `state`, twice at once on two threads. */
static int two_states(lua_State *L) {
  guest inner[2] = {guest_from_arguments(L), guest_from_arguments(L)};
  pthread_t threads[2];
  for (int i = 0; i < 2; i++)
    if (pthread_create(&threads[i], NULL, live, &inner[i]))
      abort();
  for (int i = 0; i < 2; i++)
    pthread_join(threads[i], NULL);
  return push_result(L, &inner[0]) + push_result(L, &inner[1]);
}

static int fork_process(lua_State *L) {
  (void)fflush(NULL);
  pid_t child = fork();
  if (child < 0)
    return luaL_error(L, "cannot fork");
  alarm(HANG_SECONDS);
  lua_pushinteger(L, child);
  return 1;
}

/* Returns the child's raw status, which is 0 for a clean end. */
static int reap(lua_State *L) {
  int status = -1;
  while (waitpid((pid_t)luaL_checkinteger(L, 1), &status, 0) < 0 && errno == EINTR)
    continue;
  lua_pushinteger(L, status);
  return 1;
}

/* Ends a forked child, whose copy of the other threads' memory would look like a leak. */
static int quit(lua_State *L) {
  int status = (int)luaL_checkinteger(L, 1);
  lua_close(L);
  _exit(status);
}

/* Moves to a new folder inside the current one, so that a child's files are its own. */
static int enter_folder(lua_State *L) {
  char name[] = "childXXXXXX";
  return mkdtemp(name) && chdir(name) == 0 ? 0 : luaL_error(L, "cannot make a folder");
}

static int descriptors(lua_State *L) {
  int count = 0;
  for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
    count += fcntl(fd, F_GETFD) >= 0;
  lua_pushinteger(L, count);
  return 1;
}

/* hoard(spare, fn) calls fn with only `spare` descriptors to be had, and returns what pcall would,
 * up to one value. */
static int hoard(lua_State *L) {
  int spare = (int)luaL_checkinteger(L, 1);
  int held[MOST_DESCRIPTORS];
  int count = 0;
  while (count < MOST_DESCRIPTORS && (held[count] = dup(STDERR_FILENO)) >= 0)
    count++;
  for (; spare > 0 && count > 0; spare--)
    close(held[--count]);
  lua_pushboolean(L, lua_pcall(L, 0, 1, 0) == 0);
  lua_insert(L, -2);
  while (count > 0)
    close(held[--count]);
  return 2;
}

static void open_host(lua_State *L) {
  static const luaL_Reg functions[] = {{"starve", starve},
                                       {"feed", feed},
                                       {"state", state},
                                       {"two_states", two_states},
                                       {"fork", fork_process},
                                       {"reap", reap},
                                       {"quit", quit},
                                       {"enter_folder", enter_folder},
                                       {"descriptors", descriptors},
                                       {"hoard", hoard},
                                       {NULL, NULL}};
  lua_newtable(L);
  for (const luaL_Reg *function = functions; function->name; function++) {
    lua_pushcfunction(L, function->func);
    lua_setfield(L, -2, function->name);
  }
  lua_pushinteger(L, server_port);
  lua_setfield(L, -2, "port");
  lua_setglobal(L, "host");
}

int main(int count, char **words) {
  const struct rlimit limit = {MOST_DESCRIPTORS, MOST_DESCRIPTORS};
  if (count < 3 || count - 2 > MOST_WORDS || setrlimit(RLIMIT_NOFILE, &limit))
    return 2;
  server_port = (int)strtol(words[1], NULL, 10);
  guest first = {.word_count = count - 2};
  for (int i = 0; i < first.word_count; i++)
    first.words[i] = words[i + 2];
  live(&first);
  puts(first.result);
  (void)fflush(stdout); /* a leak report ends the process without doing so */
  return !first.ok;
}

/* Binds child processes to Lua. The userdata owns its child, and belongs to the task that waits for
 * it, so that a task which is dropped without unwinding kills the child. */
#include "io/process/process.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bind/error.h"
#include "bind/ref.h"
#include "io/process/child.h"
#include "io/text.h"
#include "sched/sched.h"

#define CALL "process.run"

typedef struct process {
  fo_engine *engine;
  fo_child *child;
  fo_resource resource;
  fo_task *task; /* while it waits, like `anchor` */
  fo_ref anchor;
  char name[64];
} process;

static const fo_class process_class;

static process *check_process(lua_State *L) {
  fo_loop_check_fork(fo_engine_of(L));
  process *self = fo_check_object(L, 1, &process_class, CALL, "the child");
  luaL_argcheck(L, self->child, 1, "the child has been collected");
  return self;
}

/* Waiting */

static int wait_collect(lua_State *L, void *subject) {
  lua_pushboolean(L, ((process *)subject)->child->state == FO_CHILD_ENDED);
  return 1;
}

static void wait_release(void *subject) {
  process *self = subject;
  if (self->child)
    fo_child_await(self->child, NULL);
  self->task = NULL;
  fo_ref_drop(self->engine, &self->anchor);
}

static void wait_describe(void *subject, char *text, size_t size) {
  const process *self = subject;
  snprintf(text, size, "the program %s", self->name);
}

static const fo_wait_kind wait_kind = {.name = "a program",
                                       .io = true,
                                       .collect = wait_collect,
                                       .release = wait_release,
                                       .describe = wait_describe};

static void wake(void *owner) {
  fo_wait_complete(((process *)owner)->task);
}

/* Returns true once the group is gone, or false sooner if there are lines to take. */
static int process_wait(lua_State *L) {
  process *self = check_process(L);
  self->task = fo_wait_prepare(L, self->engine, CALL);
  self->anchor = fo_ref_take(L, self->engine, 1);
  fo_resource_own(self->task, &self->resource);
  fo_child_await(self->child, wake);
  return fo_wait_park(L, self->task, &wait_kind, self);
}

/* Results */

/* Returns a line and the name of its stream, or nothing. */
static int process_line(lua_State *L) {
  fo_child *child = check_process(L)->child;
  fo_line line;
  for (int i = 0; i < 2; i++) {
    if (fo_child_find_line(child, i, &line)) {
      fo_push_bytes(L, &child->output[i].input, line.length);
      fo_bytes_consume(&child->output[i].input, line.span);
      lua_pushstring(L, i ? "stderr" : "stdout");
      return 2;
    }
  }
  return 0;
}

/* Returns what was kept of stdout and stderr. */
static int process_output(lua_State *L) {
  fo_child *child = check_process(L)->child;
  for (int i = 0; i < 2; i++) {
    fo_bytes *bytes = &child->output[i].input;
    fo_push_bytes(L, bytes, child->options.use == FO_OUTPUT_KEPT ? fo_bytes_size(bytes) : 0);
  }
  return 2;
}

static void push_signal_name(lua_State *L, int number) {
#define NAMED(name) [name] = #name
  static const char *const names[NSIG] = {
      NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT),   NAMED(SIGILL),  NAMED(SIGTRAP),
      NAMED(SIGABRT), NAMED(SIGBUS),  NAMED(SIGFPE),    NAMED(SIGKILL), NAMED(SIGUSR1),
      NAMED(SIGSEGV), NAMED(SIGUSR2), NAMED(SIGPIPE),   NAMED(SIGALRM), NAMED(SIGTERM),
      NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGVTALRM), NAMED(SIGPROF), NAMED(SIGSYS)};
  if (number < NSIG && names[number])
    lua_pushstring(L, names[number]);
  else
    lua_pushfstring(L, "SIG%d", number);
}

/* Returns the exit code, the name of the signal that killed it, false if its output passed the
 * limit, or `nil, err`. */
static int process_outcome(lua_State *L) {
  process *self = check_process(L);
  int status = self->child->process.status;
  int failure = self->child->failure ? self->child->failure : status < 0 ? UV_ESRCH : 0;
  if (failure == UV_EFBIG) {
    lua_pushboolean(L, false);
  } else if (failure) {
    fo_error_push_io(L, self->engine, failure, "cannot wait for %s", self->name);
    return fo_return_failure(L);
  } else if (WIFEXITED(status)) {
    lua_pushinteger(L, WEXITSTATUS(status));
  } else {
    push_signal_name(L, WTERMSIG(status));
  }
  return 1;
}

/* Stopping */

/* Sends TERM, and returns whether there is anything to wait for. */
static int process_stop(lua_State *L) {
  fo_child *child = check_process(L)->child;
  fo_child_stop(child);
  lua_pushboolean(L, child->state != FO_CHILD_ENDED);
  return 1;
}

static void task_ended(fo_resource *resource) {
  fo_child *child = FO_CONTAINER(resource, process, resource)->child;
  if (child->state != FO_CHILD_ENDED)
    fo_child_kill(child);
}

static int process_close(lua_State *L) {
  process *self = fo_object_test(L, 1, &process_class);
  if (self && self->child) {
    fo_loop_check_fork(self->engine);
    fo_resource_disown(&self->resource);
    fo_child_free(self->child);
    self->child = NULL;
    fo_loop_nudge(self->engine);
  }
  return 0;
}

/* Starting */

/* Pushes the list of strings at `index` as the system takes it. Returns NULL if one holds a NUL. */
static char **push_strings(lua_State *L, int index) {
  luaL_checktype(L, index, LUA_TTABLE);
  int count = (int)lua_rawlen(L, index);
  char **strings = fo_new_userdata(L, ((size_t)count + 1) * sizeof *strings);
  bool whole = true;
  for (int i = 0; i < count; i++) {
    size_t length;
    lua_rawgeti(L, index, i + 1);
    luaL_checktype(L, -1, LUA_TSTRING);
    strings[i] = (char *)lua_tolstring(L, -1, &length);
    whole = whole && fo_is_c_string(strings[i], length);
    lua_pop(L, 1);
  }
  strings[count] = NULL;
  return whole ? strings : NULL;
}

/* start(argv, environment or nil, cwd or nil, stdin or nil, by_line, max_output, grace) */
static int process_start(lua_State *L) {
  static char *no_environment[] = {NULL};
  fo_engine *engine = fo_engine_of(L);
  size_t length = 0;
  fo_sys_command command = {.folder = luaL_optlstring(L, 3, NULL, &length)};
  fo_child_options options = {.use = lua_toboolean(L, 5) ? FO_OUTPUT_LINES : FO_OUTPUT_KEPT,
                              .limit = (size_t)fo_check_count(L, 6, 0, CALL, "max_output"),
                              .grace = fo_check_duration(L, 7, CALL, "grace")};
  options.input = luaL_optlstring(L, 4, NULL, &options.input_size);
  command.arguments = push_strings(L, 1);
  command.environment = lua_isnil(L, 2) ? no_environment : push_strings(L, 2);
  lua_rawgeti(L, 1, 1);
  const char *name = luaL_checkstring(L, -1);

  process *self = fo_object_new(L, &process_class, sizeof *self);
  self->engine = engine;
  fo_resource_init(&self->resource, task_ended);
  snprintf(self->name, sizeof self->name, "%s", name);
  lua_createtable(L, 1, 0);
  lua_pushvalue(L, 4);
  lua_rawseti(L, -2, 1);
  fo_set_user_table(L, -2);

  fo_wait_prepare(L, engine, CALL); /* a task that is cancelled starts nothing */
  if (lua_isnil(L, 2) && environ)
    command.environment = environ;
  bool whole = command.arguments && command.environment &&
               (!command.folder || fo_is_c_string(command.folder, length));
  int status = whole ? fo_child_start(engine, &command, &options, self, &self->child) : UV_EINVAL;
  if (status == 0)
    return 1;
  fo_error_push_io(L, engine, status, "cannot run %s%s%s%s", name, command.folder ? " in " : "",
                   command.folder ? command.folder : "", whole ? "" : " with a NUL in its command");
  return fo_return_failure(L);
}

/* Returns this process's environment, as a list of "NAME=value". */
static int process_environment(lua_State *L) {
  lua_newtable(L);
  for (int i = 0; environ && environ[i]; i++) {
    lua_pushstring(L, environ[i]);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

static const fo_function methods[] = {{"wait", process_wait, true},
                                      {"line", process_line, false},
                                      {"output", process_output, false},
                                      {"outcome", process_outcome, false},
                                      {"stop", process_stop, false},
                                      {"close", process_close, false},
                                      {0}};

static const fo_function metamethods[] = {{"__gc", process_close, false}, {0}};

static const fo_class process_class = {"fanout.child", methods, metamethods};

void fo_process_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"start", process_start, false}, {"environment", process_environment, false}, {0}};
  fo_class_define(L, engine, &process_class);
  lua_newtable(L);
  fo_bind(L, engine, functions);
  lua_setfield(L, -2, "process");
}

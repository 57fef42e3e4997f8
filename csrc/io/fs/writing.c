/* Binds atomic files to tasks. A file object is a userdata that owns its atomic file; a wait is
 * freed by its release function. */
#include "io/fs/writing.h"

#include <assert.h>
#include <stdio.h>

#include "bind/error.h"
#include "bind/ref.h"
#include "io/fs/atomic_file.h"
#include "io/text.h"
#include "sched/sched.h"

enum { BACKLOG_LIMIT = 1 << 20 };

typedef enum object_state {
  CLOSED, /* as zeroed memory is */
  OPEN,
  ENDING, /* a commit or a removal is under way, so no more is taken */
  COMMITTED
} object_state;

typedef struct file_object {
  fo_engine *engine;
  fo_resource of_loop, resource;
  fo_link waits;
  fo_atomic_file *file; /* NULL once closed */
  object_state state;
  int64_t position; /* where the latest write ended */
  char path[];
} file_object;

/* What a wait is in the life of its file. */
typedef enum wait_role {
  OPENS, /* returns the file, and closes it unless it gets that far */
  USES,
  CLOSES
} wait_role;

typedef struct file_wait {
  fo_waiter waiter;
  fo_ref anchor;
  file_object *object;
  wait_role role;
  fo_file_operation *operation; /* NULL for a write that waits for room */
} file_wait;

static const fo_class file_class;

static bool is_over(const file_wait *wait) {
  const fo_atomic_file *file = wait->object->file;
  if (!file)
    return true;
  return wait->operation ? wait->operation->done : fo_atomic_file_backlog(file) < BACKLOG_LIMIT;
}

static void wake(void *owner) {
  FO_EACH(link, &((file_object *)owner)->waits) {
    const file_wait *wait = FO_CONTAINER(link, file_wait, waiter.link);
    if (is_over(wait))
      fo_wait_complete(wait->waiter.task);
  }
}

static void close_object(file_object *self) {
  if (self->file)
    self->state = fo_atomic_file_close(self->file) ? COMMITTED : CLOSED;
  self->file = NULL;
  fo_resource_disown(&self->of_loop);
  fo_resource_disown(&self->resource);
  wake(self);
}

static void loop_closed(fo_resource *resource) {
  close_object(FO_CONTAINER(resource, file_object, of_loop));
}

static void disowned(fo_resource *resource) {
  close_object(FO_CONTAINER(resource, file_object, resource));
}

static int return_status(lua_State *L, const file_object *self, int status) {
  if (status == 0) {
    lua_pushboolean(L, true);
    return 1;
  }
  fo_error_push_io(L, self->engine, status, "cannot write %s", self->path);
  return fo_return_failure(L);
}

static int collect(lua_State *L, void *subject) {
  file_wait *wait = subject;
  fo_file_operation *operation = wait->operation;
  object_state state = wait->object->state;
  if (!operation)
    return return_status(L, wait->object, state == CLOSED ? UV_ECANCELED : 0);
  if (!operation->done)
    return return_status(L, wait->object,
                         state == COMMITTED && wait->role == CLOSES ? 0 : UV_ECANCELED);
  fo_file_action action = operation->action;
  if (operation->status == 0 && wait->role == OPENS) {
    fo_ref_push(L, wait->anchor);
    wait->role = USES;
  } else if (operation->status == 0 &&
             (action == FO_FILE_READ || action == FO_FILE_DIGEST || action == FO_FILE_NAME)) {
    fo_push_bytes(L, &operation->result, fo_bytes_size(&operation->result));
  } else {
    return return_status(L, wait->object, operation->status);
  }
  return 1;
}

static void release(void *subject) {
  file_wait *wait = subject;
  fo_list_remove(&wait->waiter.link);
  if (wait->operation)
    fo_file_operation_release(wait->operation);
  if (wait->role != USES)
    close_object(wait->object);
  fo_engine *engine = wait->object->engine;
  fo_ref_drop(engine, &wait->anchor);
  fo_free(engine, wait, sizeof *wait);
}

static void describe(void *subject, char *text, size_t size) {
  snprintf(text, size, "a write of %s", ((file_wait *)subject)->object->path);
}

static const fo_wait_kind write_kind = {.name = "a file write",
                                        .io = true,
                                        .collect = collect,
                                        .release = release,
                                        .describe = describe};

typedef struct request {
  wait_role role;
  fo_file_action action; /* FO_FILE_WRITE has been queued already, and only waits for room */
  int64_t offset, size;
} request;

/* Waits on the open file at the top. */
static int park(lua_State *L, file_object *self, fo_task *task, request asked) {
  assert(self->state == OPEN);
  bool submits = asked.action != FO_FILE_WRITE;
  fo_file_operation *operation =
      submits ? fo_atomic_file_submit(self->file, asked.action, asked.offset, asked.size) : NULL;
  file_wait *wait = operation || !submits ? fo_alloc(self->engine, sizeof *wait) : NULL;
  if (!wait) {
    if (operation)
      fo_file_operation_release(operation);
    close_object(self);
    return fo_raise_no_memory(L);
  }
  *wait =
      (file_wait){.waiter.task = task, .object = self, .role = asked.role, .operation = operation};
  wait->anchor = fo_ref_take(L, self->engine, lua_gettop(L));
  fo_list_append(&self->waits, &wait->waiter.link);
  self->state = asked.role == CLOSES ? ENDING : OPEN;
  fo_atomic_file_start(self->file);
  return fo_wait_park(L, task, &write_kind, wait);
}

/* Pushes a closed file for the path that is the first argument. */
static file_object *push_object(lua_State *L, const char *call) {
  fo_engine *engine = fo_engine_of(L);
  size_t length;
  const char *path = fo_check_string(L, 1, &length, call, "the path");
  file_object *self = fo_object_new(L, &file_class, sizeof *self + length + 1);
  self->engine = engine;
  fo_resource_init(&self->of_loop, loop_closed);
  fo_list_init(&self->waits);
  fo_resource_init(&self->resource, disowned);
  memcpy(self->path, path, length);
  return self;
}

static int open_object(lua_State *L, file_object *self, fo_task *task, const char *suffix,
                       bool hashes) {
  if (!fo_is_c_string(self->path, lua_rawlen(L, 1)))
    return UV_EINVAL;
  int status = *self->path ? fo_engine_own(self->engine, &self->of_loop) : UV_ENOENT;
  if (status < 0)
    return status;
  fo_atomic_file_options options = {.suffix = suffix,
                                    .hashes = hashes,
                                    .blocks = fo_clock_virtual(self->engine),
                                    .progressed = wake,
                                    .owner = self};
  if (!(self->file = fo_atomic_file_new(self->engine->loop, self->path, &options))) {
    close_object(self);
    return UV_ENOMEM;
  }
  self->state = OPEN;
  fo_resource_own(task, &self->resource);
  return 0;
}

/* A number here is most likely the key that a combinator passes to a mapper. */
static const char *check_data(lua_State *L, size_t *size, const char *call) {
  if (lua_type(L, 2) != LUA_TSTRING)
    fo_expected(L, 2, call, "the data", "a string");
  return lua_tolstring(L, 2, size);
}

static int fs_write(lua_State *L) {
  size_t size;
  const char *data = check_data(L, &size, "fs.write");
  if (!lua_isnoneornil(L, 3))
    fo_misuse(L, "fs.write: it takes no options, and always replaces the whole file");
  file_object *self = push_object(L, "fs.write");
  fo_task *task = fo_wait_prepare(L, self->engine, "fs.write");
  int status = open_object(L, self, task, NULL, false);
  if (status < 0)
    return return_status(L, self, status);
  fo_atomic_file_write(self->file, 0, data, size);
  return park(L, self, task, (request){.role = CLOSES, .action = FO_FILE_COMMIT});
}

/* Takes the path, a suffix or nil, and whether to hash; fanout.fs has checked the last two. */
static int fs_create(lua_State *L) {
  const char *suffix = luaL_optstring(L, 2, NULL);
  bool hashes = lua_toboolean(L, 3);
  file_object *self = push_object(L, "fs.create");
  fo_task *task = fo_wait_prepare(L, self->engine, "fs.create");
  int status = open_object(L, self, task, suffix, hashes);
  if (status < 0)
    return return_status(L, self, status);
  return park(L, self, task, (request){.role = OPENS, .action = FO_FILE_FLUSH});
}

static file_object *check_file(lua_State *L, const char *call) {
  fo_engine_of(L);
  return fo_check_object(L, 1, &file_class, call, "self");
}

static int64_t optional_count(lua_State *L, int index, int64_t absent, const char *call,
                              const char *what) {
  return lua_isnoneornil(L, index) ? absent : fo_check_count(L, index, 0, call, what);
}

/* Pushes the file again, for `park`. Returns NULL if it is closed. */
static fo_task *prepare(lua_State *L, file_object *self, const char *call) {
  lua_pushvalue(L, 1);
  fo_task *task = fo_wait_prepare(L, self->engine, call);
  fo_loop_check_fork(self->engine);
  return self->state == OPEN ? task : NULL;
}

static int file_write(lua_State *L) {
  const char *call = "file:write";
  file_object *self = check_file(L, call);
  size_t size;
  const char *data = check_data(L, &size, call);
  int64_t offset = optional_count(L, 3, self->position, call, "the offset");
  fo_task *task = prepare(L, self, call);
  if (!task || offset > INT64_MAX - (int64_t)size)
    return return_status(L, self, task ? UV_EFBIG : UV_ECANCELED);
  self->position = offset + (int64_t)size;
  int status = fo_atomic_file_write(self->file, offset, data, size);
  fo_atomic_file_start(self->file);
  if (status < 0 || fo_atomic_file_backlog(self->file) < BACKLOG_LIMIT) {
    fo_loop_nudge(self->engine);
    return return_status(L, self, status);
  }
  return park(L, self, task, (request){.role = USES, .action = FO_FILE_WRITE});
}

static int ask(lua_State *L, const char *call, request asked) {
  file_object *self = check_file(L, call);
  fo_task *task = prepare(L, self, call);
  return task ? park(L, self, task, asked) : return_status(L, self, UV_ECANCELED);
}

static int ask_of_range(lua_State *L, const char *call, fo_file_action action) {
  int64_t offset = optional_count(L, 2, 0, call, "the offset");
  int64_t size = optional_count(L, 3, FO_UNLIMITED, call, "the size");
  size = size < INT64_MAX - offset ? size : INT64_MAX - offset;
  return ask(L, call, (request){USES, action, offset, size});
}

static int file_read(lua_State *L) {
  return ask_of_range(L, "file:read", FO_FILE_READ);
}

static int file_sha256(lua_State *L) {
  return ask_of_range(L, "file:sha256", FO_FILE_DIGEST);
}

static int file_truncate(lua_State *L) {
  int64_t size = fo_check_count(L, 2, 0, "file:truncate", "the size");
  return ask(L, "file:truncate", (request){USES, FO_FILE_TRUNCATE, size, 0});
}

static int file_flush(lua_State *L) {
  return ask(L, "file:flush", (request){.role = USES, .action = FO_FILE_FLUSH});
}

static int file_path(lua_State *L) {
  return ask(L, "file:path", (request){.role = USES, .action = FO_FILE_NAME});
}

static int file_commit(lua_State *L) {
  return ask(L, "file:commit", (request){.role = CLOSES, .action = FO_FILE_COMMIT});
}

static int file_remove(lua_State *L) {
  return ask(L, "file:remove", (request){.role = CLOSES, .action = FO_FILE_REMOVE});
}

/* Also the finalizer. A file that is still open has an engine. */
static int file_close(lua_State *L) {
  file_object *self = fo_check_object(L, 1, &file_class, "file:close", "self");
  if (self->file) {
    fo_loop_check_fork(self->engine);
    close_object(self);
    fo_loop_nudge(self->engine);
  }
  return 0;
}

static const fo_class file_class = {
    .name = "fanout.file",
    .methods = (const fo_function[]){{"write", file_write, true},
                                     {"read", file_read, true},
                                     {"sha256", file_sha256, true},
                                     {"truncate", file_truncate, true},
                                     {"flush", file_flush, true},
                                     {"path", file_path, true},
                                     {"commit", file_commit, true},
                                     {"remove", file_remove, true},
                                     {"close", file_close, false},
                                     {0}},
    .metamethods =
        (const fo_function[]){{"__gc", file_close, false}, {"__close", file_close, false}, {0}}};

void fo_fs_bind_writing(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"write", fs_write, true}, {"create", fs_create, true}, {0}};
  fo_class_define(L, engine, &file_class);
  fo_bind(L, engine, functions);
}

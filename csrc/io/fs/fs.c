/* Binds readers to tasks. A reader object is a userdata that owns its reader; a wait is freed by
 * its release function. */
#include "io/fs/fs.h"

#include <stdio.h>

#include "bind/error.h"
#include "bind/ref.h"
#include "io/fs/reader.h"
#include "io/fs/writing.h"
#include "io/text.h"
#include "sched/sched.h"
#include "sched/task.h"

/* A cancelled call waits this long for the pool to close its file. Only a disk that hangs takes
 * longer, and then the file is closed when it answers. */
#define GRACE (50 * FO_MILLISECOND)

enum { LINES_AT_ONCE = 256 };

typedef struct reader_object {
  fo_engine *engine;
  fo_resource of_loop, resource;
  fo_link waits;
  fo_reader *reader; /* from the first read until the file ends, fails or is closed */
  int status;        /* as a reader's */
  fo_reading reading;
  int64_t size; /* as a reader's */
  bool past_mark;
  fo_bytes bytes;
  char path[];
} reader_object;

typedef struct read_wait {
  fo_waiter waiter;
  fo_timer grace;
  fo_ref anchor;
  reader_object *object;
  bool collected;
} read_wait;

static const fo_class reader_class;

/* Lets go of the file, and keeps what has been read. */
static void reader_end(reader_object *self, int status) {
  self->status = status;
  if (self->reader)
    fo_reader_free(self->reader);
  self->reader = NULL;
  fo_resource_disown(&self->resource);
  fo_waiters_wake(&self->waits);
}

/* Lines that were left unread make later pulls fail, rather than look like the end of the file. */
static void reader_close(reader_object *self) {
  bool unread = self->status == 0 || (self->status == UV_EOF && fo_bytes_size(&self->bytes) > 0);
  reader_end(self, unread ? UV_ECANCELED : self->status);
  fo_bytes_free(&self->bytes);
  /* Only now, since Lua does not finalize an object that was made while its state was closing. */
  fo_resource_disown(&self->of_loop);
}

static void reader_loop_closed(fo_resource *resource) {
  reader_close(FO_CONTAINER(resource, reader_object, of_loop));
}

/* One that has yet to open its file goes to the task that does. */
static void reader_disowned(fo_resource *resource) {
  reader_object *self = FO_CONTAINER(resource, reader_object, resource);
  if (self->reader)
    reader_close(self);
}

static void reader_filled(void *owner) {
  reader_object *self = owner;
  int status = fo_reader_status(self->reader);
  self->size = fo_reader_size(self->reader);
  if (status < 0)
    reader_end(self, status);
  else
    fo_waiters_wake(&self->waits);
}

static reader_object *reader_push(lua_State *L, fo_engine *engine, fo_reading reading,
                                  const char *call) {
  size_t length;
  const char *path = fo_check_string(L, 1, &length, call, "the path");
  reader_object *self = fo_object_new(L, &reader_class, sizeof *self + length + 1);
  self->engine = engine;
  self->reading = reading;
  self->status = fo_is_c_string(path, length) ? 0 : UV_EINVAL;
  fo_resource_init(&self->of_loop, reader_loop_closed);
  fo_list_init(&self->waits);
  fo_resource_init(&self->resource, reader_disowned);
  memcpy(self->path, path, length);
  return self;
}

static int reader_return_error(lua_State *L, const reader_object *self) {
  if (self->status == UV_EFBIG)
    fo_error_push(L, self->engine, "too_large", "%s has no end within the limit of %s", self->path,
                  FO_ENDLESS_LIMIT_TEXT);
  else if (self->status == UV_E2BIG)
    fo_error_push(L, self->engine, "too_large", "a line of %s is longer than the limit of %s",
                  self->path, FO_LINE_LIMIT_TEXT);
  else
    fo_error_push_io(L, self->engine, self->status, "cannot read %s", self->path);
  return fo_return_failure(L);
}

static int reader_results(lua_State *L, reader_object *self) {
  if (self->reading == FO_READ_BLOCKS)
    return 0;
  if (self->status != UV_EOF)
    return reader_return_error(L, self);
  fo_push_bytes(L, &self->bytes, fo_bytes_size(&self->bytes));
  return 1;
}

static int read_collect(lua_State *L, void *subject) {
  read_wait *wait = subject;
  reader_object *self = wait->object;
  if (self->reading != FO_READ_BLOCKS)
    return reader_results(L, self);
  if (self->reader && !fo_list_linked(&self->resource.link))
    fo_resource_own(wait->waiter.task, &self->resource);
  wait->collected = true;
  return 0;
}

static void read_release(void *subject) {
  read_wait *wait = subject;
  fo_engine *engine = wait->object->engine;
  fo_list_remove(&wait->waiter.link);
  if (!wait->collected)
    reader_close(wait->object);
  fo_timer_stop(engine, &wait->grace);
  fo_ref_drop(engine, &wait->anchor);
  fo_free(engine, wait, sizeof *wait);
}

static void read_describe(void *subject, char *text, size_t size) {
  snprintf(text, size, "a read of %s", ((read_wait *)subject)->object->path);
}

static void grace_over(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_wait_complete(FO_CONTAINER(timer, read_wait, grace)->waiter.task);
}

static void read_wind_down(void *subject) {
  read_wait *wait = subject;
  fo_engine *engine = wait->object->engine;
  fo_reader *reader = wait->object->reader;
  if (reader)
    fo_reader_cancel(reader);
  if (!reader || !fo_reader_reading(reader))
    fo_wait_complete(wait->waiter.task);
  else if (!fo_timer_armed(&wait->grace))
    fo_timer_start(engine, &wait->grace, fo_after(fo_now(engine), GRACE), grace_over);
}

static const fo_wait_kind read_kind = {.name = "a file read",
                                       .io = true,
                                       .collect = read_collect,
                                       .release = read_release,
                                       .describe = read_describe,
                                       .wind_down = read_wind_down};

static int reader_open(reader_object *self) {
  int status = fo_engine_own(self->engine, &self->of_loop);
  if (status < 0)
    return status;
  self->reader = fo_reader_new(self->engine->loop, self->path, self->reading, &self->bytes,
                               reader_filled, self);
  return self->reader ? 0 : UV_ENOMEM;
}

/* Waits for more of the reader at the top. */
static int reader_fill(lua_State *L, reader_object *self, const char *call) {
  fo_task *task = fo_wait_prepare(L, self->engine, call);
  fo_loop_check_fork(self->engine);
  int status = self->status == 0 && !self->reader ? reader_open(self) : self->status;
  if (status < 0) {
    reader_end(self, status);
    return reader_results(L, self);
  }
  read_wait *wait = fo_alloc(self->engine, sizeof *wait);
  if (!wait)
    return fo_raise_no_memory(L);
  *wait = (read_wait){.waiter.task = task, .object = self};
  wait->anchor = fo_ref_take(L, self->engine, lua_gettop(L));
  fo_list_append(&self->waits, &wait->waiter.link);
  fo_reader_read(self->reader);
  if (!fo_reader_reading(self->reader))
    fo_wait_complete(task); /* another task's pull is being cancelled */
  return fo_wait_park(L, task, &read_kind, wait);
}

static int fs_read(lua_State *L) {
  return reader_fill(L, reader_push(L, fo_engine_of(L), FO_READ_WHOLE, "fs.read"), "fs.read");
}

static int fs_sha256(lua_State *L) {
  return reader_fill(L, reader_push(L, fo_engine_of(L), FO_READ_DIGEST, "fs.sha256"), "fs.sha256");
}

/* Takes the path, and the name of the call for messages. It is the calling task's, so that the
 * failure of one that only shares it does not close it. */
static int fs_reader(lua_State *L) {
  reader_object *self = reader_push(L, fo_engine_of(L), FO_READ_BLOCKS, luaL_checkstring(L, 2));
  fo_task *task = fo_task_current(L, self->engine);
  if (task)
    fo_resource_own(task, &self->resource);
  return 1;
}

static reader_object *check_reader(lua_State *L) {
  fo_engine_of(L);
  return fo_check_object(L, 1, &reader_class, "fs", "the reader");
}

static int fs_fill(lua_State *L) {
  reader_object *self = check_reader(L);
  const char *call = luaL_checkstring(L, 2);
  lua_pushvalue(L, 1);
  return reader_fill(L, self, call);
}

/* For when nothing is at hand and nothing more will be: the end of the file, or its error. */
static int reader_return_end(lua_State *L, reader_object *self) {
  reader_close(self);
  return self->status == UV_EOF ? 0 : reader_return_error(L, self);
}

/* Returns bytes that are at hand: "" calls for `fill`. Otherwise as `split`. */
static int fs_take(lua_State *L) {
  reader_object *self = check_reader(L);
  size_t size = fo_bytes_size(&self->bytes);
  if (size == 0 && self->status < 0)
    return reader_return_end(L, self);
  size = size < FO_READER_BLOCK ? size : FO_READER_BLOCK;
  fo_push_bytes(L, &self->bytes, size);
  fo_bytes_consume(&self->bytes, size);
  return 1;
}

/* Returns the size of a file that has been filled once, if it gave one; or `nil, err`. */
static int fs_size(lua_State *L) {
  reader_object *self = check_reader(L);
  if (self->status < 0 && self->status != UV_EOF)
    return reader_return_error(L, self);
  lua_pushinteger(L, (lua_Integer)self->size);
  return self->size >= 0;
}

/* Stores lines that are at hand in a list and returns how many: 0 calls for `fill`. Returns nil at
 * the end of the file, and `nil, err` after the last line that came before an error. */
static int fs_split(lua_State *L) {
  reader_object *self = check_reader(L);
  luaL_checktype(L, 2, LUA_TTABLE);
  fo_bytes *bytes = &self->bytes;
  self->past_mark = self->past_mark || fo_bytes_skip_mark(bytes);
  int count = 0;
  while (count < LINES_AT_ONCE) {
    fo_line line;
    fo_line_status found = fo_bytes_find_line(bytes, FO_LINE_LIMIT, self->status == UV_EOF, &line);
    if (found == FO_LINE_TOO_LONG)
      reader_end(self, UV_E2BIG);
    if (found != FO_LINE_FOUND)
      break;
    fo_push_bytes(L, bytes, line.length);
    lua_rawseti(L, 2, ++count);
    fo_bytes_consume(bytes, line.span);
  }
  if (count > 0 || self->status == 0) {
    lua_pushinteger(L, count);
    return 1;
  }
  return reader_return_end(L, self);
}

static int reader_finalize(lua_State *L) {
  reader_object *self = fo_object_test(L, 1, &reader_class);
  if (self) {
    if (self->reader)
      fo_loop_check_fork(self->engine);
    bool open = self->reader != NULL;
    reader_close(self);
    if (open)
      fo_loop_nudge(self->engine);
  }
  return 0;
}

static const fo_class reader_class = {
    .name = "fanout.reader",
    .metamethods = (const fo_function[]){
        {"__gc", reader_finalize, false}, {"__close", reader_finalize, false}, {0}}};

void fo_fs_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {
      {"read", fs_read, true},  {"sha256", fs_sha256, true},       {"reader", fs_reader, false},
      {"fill", fs_fill, true},  {"split", fs_split, false},        {"take", fs_take, false},
      {"size", fs_size, false}, {"close", reader_finalize, false}, {0}};
  fo_class_define(L, engine, &reader_class);
  lua_newtable(L);
  fo_bind(L, engine, functions);
  fo_fs_bind_writing(L, engine);
  lua_setfield(L, -2, "fs");
}

/* Binds readers and drafts to tasks. A reader object is a userdata that owns its reader; a wait is
 * freed by its release function. */
#include "io/fs/fs.h"

#include <stdio.h>
#include <stdlib.h>

#include "bind/error.h"
#include "bind/ref.h"
#include "io/fs/atomic_file.h"
#include "io/fs/reader.h"
#include "io/tenant.h"
#include "io/text.h"
#include "sched/clock.h"
#include "sched/loop.h"
#include "sched/resource.h"
#include "sched/wait.h"

/* A cancelled call waits this long for the pool to close its file. Only a disk that hangs takes
 * longer, and then the file is closed when it answers. */
#define GRACE (50 * FO_MILLISECOND)

enum { LINES_AT_ONCE = 256 };

typedef struct reader_object {
  fo_engine *engine;
  fo_tenant tenant;
  fo_resource resource;
  fo_link waits;
  fo_reader *reader; /* from the first read until the file ends, fails or is closed */
  int status;        /* as a reader's */
  bool whole, past_mark;
  fo_bytes bytes;
  char path[];
} reader_object;

typedef struct file_wait {
  fo_link link;
  fo_engine *engine;
  fo_task *task;
  fo_timer grace;
  fo_ref anchor; /* the reader, or the path of a write */
  const char *path;
  reader_object *object;
  fo_draft *draft;
} file_wait;

static const fo_class reader_class;

static file_wait *wait_new(lua_State *L, fo_engine *engine, fo_task *task, int anchored,
                           const char *path) {
  file_wait *wait = malloc(sizeof *wait);
  if (!wait)
    return NULL;
  *wait = (file_wait){.engine = engine, .task = task, .path = path};
  fo_list_init(&wait->link);
  wait->anchor = fo_ref_take(L, engine, anchored);
  return wait;
}

static void wait_free(file_wait *wait) {
  fo_list_remove(&wait->link);
  fo_timer_stop(wait->engine, &wait->grace);
  fo_ref_drop(wait->engine, &wait->anchor);
  free(wait);
}

static void wait_describe(void *subject, char *text, size_t size) {
  const file_wait *wait = subject;
  snprintf(text, size, "a %s of %s", wait->draft ? "write" : "read", wait->path);
}

static void grace_over(fo_engine *engine, fo_timer *timer) {
  (void)engine;
  fo_wait_complete(FO_CONTAINER(timer, file_wait, grace)->task);
}

static void wait_for_pool(file_wait *wait, bool busy) {
  if (!busy)
    fo_wait_complete(wait->task);
  else if (!fo_timer_armed(&wait->grace))
    fo_timer_start(wait->engine, &wait->grace, fo_after(fo_now(wait->engine), GRACE), grace_over);
}

static int return_io_error(lua_State *L, fo_engine *engine, int status, const char *verb,
                           const char *path) {
  fo_error_push_io(L, engine, status, "cannot %s %s", verb, path);
  return fo_return_failure(L);
}

/* Reading */

static void reader_wake(reader_object *self) {
  for (fo_link *link; (link = fo_list_shift(&self->waits));)
    fo_wait_complete(FO_CONTAINER(link, file_wait, link)->task);
}

/* Lets go of the file, and keeps what has been read. */
static void reader_end(reader_object *self, int status) {
  self->status = status;
  if (self->reader)
    fo_reader_free(self->reader);
  self->reader = NULL;
  fo_list_remove(&self->tenant.link);
  fo_resource_disown(&self->resource);
  reader_wake(self);
}

/* Lines that were left unread make later pulls fail, rather than look like the end of the file. */
static void reader_close(reader_object *self) {
  bool unread = self->status == 0 || (self->status == UV_EOF && fo_bytes_size(&self->bytes) > 0);
  reader_end(self, unread ? UV_ECANCELED : self->status);
  fo_bytes_free(&self->bytes);
}

static void reader_evicted(fo_tenant *tenant) {
  reader_close(FO_CONTAINER(tenant, reader_object, tenant));
}

static void reader_disowned(fo_resource *resource) {
  reader_close(FO_CONTAINER(resource, reader_object, resource));
}

static void reader_filled(void *owner) {
  reader_object *self = owner;
  int status = fo_reader_status(self->reader);
  if (status < 0)
    reader_end(self, status);
  else
    reader_wake(self);
}

static reader_object *reader_push(lua_State *L, fo_engine *engine, bool whole, const char *call) {
  size_t length;
  const char *path = fo_check_string(L, 1, &length, call, "the path");
  reader_object *self = fo_object_new(L, &reader_class, sizeof *self + length + 1);
  self->engine = engine;
  self->whole = whole;
  self->status = fo_is_c_string(path, length) ? 0 : UV_EINVAL;
  fo_list_init(&self->tenant.link);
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
    return return_io_error(L, self->engine, self->status, "read", self->path);
  return fo_return_failure(L);
}

static int reader_results(lua_State *L, reader_object *self) {
  if (!self->whole)
    return 0;
  if (self->status != UV_EOF)
    return reader_return_error(L, self);
  fo_push_bytes(L, &self->bytes, fo_bytes_size(&self->bytes));
  return 1;
}

static int read_collect(lua_State *L, void *subject) {
  file_wait *wait = subject;
  reader_object *self = wait->object;
  if (self->whole)
    return reader_results(L, self);
  if (self->reader && !fo_list_linked(&self->resource.link))
    fo_resource_own(wait->task, &self->resource);
  wait->object = NULL; /* it stays open */
  return 0;
}

static void read_release(void *subject) {
  file_wait *wait = subject;
  fo_list_remove(&wait->link);
  if (wait->object)
    reader_close(wait->object);
  wait_free(wait);
}

static void read_wind_down(void *subject) {
  file_wait *wait = subject;
  fo_reader *reader = wait->object->reader;
  if (reader)
    fo_reader_cancel(reader);
  wait_for_pool(wait, reader && fo_reader_reading(reader));
}

static const fo_wait_kind read_kind = {.name = "a file read",
                                       .io = true,
                                       .collect = read_collect,
                                       .release = read_release,
                                       .describe = wait_describe,
                                       .wind_down = read_wind_down};

static int reader_open(reader_object *self) {
  uv_loop_t *loop;
  int status = fo_tenant_join(self->engine, &self->tenant, reader_evicted, &loop);
  if (status < 0)
    return status;
  self->reader = fo_reader_new(loop, self->path, self->whole, &self->bytes, reader_filled, self);
  return self->reader ? 0 : UV_ENOMEM;
}

/* Waits for more of the reader at the top. */
static int reader_fill(lua_State *L, reader_object *self, const char *call) {
  fo_task *task = fo_wait_prepare(L, self->engine, call);
  fo_tenant_check(self->engine, &self->tenant);
  int status = self->status == 0 && !self->reader ? reader_open(self) : self->status;
  if (status < 0) {
    reader_end(self, status);
    return reader_results(L, self);
  }
  file_wait *wait = wait_new(L, self->engine, task, lua_gettop(L), self->path);
  if (!wait)
    return fo_raise_no_memory(L);
  wait->object = self;
  fo_list_append(&self->waits, &wait->link);
  fo_reader_read(self->reader);
  if (!fo_reader_reading(self->reader))
    fo_wait_complete(task); /* another task's pull is being cancelled */
  return fo_wait_park(L, task, &read_kind, wait);
}

static int fs_read(lua_State *L) {
  return reader_fill(L, reader_push(L, fo_engine_of(L), true, "fs.read"), "fs.read");
}

static int fs_reader(lua_State *L) {
  reader_push(L, fo_engine_of(L), false, "fs.lines");
  return 1;
}

static int fs_fill(lua_State *L) {
  fo_engine_of(L);
  lua_settop(L, 1);
  return reader_fill(L, fo_check_object(L, 1, &reader_class, "fs.lines", "the reader"), "fs.lines");
}

/* Stores lines that are at hand in a list and returns how many: 0 calls for `fill`. Returns nil at
 * the end of the file, and `nil, err` after the last line that came before an error. */
static int fs_split(lua_State *L) {
  fo_engine_of(L);
  reader_object *self = fo_check_object(L, 1, &reader_class, "fs.lines", "the reader");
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
  fo_bytes_free(bytes);
  return self->status == UV_EOF ? 0 : reader_return_error(L, self);
}

static int reader_finalize(lua_State *L) {
  reader_object *self = fo_object_test(L, 1, &reader_class);
  if (self) {
    fo_tenant_check(self->engine, &self->tenant);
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

/* Writing */

static void write_stepped(void *owner) {
  file_wait *wait = owner;
  if (fo_draft_idle(wait->draft))
    fo_wait_complete(wait->task);
}

static int write_collect(lua_State *L, void *subject) {
  file_wait *wait = subject;
  int status = fo_draft_status(wait->draft);
  if (status < 0)
    return return_io_error(L, wait->engine, status, "write", wait->path);
  lua_pushboolean(L, true);
  return 1;
}

static void write_release(void *subject) {
  file_wait *wait = subject;
  fo_draft_free(wait->draft);
  wait_free(wait);
}

static void write_wind_down(void *subject) {
  file_wait *wait = subject;
  fo_draft_cancel(wait->draft);
  wait_for_pool(wait, !fo_draft_idle(wait->draft));
}

static const fo_wait_kind write_kind = {.name = "a file write",
                                        .io = true,
                                        .collect = write_collect,
                                        .release = write_release,
                                        .describe = wait_describe,
                                        .wind_down = write_wind_down};

static int fs_write(lua_State *L) {
  fo_engine *engine = fo_engine_of(L);
  size_t length, size;
  const char *path = fo_check_string(L, 1, &length, "fs.write", "the path");
  /* A number here is most likely the key that a combinator passes to a mapper. */
  if (lua_type(L, 2) != LUA_TSTRING)
    fo_expected(L, 2, "fs.write", "the data", "a string");
  if (!lua_isnoneornil(L, 3))
    fo_misuse(L, "fs.write: it takes no options, and always replaces the whole file");
  const char *data = lua_tolstring(L, 2, &size);
  fo_task *task = fo_wait_prepare(L, engine, "fs.write");
  uv_loop_t *loop = NULL;
  int status = length == 0                     ? UV_ENOENT
               : !fo_is_c_string(path, length) ? UV_EINVAL
                                               : fo_engine_loop(engine, &loop);
  if (status < 0)
    return return_io_error(L, engine, status, "write", path);
  file_wait *wait = wait_new(L, engine, task, 1, path);
  if (!wait)
    return fo_raise_no_memory(L);
  if (!(wait->draft = fo_draft_new(loop, path, write_stepped, wait))) {
    wait_free(wait);
    return fo_raise_no_memory(L);
  }
  fo_draft_write(wait->draft, data, size);
  fo_draft_commit(wait->draft, true);
  return fo_wait_park(L, task, &write_kind, wait);
}

void fo_fs_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"read", fs_read, true},      {"write", fs_write, true},
                                          {"reader", fs_reader, false}, {"fill", fs_fill, true},
                                          {"split", fs_split, false},   {0}};
  fo_class_define(L, engine, &reader_class);
  lua_newtable(L);
  fo_bind(L, engine, functions);
  lua_setfield(L, -2, "fs");
}

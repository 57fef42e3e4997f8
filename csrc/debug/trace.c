/* Spans. A log owns them, and lives until its recorder and all its tasks have let go. A span that
 * finds no memory is left out. */
#include <stdlib.h>
#include <string.h>

#include "debug/inspect.h"
#include "sched/task.h"

typedef struct span_log {
  fo_link spans;
  int count, users;
} span_log;

typedef struct fo_span {
  fo_observer observer;
  fo_link link;
  span_log *log;
  struct fo_span *wait; /* of a task, while it waits for I/O */
  int id;               /* 0 for a wait */
  int parent;
  fo_time queued, started, ended;
  const char *outcome;
  char *name, *error;
} fo_span;

static const fo_observer_kind span_kind;

static fo_span *span_of(const fo_task *task) {
  return (fo_span *)task->observer;
}

static fo_span *add_span(span_log *log, fo_engine *engine, int parent) {
  fo_span *span = calloc(1, sizeof *span);
  if (!span)
    return NULL;
  span->observer.kind = &span_kind;
  span->log = log;
  span->parent = parent;
  span->queued = span->ended = fo_now(engine);
  span->started = FO_NEVER;
  span->outcome = "cancelled";
  fo_list_append(&log->spans, &span->link);
  return span;
}

static void leave_log(span_log *log) {
  if (--log->users)
    return;
  for (fo_link *link = log->spans.next; link != &log->spans;) {
    fo_span *span = FO_CONTAINER(link, fo_span, link);
    link = link->next;
    free(span->name);
    free(span->error);
    free(span);
  }
  free(log);
}

static void release(fo_task *task) {
  leave_log(span_of(task)->log);
  task->observer = NULL;
}

static void trace(fo_task *task, span_log *log, int parent) {
  fo_span *span = add_span(log, fo_task_engine(task), parent);
  if (!span)
    return;
  span->id = ++log->count;
  log->users++;
  FO_OBSERVE(task, release, task);
  task->observer = &span->observer;
}

static void child_added(fo_task *task) {
  fo_span *parent = span_of(task->parent);
  trace(task, parent->log, parent->id);
}

static void name_task(lua_State *L, fo_task *task) {
  fo_site site;
  const char *call = task->role->origin(L, task, &site);
  lua_pushfstring(L, "%s at %s", call, site.text);
  span_of(task)->name = strdup(lua_tostring(L, -1));
  lua_pop(L, 1);
}

static void started(lua_State *L, fo_task *task) {
  span_of(task)->started = fo_now(fo_task_engine(task));
  name_task(L, task);
}

static void ended(lua_State *L, fo_task *task) {
  fo_span *span = span_of(task);
  span->ended = fo_now(fo_task_engine(task));
  if (!task->started)
    name_task(L, task);
  if (task->result.outcome == FO_SUCCEEDED)
    span->outcome = "succeeded";
  if (fo_result_failed(&task->result)) {
    span->outcome = "failed";
    fo_result_push_error(L, &task->result);
    span->error = strdup(fo_push_text(L, -1));
    lua_pop(L, 2);
  }
}

static void won(fo_task *task) {
  span_of(task)->outcome = "won";
}

static void queued_since(fo_task *task, fo_time since) {
  span_of(task)->queued = since;
}

static void wait_began(fo_task *task) {
  fo_span *span = span_of(task);
  fo_wait_text text;
  span->wait = add_span(span->log, fo_task_engine(task), span->id);
  if (span->wait) {
    span->wait->started = span->wait->queued;
    span->wait->name = strdup(fo_wait_describe(task, &text));
  }
}

static void wait_ended(fo_task *task) {
  fo_span *span = span_of(task);
  if (!span->wait)
    return;
  span->wait->ended = fo_now(fo_task_engine(task));
  if (!fo_task_cancelled(task))
    span->wait->outcome = "completed";
  span->wait = NULL;
}

static const fo_observer_kind span_kind = {.child_added = child_added,
                                           .queued_since = queued_since,
                                           .started = started,
                                           .wait_began = wait_began,
                                           .wait_ended = wait_ended,
                                           .ended = ended,
                                           .won = won,
                                           .release = release};

static const fo_class recorder_class;

static span_log *check_log(lua_State *L) {
  span_log *log = *(span_log **)fo_check_object(L, 1, &recorder_class, "fanout.trace", "self");
  if (!log)
    fo_misuse(L, "fanout.trace: the recorder is closed");
  return log;
}

static int attach(lua_State *L) {
  span_log *log = check_log(L);
  fo_task *task = fo_task_check_current(L, fo_engine_of(L), "fanout.trace");
  trace(task, log, 0);
  if (!span_of(task) || span_of(task)->log != log)
    fo_raise_no_memory(L);
  span_of(task)->started = span_of(task)->queued;
  span_of(task)->name = strdup("fanout.trace");
  return 0;
}

static void set_text(lua_State *L, const char *field, const char *text) {
  lua_pushstring(L, text);
  lua_setfield(L, -2, field);
}

static void set_time(lua_State *L, const char *field, fo_time time) {
  if (time == FO_NEVER)
    return;
  lua_pushnumber(L, fo_seconds(time));
  lua_setfield(L, -2, field);
}

static void set_id(lua_State *L, const char *field, int id) {
  if (!id)
    return;
  lua_pushinteger(L, id);
  lua_setfield(L, -2, field);
}

static int finalize(lua_State *L) {
  span_log **log = lua_touserdata(L, 1);
  if (*log)
    leave_log(*log);
  *log = NULL;
  return 0;
}

/* Closes the recorder as well, since one that is made while the state closes is never finalized. */
static int events(lua_State *L) {
  span_log *log = check_log(L);
  int count = 0;
  lua_newtable(L);
  FO_EACH(link, &log->spans) {
    const fo_span *span = FO_CONTAINER(link, fo_span, link);
    lua_createtable(L, 0, 8);
    set_text(L, "type", span->id ? "task" : "wait");
    set_id(L, "id", span->id);
    set_id(L, span->id ? "parent" : "task", span->parent);
    set_text(L, "name", span->name ? span->name : "?");
    set_time(L, "queued", span->id ? span->queued : FO_NEVER);
    set_time(L, "started", span->started);
    set_time(L, "ended", span->ended);
    set_text(L, "outcome", span->outcome);
    set_text(L, "error", span->error);
    lua_rawseti(L, -2, ++count);
  }
  finalize(L);
  return 1;
}

static const fo_class recorder_class = {
    .name = "fanout.recorder",
    .methods = (const fo_function[]){{"attach", attach, false}, {"events", events, false}, {0}},
    .metamethods = (const fo_function[]){{"__gc", finalize, false}, {0}}};

static int new_recorder(lua_State *L) {
  span_log **log = fo_object_new(L, &recorder_class, sizeof(span_log *));
  *log = calloc(1, sizeof **log);
  if (!*log)
    fo_raise_no_memory(L);
  fo_list_init(&(*log)->spans);
  (*log)->users = 1;
  return 1;
}

void fo_trace_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"recorder", new_recorder, false}, {0}};
  fo_class_define(L, engine, &recorder_class);
  fo_bind(L, engine, functions);
}

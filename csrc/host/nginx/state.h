/* What the files of the nginx host share.
 *
 * Each root has an executor: the light threads that run its tasks, and their driver. The driver is
 * the thread that made the call, or a timer's when nobody waits for the root. It alone spawns and
 * kills, because nginx lets only a parent kill. A task thread runs one task after another. All
 * sleep on semaphores, and only the one that the front of the root's queue needs is posted, which
 * keeps the order first in, first out. */
#ifndef FO_NGINX_STATE_H
#define FO_NGINX_STATE_H

#include "host/nginx/abi.h"
#include "host/nginx/index.h"

typedef struct fo_executor fo_executor;

/* One engine's part. The engine owns it. */
typedef struct fo_nginx {
  fo_ngx ngx;
  fo_engine *engine;
  fo_link link;          /* among the engines on the worker's loop */
  fo_link requests;      /* that hold something of ours */
  fo_link postponed;     /* executors that wait for nginx to take a turn */
  fo_link undriven;      /* executors that wait for a timer, oldest first */
  fo_link spare_threads; /* records */
  int callerless;        /* executors */
  fo_index threads_by_address, requests_by_address;
  fo_ref wait;           /* ngx.thread.wait */
  fo_ref lua_half;       /* a table of the functions that C calls */
  lua_State *own_thread; /* for running Lua when nginx has called C */
  fo_ref own_thread_ref;
  fo_ngx_semaphore *probe; /* never posted */
  fo_ngx_request *hidden;  /* from the callback that is running */
  fo_executor *spawning;   /* whose driver is starting a thread */
  uint64_t horizon;        /* the engine's sequence when a task last went on */
  fo_time next_check, check_period;
} fo_nginx;

/* What ends with a request. nginx's cleanup of the request frees it. */
typedef struct fo_request_record {
  fo_index_entry entry;
  fo_link link;    /* in the engine's part */
  fo_nginx *nginx; /* NULL once the engine has closed */
  fo_ngx_request *request;
  fo_ngx_context *context; /* the last in which this engine ran */
  fo_link executors;       /* newest first */
  fo_link strays;          /* threads */
  fo_link resources;
  lua_State *raiser; /* the thread that last had an engine error, and may die of it */
  fo_ref raiser_ref;
} fo_request_record;

typedef enum fo_thread_state {
  FO_THREAD_AWAKE, /* running, queued by nginx, or blocked in nginx's own API */
  FO_THREAD_ASLEEP,
  FO_THREAD_POSTED,
  FO_THREAD_STOPPED /* asleep inside a coroutine, until its driver kills it */
} fo_thread_state;

/* A task thread whose driver has died is a stray. nginx may have ended it too; if only the driver
 * was killed, nobody can, and it must unwind by itself. */
typedef struct fo_thread {
  fo_index_entry entry;
  fo_link member;        /* among its executor's task threads, or its request's strays */
  fo_link duty;          /* among those that are idle, running, suspect or ended */
  fo_executor *executor; /* NULL for a stray */
  fo_task *task;
  int refusals; /* of a stray's calls */
  lua_State *L;
  fo_ngx_coroutine *coroutine; /* of the light thread that `L` is, or for a driver runs in */
  fo_ref ref;
  fo_ref
      nested_ref; /* a coroutine of the task's own that is asleep, which ngx_lua does not anchor */
  fo_ngx_semaphore *semaphore;
  fo_thread_state state;
} fo_thread;

/* Who gets the root's results. */
typedef enum fo_caller {
  FO_CALLER_HANDLER,      /* a thread of the request, which a disconnect cancels */
  FO_CALLER_IN_TASK,      /* a light thread that some other root's task spawned */
  FO_CALLER_DISCONNECTED, /* a handler that ends with its call */
  FO_CALLER_NONE          /* the root was detached, or its caller has died */
} fo_caller;

/* Freed with its root. */
struct fo_executor {
  fo_nginx *nginx;
  fo_root *root;
  fo_caller caller;
  fo_thread *driver; /* NULL while it waits for a timer, like the next two */
  fo_request_record *record;
  fo_ngx_context *context;
  fo_link link; /* in the request's record, or among the undriven */
  fo_time undriven_since;
  fo_link postponed;
  fo_link threads, idle, ended;
  fo_link running;    /* in a task's own code, which may be blocked in nginx */
  fo_link suspects;   /* running ones for the driver to look at */
  fo_thread *leaving; /* told to return; the driver waits for it */
  int early_returns;  /* how many more threads may return when idle, instead of sleeping */
  bool serving;       /* a thread is about to look at the queue, so nobody need be posted */
  int steps_owed;     /* that it may take even if the slice is spent */
};

/* What a postponed executor is owed after nginx's turn. With one step a turn, the requests of a
 * busy worker would advance in lockstep, and all hold their responses in Lua's heap at once. Only
 * direct entries' steps are sure to be short, so any other uses up them all. */
enum { FO_STEPS_OWED = 8 };

/* nginx reports neither a light thread's death nor a killed driver, so executors are checked, this
 * soon after a task goes on. */
#define FO_CHECK_PERIOD (50 * FO_MILLISECOND)

static inline fo_nginx *fo_nginx_of(fo_engine *engine) {
  return engine->host_state;
}

/* The request that `L` serves, even while a callback is kept from it. */
static inline fo_ngx_request *fo_nginx_request(lua_State *L, const fo_nginx *nginx) {
  fo_ngx_request *request = nginx->ngx.request_of(L);
  return request ? request : nginx->hidden;
}

static inline fo_thread *fo_thread_find(fo_nginx *nginx, const lua_State *L) {
  return fo_index_find(&nginx->threads_by_address, L);
}

static inline fo_request_record *fo_request_find(fo_nginx *nginx, const fo_ngx_request *request) {
  return fo_index_find(&nginx->requests_by_address, request);
}

static inline fo_request_record *fo_request_any(fo_nginx *nginx) {
  return fo_list_empty(&nginx->requests)
             ? NULL
             : FO_CONTAINER(nginx->requests.next, fo_request_record, link);
}

static inline bool fo_nginx_attached(const fo_nginx *nginx) {
  return fo_list_linked(&nginx->link);
}

/* The worker's loop (loop.c). */

/* The engines that are on it. */
extern fo_link fo_nginx_engines;

/* Moves the engine to the worker's loop, making that at first use. Returns a libuv error. */
int fo_nginx_attach(fo_nginx *nginx);
void fo_nginx_detach(fo_nginx *nginx);

/* Makes nginx call us back when the engine next has something to do. */
void fo_nginx_schedule(fo_nginx *nginx);

/* Runs the immediates and the loop if they are due, then schedules. */
void fo_nginx_upkeep(fo_nginx *nginx);

/* Has the executors checked within `period`, and less and less often after that. */
void fo_nginx_check_within(fo_nginx *nginx, fo_time period);

/* Whether tasks have run for so long that nginx must have a turn. */
bool fo_nginx_slice_spent(const fo_engine *engine);

/* A handler is making its first call. */
void fo_nginx_request_came(void);

/* Requests (request.c). */

extern const fo_ngx_hooks fo_request_hooks;

/* Pushes a function of the Lua half. */
void fo_nginx_push(lua_State *L, fo_nginx *nginx, const char *name);

/* For code that nginx has called from C: runs `call` protected, with the engine as its upvalue and
 * `data` as its argument, and returns whether it succeeded. Unless `record` is NULL, it runs in
 * that request, with that context in place. */
bool fo_nginx_call(fo_nginx *nginx, fo_request_record *record, fo_ngx_context *context,
                   lua_CFunction call, void *data);

/* The record of the request that `L` serves, made at first use. */
fo_request_record *fo_request_record_of(lua_State *L, fo_nginx *nginx);

/* If `thread` dies of an engine error, has its message logged. */
void fo_request_watch_raiser(lua_State *L, fo_nginx *nginx, lua_State *thread);

void fo_requests_forget(fo_nginx *nginx);

/* Executors (executor.c). */

/* Gives an open root an executor with no driver yet, or abandons the root and raises. */
fo_executor *fo_executor_new(lua_State *L, fo_nginx *nginx, fo_root *root);
void fo_executor_free(fo_executor *executor);

void fo_executor_set_driver(lua_State *L, fo_executor *executor);

/* Forgets its driver, and makes strays of its task threads. */
void fo_executor_let_threads_go(fo_executor *executor);

/* Lists an executor with no driver among those that a timer must drive. */
void fo_executor_await_timer(fo_executor *executor);

/* Posts whoever is needed next. */
void fo_executor_dispatch(fo_executor *executor);

/* Takes the steps that need no thread, and returns the task then at the front. */
fo_task *fo_executor_serve(lua_State *L, fo_executor *executor);

/* Whether it may go on before nginx takes a turn; if not, it is dispatched after that. */
bool fo_executor_may_go_on(fo_executor *executor);
void fo_executor_went_on(fo_executor *executor);

/* Makes `L` one of the executor's threads. */
fo_thread *fo_thread_new(lua_State *L, fo_executor *executor);
void fo_thread_free(fo_nginx *nginx, fo_thread *thread);
void fo_threads_free_spare(fo_nginx *nginx);

/* The thread that `L` is, or that has resumed `L` as a coroutine of its task; or NULL. */
fo_thread *fo_thread_of(lua_State *L, fo_nginx *nginx);

/* Takes its task away, and returns that. */
fo_task *fo_thread_take_task(fo_thread *thread);

/* Begins to wait on the thread's semaphore, as ASLEEP or STOPPED. The caller's Lua must then yield.
 */
void fo_thread_sleep(lua_State *L, fo_thread *thread, fo_thread_state state);
void fo_thread_post(fo_thread *thread);
void fo_thread_assign(fo_thread *thread, fo_link *duty);

/* Roots whose drivers have died (orphan.c). */

/* Cancels the root, and has a timer run its deferred functions. */
void fo_executor_orphan(fo_executor *executor);

/* Does so for the request's newest executors, for as long as their drivers are known to be gone. */
void fo_executors_check_request(fo_request_record *record);

/* Does so if its driver is gone, and otherwise has its running threads looked at. No Lua may be
 * running. */
void fo_executor_check(fo_executor *executor);

/* Asks for a timer in that request, which need not be running. */
bool fo_executor_start_timer(fo_executor *executor, fo_request_record *record);

/* Asks again, in that request, for the timers that nginx has refused or dropped. */
void fo_executors_retry_timers(fo_request_record *record);

/* The threads' moves (threads.c). */

/* Raises if `L` is a stray, whose cancellation sticks as any does. */
void fo_thread_refuse_stray(lua_State *L, fo_nginx *nginx);

/* Parks the thread's task, and returns an FO_PARK value. */
int fo_thread_suspend(lua_State *L, fo_thread *thread);

void fo_nginx_open_threads(lua_State *L, fo_engine *engine);

#endif

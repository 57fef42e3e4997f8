/* What the files of the nginx host share.
 *
 * A root has a crew. Its driver is the thread that made the call: it alone spawns and kills light
 * threads, because nginx lets only a parent kill. Its workers are those light threads, which run
 * one task after another. All wait on semaphores, and only the one that the front of the root's
 * queue needs is posted, which keeps the order first in, first out. */
#ifndef FO_NGINX_STATE_H
#define FO_NGINX_STATE_H

#include "host/nginx/abi.h"
#include "sched/host.h"
#include "sched/sched.h"

typedef struct fo_crew fo_crew;

/* One engine's part. */
typedef struct fo_nginx {
  fo_ngx ngx;
  fo_engine *engine;
  fo_link link;      /* among the engines on the worker's loop, once it has served a request */
  fo_link requests;  /* that hold something of ours */
  fo_link postponed; /* crews that wait for nginx to take a turn */
  fo_link spare_workers;
  fo_link detached; /* crews that a timer leads, oldest first */
  int detached_count;
  fo_ref index; /* a table from the address of a thread or a request to our record of it */
  fo_ref in_live_request; /* a function of the Lua half */
  lua_State *caller;      /* runs listeners for timers, in no request */
  fo_ref caller_ref;
  fo_ngx_semaphore *probe; /* never posted */
  fo_ngx_request *hidden;  /* from the callback that is running */
  fo_crew *hiring;         /* whose driver is spawning a thread */
  uint64_t horizon;        /* the engine's sequence when a task last went on */
  fo_time next_check, check_period;
} fo_nginx;

typedef enum fo_worker_state { FO_AWAKE, FO_ASLEEP, FO_POSTED } fo_worker_state;

typedef struct fo_worker {
  fo_link member; /* in its crew */
  fo_link duty;   /* among its crew's idle, running or suspect workers */
  fo_crew *crew;
  fo_task *task;
  lua_State *thread;
  fo_ref thread_ref;
  fo_ngx_semaphore *semaphore;
  fo_worker_state state;
} fo_worker;

struct fo_crew {
  fo_nginx *nginx;
  fo_root *root;
  fo_worker *driver;   /* NULL until a detached task's timer starts */
  fo_resource request; /* abandons the root when its request ends */
  fo_link *heir;       /* that request's resources */
  fo_link members, idle;
  fo_link running;  /* in a task's own code, which may be blocked in nginx */
  fo_link suspects; /* running ones for the driver to look at */
  fo_link postponed, detached;
  bool serving;       /* a member is about to look at the queue, so nobody need be posted */
  bool owed_a_step;   /* it was postponed, and no task of its has gone on since */
  fo_worker *leaving; /* told to return; the driver waits for it */
};

/* nginx reports neither a light thread's death nor a killed driver, so crews are checked, this soon
 * after a task goes on. */
#define FO_CHECK_PERIOD (50 * FO_MILLISECOND)

static inline fo_nginx *fo_nginx_of(fo_engine *engine) {
  return engine->host_state;
}

/* The request that `L` serves, even while a callback is kept from it. */
static inline fo_ngx_request *fo_nginx_request(lua_State *L, const fo_nginx *nginx) {
  fo_ngx_request *request = nginx->ngx.request_of(L);
  return request ? request : nginx->hidden;
}

static inline bool fo_nginx_attached(const fo_nginx *nginx) {
  return fo_list_linked(&nginx->link);
}

/* The worker's loop (nginx_loop.c). */

/* Moves the engine to the worker's loop, making that at first use. Returns a libuv error. */
int fo_nginx_attach(fo_nginx *nginx);
void fo_nginx_detach(fo_nginx *nginx);
uv_loop_t *fo_nginx_loop(void);

/* Makes nginx call us back when the engine next has something to do. */
void fo_nginx_schedule(fo_nginx *nginx);

/* Runs the immediates and the loop if they are due, then schedules. */
void fo_nginx_upkeep(fo_nginx *nginx);

/* Has the crews checked within `period`, and less and less often after that. */
void fo_nginx_check_within(fo_nginx *nginx, fo_time period);

/* Whether tasks have run for so long that nginx must have a turn. */
bool fo_nginx_slice_spent(void);

/* Requests (nginx_request.c). */

void *fo_nginx_find(fo_nginx *nginx, void *address);
void fo_nginx_enter(lua_State *L, fo_nginx *nginx, void *address, void *record);

/* Removes the entry, unless it has been replaced. */
void fo_nginx_erase(fo_nginx *nginx, void *address, void *record);

/* What is closed when the request that `L` serves ends. */
fo_link *fo_request_resources(lua_State *L, fo_nginx *nginx);

/* The same, or NULL if the request has never held any. */
fo_link *fo_request_find(lua_State *L, fo_nginx *nginx);

/* If `thread` dies of an engine error, has its message added to nginx's log line. */
void fo_request_explain(lua_State *L, fo_nginx *nginx, lua_State *thread);

void fo_requests_forget(fo_nginx *nginx);

/* Crews (nginx_crew.c). */

/* Opens the root with a crew that has no driver yet, or abandons it and raises. */
fo_crew *fo_crew_open(lua_State *L, fo_nginx *nginx, fo_root *root);

/* Makes `L` the driver. */
void fo_crew_lead(lua_State *L, fo_crew *crew);

/* Makes `L` a member. */
fo_worker *fo_crew_join(lua_State *L, fo_crew *crew);
void fo_crew_dismiss(fo_worker *worker);
void fo_crew_free(fo_crew *crew);

/* Posts whoever is needed next. */
void fo_crew_dispatch(fo_crew *crew);

/* Takes the steps that need no thread, and returns the task then at the front. */
fo_task *fo_crew_serve(lua_State *L, fo_crew *crew);

/* Whether the crew may go on before nginx takes a turn; if not, it is dispatched after that. */
bool fo_crew_may_go_on(fo_crew *crew);

/* Abandons a crew whose driver is gone, and has the others' running workers looked at. */
void fo_crew_check(fo_crew *crew);

/* Abandons the newest crews among a request's resources, for as long as their drivers are gone. */
void fo_crews_bury(fo_link *resources);

/* Begins to wait on the worker's semaphore. The caller's Lua must then yield. */
void fo_worker_sleep(lua_State *L, fo_worker *worker);
void fo_workers_free(fo_nginx *nginx);
void fo_worker_post(fo_worker *worker);
void fo_worker_assign(fo_worker *worker, fo_link *duty);

/* Threads (nginx_thread.c). */

/* Parks the worker's task, and returns an FO_PARK value. */
int fo_worker_suspend(lua_State *L, fo_worker *worker);

void fo_nginx_open_threads(lua_State *L, fo_engine *engine);

#endif

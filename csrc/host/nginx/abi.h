/* All that fanout uses of nginx's insides, declared here so that no nginx header is needed. Only
 * abi.c knows a struct's layout. Only nginx's own thread may come here. */
#ifndef FO_NGINX_ABI_H
#define FO_NGINX_ABI_H

#include "sched/host.h"

enum { FO_NGX_OK = 0, FO_NGX_ERROR = -1 };

typedef struct fo_ngx_request fo_ngx_request;
typedef struct fo_ngx_semaphore fo_ngx_semaphore;
typedef struct fo_ngx_context fo_ngx_context;     /* ngx_lua's state for a request */
typedef struct fo_ngx_coroutine fo_ngx_coroutine; /* and for one of its coroutines */

typedef struct fo_ngx_cleanup {
  void (*handler)(void *data);
  void *data;
} fo_ngx_cleanup;

/* The functions of one subsystem, http or stream. */
typedef struct fo_ngx {
  bool stream;
  const struct fo_ngx_module *module;
  fo_ngx_cleanup *(*cleanup_add)(fo_ngx_request *request, size_t size);
  fo_ngx_request *(*request_of)(lua_State *L);
  void (*set_request)(lua_State *L, fo_ngx_request *request);
  int (*semaphore_new)(fo_ngx_semaphore **made, int count, char **error);
  void (*semaphore_free)(fo_ngx_semaphore *semaphore);
  int (*semaphore_post)(fo_ngx_semaphore *semaphore, int count);
  int (*semaphore_count)(fo_ngx_semaphore *semaphore); /* posts, less waiters */
  int (*semaphore_wait)(fo_ngx_request *request, fo_ngx_semaphore *semaphore, int milliseconds,
                        char *error, size_t *error_size);
} fo_ngx;

/* What ngx_lua is about to do, and would tell nobody. */
typedef struct fo_ngx_hooks {
  /* Act on a disconnect from a request that fo_ngx_watch_client was given. */
  void (*client_left)(fo_ngx_request *request);
  /* Erase the stack of a handler that has ended. Not called for every handler. */
  void (*thread_reset)(lua_State *thread);
} fo_ngx_hooks;

/* Raises, naming what is wrong, unless this nginx is one that fanout can run in. */
void fo_ngx_load(lua_State *L, fo_ngx *ngx, const fo_ngx_hooks *hooks);

/* Raises unless the request is laid out as abi.c expects, which only a live one can show. */
void fo_ngx_check_request(lua_State *L, const fo_ngx *ngx, fo_ngx_request *request);

/* Whether this process has an event loop, as a worker has and the master has not. */
bool fo_ngx_has_loop(void);

/* Calls `handler` from that loop while `fd` is readable, without holding up the worker's exit. */
bool fo_ngx_watch(int fd, void (*handler)(void *event));

/* Has the `client_left` hook called, if lua_check_client_abort is on. ngx_lua undoes this when it
 * reads the request's body or starts another handler. */
void fo_ngx_watch_client(const fo_ngx *ngx, fo_ngx_request *request);

/* Whether a closure keeps a handler's locals after nginx has cut that handler short. */
bool fo_ngx_closures_survive(const fo_ngx *ngx, fo_ngx_request *request);

/* Equal for requests that have the same directives. */
void *fo_ngx_configuration(const fo_ngx *ngx, fo_ngx_request *request);

/* The request's context, which an internal redirect replaces, or clears if no Lua follows. The old
 * one lasts as long as the request, and may be put back for the length of a call. */
fo_ngx_context **fo_ngx_context_of(const fo_ngx *ngx, fo_ngx_request *request);

/* The coroutine that ngx_lua has resumed, or NULL. Its address is its own while the request lasts.
 */
fo_ngx_coroutine *fo_ngx_running(const fo_ngx *ngx, fo_ngx_request *request);

/* The one that spawned or last resumed it, or NULL for the handler's own. */
fo_ngx_coroutine *fo_ngx_parent(const fo_ngx_coroutine *coroutine);
void fo_ngx_set_parent(fo_ngx_coroutine *coroutine, fo_ngx_coroutine *parent);

/* Freed, if the coroutine has ended. */
lua_State *fo_ngx_thread(const fo_ngx_coroutine *coroutine);

/* When ngx_lua ends a light thread it withdraws that thread's pending operation, but not that of a
 * coroutine which the thread has resumed. That one would later be woken in a dead request. These
 * have it withdrawn too, from when `nested` has begun to wait until it wakes. */
void fo_ngx_tie_wait(fo_ngx_coroutine *thread, fo_ngx_coroutine *nested);
void fo_ngx_untie_wait(fo_ngx_coroutine *thread);

/* A zombie is a light thread that has ended and has not been waited for. ngx_lua frees those of a
 * thread that returns, but those of one that is killed keep the request from ever ending. `to` must
 * have none, and spawn none. */
bool fo_ngx_has_zombies(const fo_ngx_coroutine *coroutine);
void fo_ngx_move_zombies(fo_ngx_coroutine *to, fo_ngx_coroutine *from);

#endif

/* All that fanout uses of nginx's insides, declared here so that no nginx header is needed. */
#ifndef FO_NGINX_SYMBOLS_H
#define FO_NGINX_SYMBOLS_H

#include <sys/types.h>

#include "sched/engine.h"

enum { FO_NGX_OK = 0, FO_NGX_ERROR = -1 };

typedef struct fo_ngx_request fo_ngx_request;
typedef struct fo_ngx_semaphore fo_ngx_semaphore;

typedef struct fo_ngx_cleanup {
  void (*handler)(void *data);
  void *data;
} fo_ngx_cleanup;

/* The start of ngx_log_t. */
typedef struct fo_ngx_log fo_ngx_log;
typedef unsigned char *fo_ngx_log_handler(fo_ngx_log *log, unsigned char *text, size_t room);
struct fo_ngx_log {
  uintptr_t level;
  void *file;
  uintptr_t connection;
  time_t disk_full_time;
  fo_ngx_log_handler *handler;
};

typedef struct fo_ngx {
  bool stream; /* or http */
  void *volatile *cycle;
  intptr_t (*add_channel_event)(void *cycle, int fd, intptr_t event, void (*handler)(void *event));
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

/* Raises, naming the symbol, if one is missing. */
void fo_ngx_load(lua_State *L, fo_ngx *ngx);

/* Calls `handler` from nginx's loop while `fd` is readable, without holding up the worker's exit.
 */
bool fo_ngx_watch(const fo_ngx *ngx, int fd, void (*handler)(void *event));

fo_ngx_log *fo_ngx_log_of(const fo_ngx *ngx, fo_ngx_request *request);

#endif

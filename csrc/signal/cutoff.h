/* A cutoff: the `timeout` and the `signal` that may end a call early. A wait uses one like this:
 *
 *   before fo_wait_prepare:  options = fo_check_cutoff_table(L, 2, name);
 *   after it:                if (fo_cutoff_passed(L, options)) return fo_return_failure(L);
 *   before fo_wait_park:     fo_cutoff_start(L, engine, &self->cutoff, options, fire);
 *   in `fire`:               fo_wait_complete
 *   when the work is done:   fo_cutoff_disarm, fo_wait_complete
 *   in `collect`:            unless its state is FO_CUTOFF_PENDING, fo_cutoff_push_error
 *   in `release`:            fo_cutoff_stop */
#ifndef FO_CUTOFF_H
#define FO_CUTOFF_H

#include "signal/signal.h"

typedef struct fo_cutoff_options {
  fo_time timeout; /* FO_NEVER for none */
  int signal;      /* its stack index, or 0 */
} fo_cutoff_options;

#define FO_NO_CUTOFF ((fo_cutoff_options){.timeout = FO_NEVER})

/* Checks the two values from `first` on, either of which may be nil. Like fo_check_signal, it must
 * come before fo_wait_prepare. */
fo_cutoff_options fo_check_cutoff(lua_State *L, int first, const char *call);

/* The same, from the options table at `index`, which may be absent and has no other names. */
fo_cutoff_options fo_check_cutoff_table(lua_State *L, int index, const char *call);

/* Whether the signal has aborted already. If so, pushes its error. */
bool fo_cutoff_passed(lua_State *L, fo_cutoff_options options);

typedef enum fo_cutoff_state {
  FO_CUTOFF_PENDING,
  FO_CUTOFF_TIMED_OUT,
  FO_CUTOFF_SIGNALLED
} fo_cutoff_state;

/* Zeroed memory is a cutoff that never comes. */
typedef struct fo_cutoff {
  fo_timer timer;
  fo_watch watch;
  fo_time timeout;
  void (*fire)(struct fo_cutoff *cutoff);
  fo_cutoff_state state;
} fo_cutoff;

/* Starts a zeroed cutoff, and takes one ref. `fire` is called at most once, outside libuv
 * callbacks. Returns false, and never calls it, if the signal has aborted already. */
bool fo_cutoff_start(lua_State *L, fo_engine *engine, fo_cutoff *cutoff, fo_cutoff_options options,
                     void (*fire)(fo_cutoff *cutoff));

/* From now on it does not fire. Its error can still be pushed. */
void fo_cutoff_disarm(fo_engine *engine, fo_cutoff *cutoff);

/* Disarms it, and lets go of its signal. Harmless when repeated. */
void fo_cutoff_stop(fo_engine *engine, fo_cutoff *cutoff);

/* When its timeout or a timeout signal will end the call, or FO_NEVER. */
fo_time fo_cutoff_deadline(const fo_cutoff *cutoff);

/* Pushes the error of a cutoff that has come. `what` is the thing that timed out. */
void fo_cutoff_push_error(lua_State *L, fo_engine *engine, const fo_cutoff *cutoff,
                          const char *what);

/* The subject of a wait in the queue of a userdata, until a cutoff. */
typedef struct fo_queue_wait {
  fo_waiter waiter;
  fo_cutoff cutoff;
  const char *call;
  void *object;
  fo_ref object_ref;
} fo_queue_wait;

/* Starts one at the head of `size` zeroed bytes, for the userdata at `index`, and puts it at the
 * end of `queue`. A NULL queue, or a signal that has aborted, completes the wait instead. Takes two
 * refs. Returns NULL when out of memory. */
void *fo_queue_wait_new(lua_State *L, fo_task *task, size_t size, int index, fo_link *queue,
                        fo_cutoff_options options, const char *call);
void fo_queue_wait_free(fo_queue_wait *wait, size_t size);

/* Whether its turn came, rather than its cutoff or nothing yet. */
static inline bool fo_queue_wait_served(const fo_queue_wait *wait) {
  return !fo_list_linked(&wait->waiter.link) && wait->cutoff.state == FO_CUTOFF_PENDING;
}

/* For a wait kind: the `collect` of one that was not served, and its `describe`. */
int fo_queue_wait_fail(lua_State *L, void *subject);
void fo_queue_wait_describe(void *subject, char *text, size_t size);

#endif

/* Our libuv loop as a guest of another event loop, which watches one descriptor for us. A timer
 * descriptor inside the guest makes that one readable at the engine's next deadline, so the other
 * loop needs neither a timer of its own nor polling. */
#ifndef FO_GUEST_H
#define FO_GUEST_H

#include "sched/host.h"

typedef struct fo_guest {
  uv_loop_t *loop; /* NULL until it is open */
  uv_async_t wake_now;
  uv_poll_t wake_later;
  int timer_fd;
  fo_time armed_for;
} fo_guest;

/* What a host's tasks are doing, which decides whether a virtual clock may jump. */
typedef enum fo_activity {
  FO_ACTIVITY_UNKNOWN, /* Lua is running, and may yet make a task ready */
  FO_ACTIVITY_READY,   /* a task is about to go on */
  FO_ACTIVITY_BLOCKED, /* a task waits in the other loop's own API */
  FO_ACTIVITY_IDLE
} fo_activity;

/* Makes a guest of a loop from fo_loop_new, or returns a libuv error. It must not move after that.
 */
int fo_guest_open(fo_guest *guest, uv_loop_t *loop);

/* Frees the loop too. */
void fo_guest_close(fo_guest *guest);

/* When this is readable, the host must run the guest's loop. */
static inline int fo_guest_fd(const fo_guest *guest) {
  return uv_backend_fd(guest->loop);
}

/* Makes the descriptor readable by that system time; at once, for 0. */
void fo_guest_wake_by(fo_guest *guest, fo_time deadline);

/* The same, for when the engine next has something to do other than run a ready task. */
void fo_guest_schedule(fo_guest *guest, fo_engine *engine, fo_activity activity);

/* The same, for a caller that knows that the loop is not due. */
void fo_guest_schedule_quiet(fo_guest *guest, fo_engine *engine, fo_activity activity);

#endif

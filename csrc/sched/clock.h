/* One clock and one deadline heap. Timers fire between tasks and outside libuv callbacks, never
 * early, and in the order set when their deadlines are equal. */
#ifndef FO_CLOCK_H
#define FO_CLOCK_H

#include "sched/engine.h"

#define FO_NEVER INT64_MAX
#define FO_SECOND ((fo_time)1000000000)
#define FO_MILLISECOND ((fo_time)1000000)

typedef struct fo_timer fo_timer;
typedef void fo_timer_callback(fo_engine *engine, fo_timer *timer);

typedef enum fo_timer_state {
  FO_TIMER_IDLE, /* zeroed memory is an idle timer */
  FO_TIMER_FOREGROUND,
  FO_TIMER_BACKGROUND
} fo_timer_state;

struct fo_timer {
  fo_heap_node node;
  fo_timer_callback *fire;
  fo_timer_state state;
};

fo_time fo_now(const fo_engine *engine);

/* Cheaper, and a few milliseconds behind at most: not for deadlines. */
fo_time fo_roughly_now(const fo_engine *engine);

/* The real monotonic time, whatever the engine's clock is doing. */
fo_time fo_system_time(void);

/* Negative is 0; too long to represent is FO_NEVER. */
fo_time fo_duration(double seconds);

static inline double fo_seconds(fo_time time) {
  fo_time whole = time / FO_SECOND;
  return (double)whole + (double)(time % FO_SECOND) / (double)FO_SECOND;
}

static inline fo_time fo_after(fo_time time, fo_time duration) {
  return duration >= FO_NEVER - time ? FO_NEVER : time + duration;
}

/* Arms or moves a timer. A deadline of FO_NEVER stops it. */
void fo_timer_start(fo_engine *engine, fo_timer *timer, fo_time deadline, fo_timer_callback *fire);

/* The same for housekeeping: it is not in fanout.stats, and does not rule out a deadlock. */
void fo_timer_start_background(fo_engine *engine, fo_timer *timer, fo_time deadline,
                               fo_timer_callback *fire);

void fo_timer_stop(fo_engine *engine, fo_timer *timer);

static inline bool fo_timer_armed(const fo_timer *timer) {
  return timer->state != FO_TIMER_IDLE;
}

/* The rest is for hosts. */

static inline fo_time fo_clock_next(const fo_engine *engine) {
  return engine->clock.timers.least ? engine->clock.timers.least->key : FO_NEVER;
}

static inline bool fo_clock_virtual(const fo_engine *engine) {
  return engine->clock.virtual_runs > 0;
}

bool fo_clock_due(const fo_engine *engine);

/* Fires the due timers that were set by the time `engine->sequence` was `horizon`. Sparing newer
 * ones lets a task start before a zero timeout cancels it. */
void fo_clock_fire(fo_engine *engine, uint64_t horizon);

/* Call when no task can run. Returns the real time until the next deadline. A virtual clock jumps
 * to that deadline, unless `busy` says that real work is in flight: then it follows real time
 * until fo_clock_wake. */
fo_time fo_clock_idle(fo_engine *engine, bool busy);
void fo_clock_wake(fo_engine *engine);

void fo_clock_enter_virtual(fo_engine *engine);
void fo_clock_leave_virtual(fo_engine *engine);

/* In [0, 1): from the system, or from a fixed sequence while time is virtual. */
double fo_clock_random(fo_engine *engine);

#endif

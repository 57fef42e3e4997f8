/* A pool's rate: when the next start is allowed.
 *
 * Starts follow a schedule, so that the lateness of timers does not add up. A start that was late
 * would then be less than a second before the one `rate` starts later, so once in every `rate`
 * starts the schedule moves on by the most that any of them was late. */
#ifndef FO_RATE_H
#define FO_RATE_H

#include "base/time.h"

typedef struct fo_schedule {
  fo_time next;
  fo_time behind;    /* how much of a timer's lateness may still be made up for */
  fo_time most_late; /* of the starts in this period */
  int64_t starts;    /* in this period */
  fo_time boundary;  /* when the last start of the period before was due */
  fo_time moved;     /* how far the schedule moved on then */
} fo_schedule;

/* Zeroed memory is no rate. */
typedef struct fo_rate {
  fo_time interval, paused_until;
  int64_t period; /* starts */
  fo_schedule schedule, previous;
} fo_rate;

static inline fo_time fo_rate_next(const fo_rate *rate) {
  return fo_later(rate->schedule.next, rate->paused_until);
}

void fo_rate_set(fo_rate *rate, double starts_a_second);

/* The timer that was set for the next start has fired. */
void fo_rate_woke(fo_rate *rate, fo_time now);

/* Allows a start, and returns when it was due. */
fo_time fo_rate_start(fo_rate *rate, fo_time now);

/* The task of the start that was `due` runs now. */
void fo_rate_ran(fo_rate *rate, fo_time due, fo_time now);

/* Takes the latest start back. */
static inline void fo_rate_undo(fo_rate *rate) {
  rate->schedule = rate->previous;
}

#endif

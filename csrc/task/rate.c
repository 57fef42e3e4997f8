#include "task/rate.h"

/* A longer stall is not made up for, since that would be a burst. */
#define MOST_BEHIND (10 * FO_MILLISECOND)

/* Covers the way from a task's launch to its first line. */
#define MARGIN FO_MILLISECOND

void fo_rate_set(fo_rate *rate, double starts_a_second) {
  fo_time interval = fo_duration(1 / starts_a_second);
  fo_schedule *schedule = &rate->schedule;
  if (rate->interval && schedule->next != FO_NEVER)
    schedule->next = fo_after(fo_later(schedule->next - rate->interval, 0), interval);
  rate->interval = interval;
  rate->period = interval ? fo_later((FO_SECOND + FO_SECOND / 1000000) / interval, 1) : 0;
  rate->previous = *schedule;
}

void fo_rate_woke(fo_rate *rate, fo_time now) {
  rate->schedule.behind = fo_earlier(now - fo_rate_next(rate), MOST_BEHIND);
}

static void move_on(fo_schedule *schedule, fo_time late) {
  if (late && late + MARGIN > schedule->moved) {
    schedule->next = fo_after(schedule->next, late + MARGIN - schedule->moved);
    schedule->moved = late + MARGIN;
  }
}

fo_time fo_rate_start(fo_rate *rate, fo_time now) {
  fo_schedule *schedule = &rate->schedule;
  rate->previous = *schedule;
  fo_time due = now - fo_earlier(now - fo_rate_next(rate), schedule->behind);
  schedule->next = fo_after(due, rate->interval);
  if (++schedule->starts >= rate->period) {
    schedule->boundary = due;
    schedule->moved = 0;
    move_on(schedule, schedule->most_late);
    schedule->starts = schedule->most_late = 0;
  }
  if (schedule->next > now)
    schedule->behind = 0;
  return due;
}

void fo_rate_ran(fo_rate *rate, fo_time due, fo_time now) {
  fo_schedule *schedule = &rate->schedule;
  if (due > schedule->boundary)
    schedule->most_late = fo_later(schedule->most_late, now - due);
  else
    move_on(schedule, now - due);
}

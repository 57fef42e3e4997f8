/* Times and durations, which saturate at FO_NEVER instead of overflowing. */
#ifndef FO_TIME_H
#define FO_TIME_H

#include <stdint.h>

typedef int64_t fo_time; /* nanoseconds */

#define FO_NEVER INT64_MAX
#define FO_SECOND ((fo_time)1000000000)
#define FO_MILLISECOND ((fo_time)1000000)

static inline double fo_seconds(fo_time time) {
  fo_time whole = time / FO_SECOND;
  return (double)whole + (double)(time % FO_SECOND) / (double)FO_SECOND;
}

/* Negative is 0. Half the range, about 146 years, is FO_NEVER, which leaves the clock room to run
 * after the longest wait. */
static inline fo_time fo_duration(double seconds) {
  if (seconds >= fo_seconds(FO_NEVER / 2))
    return FO_NEVER;
  return seconds > 0 ? (fo_time)(seconds * (double)FO_SECOND + 0.5) : 0;
}

static inline fo_time fo_after(fo_time time, fo_time duration) {
  return duration >= FO_NEVER - time ? FO_NEVER : time + duration;
}

static inline fo_time fo_earlier(fo_time a, fo_time b) {
  return a < b ? a : b;
}

static inline fo_time fo_later(fo_time a, fo_time b) {
  return a > b ? a : b;
}

#endif

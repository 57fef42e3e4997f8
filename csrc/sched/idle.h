/* Tells a cache when to give its memory back: two to four seconds after its last use. */
#ifndef FO_IDLE_H
#define FO_IDLE_H

#include "sched/sched.h"

/* Zero it and set `release`. Its owner stops the timer before going away. */
typedef struct fo_idle {
  void (*release)(struct fo_idle *idle);
  fo_timer timer;
  bool used; /* since the timer was last started */
} fo_idle;

/* Returns whether that started the timer, which a host may have to be nudged about. */
bool fo_idle_note_use(fo_engine *engine, fo_idle *idle);

#endif

/* Work for the CPU that can come in bursts, such as the steps of a thousand TLS handshakes. It runs
 * in order, a little at a time, so that the host and the tasks get their turns in between. */
#ifndef FO_PACED_H
#define FO_PACED_H

#include "sched/sched.h"

/* Initialise `link` with fo_list_init, and withdraw the work with fo_list_remove. */
typedef struct fo_paced {
  fo_link link;
  void (*run)(struct fo_paced *work);
} fo_paced;

/* Returns 0 or UV_ENOMEM. */
int fo_paced_queue(fo_engine *engine, fo_paced *work);

#endif

/* The one way onto libuv's thread pool, made safe for programs that handle signals or fork. */
#ifndef FO_OFFLOAD_H
#define FO_OFFLOAD_H

#include <signal.h>
#include <uv.h>

void fo_offload(uv_loop_t *loop, uv_work_t *work, uv_work_cb run, uv_after_work_cb done);

/* A thread started between these two takes no signals, which are meant to interrupt the program's
 * own: nginx's master misses one that lands elsewhere. */
sigset_t fo_signals_block(void);
void fo_signals_restore(const sigset_t *before);

#endif

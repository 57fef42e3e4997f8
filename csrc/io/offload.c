#include "io/offload.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "sched/loop.h"

/* The process in which the pool was last used. Like the pool, it belongs to no Lua state. */
static _Atomic pid_t pool_process;

sigset_t fo_signals_block(void) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  return before;
}

void fo_signals_restore(const sigset_t *before) {
  pthread_sigmask(SIG_SETMASK, before, NULL);
}

/* The first request in each process starts the pool's threads. */
void fo_offload(uv_loop_t *loop, uv_work_t *work, uv_work_cb run, uv_after_work_cb done) {
  sigset_t before = fo_signals_block();
  uv_queue_work(loop, work, run, done);
  fo_signals_restore(&before);
  pool_process = getpid();
}

static void do_nothing(uv_work_t *work) {
  (void)work;
}

/* At exit libuv joins the pool's threads, and in a forked child that has not used the pool it
 * crashes on those of the parent. This runs just before, and gives the child threads of its own. */
__attribute__((destructor)) static void replace_inherited_pool(void) {
  uv_loop_t *loop = NULL;
  uv_work_t work;
  if (pool_process == 0 || pool_process == getpid() || fo_loop_new(&loop) != 0)
    return;
  fo_offload(loop, &work, do_nothing, NULL);
  fo_loop_free(loop);
}

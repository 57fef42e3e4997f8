/* The guest loop. Its host owns it, and decides when it runs. */
#include "host/guest.h"

#include <unistd.h>

#include "base/sys.h"

static void timer_expired(uv_poll_t *handle, int status, int events) {
  (void)status;
  (void)events;
  fo_guest *guest = FO_CONTAINER(handle, fo_guest, wake_later);
  uint64_t expirations = 0;
  if (read(guest->timer_fd, &expirations, sizeof expirations) > 0)
    guest->armed_for = FO_NEVER;
}

int fo_guest_open(fo_guest *guest, uv_loop_t *loop) {
  guest->timer_fd = fo_sys_timer_open();
  if (guest->timer_fd < 0)
    return guest->timer_fd;
  guest->loop = loop;
  guest->armed_for = FO_NEVER;
  uv_async_init(guest->loop, &guest->wake_now, NULL);
  uv_poll_init(guest->loop, &guest->wake_later, guest->timer_fd);
  uv_poll_start(&guest->wake_later, UV_READABLE, timer_expired);
  /* libuv hands new watchers to the kernel only as it runs. */
  uv_run(guest->loop, UV_RUN_NOWAIT);
  return 0;
}

void fo_guest_close(fo_guest *guest) {
  uv_close((uv_handle_t *)&guest->wake_now, NULL);
  uv_close((uv_handle_t *)&guest->wake_later, NULL);
  fo_loop_free(guest->loop);
  close(guest->timer_fd);
  guest->loop = NULL;
}

inline void fo_guest_wake_by(fo_guest *guest, fo_time deadline) {
  if (deadline <= 0) {
    /* This costs less than a timer that is due, and nothing while the last one is pending. */
    uv_async_send(&guest->wake_now);
  } else if (deadline < guest->armed_for) {
    guest->armed_for = deadline;
    fo_sys_timer_set(guest->timer_fd, deadline);
  }
}

static inline fo_time next_deadline(fo_engine *engine, fo_activity activity) {
  if (!fo_clock_virtual(engine)) {
    fo_time next = fo_clock_next(engine);
    return next == FO_NEVER ? FO_NEVER : next - engine->clock.offset;
  }
  if (activity == FO_ACTIVITY_UNKNOWN)
    return 0;
  if (activity == FO_ACTIVITY_READY)
    return fo_system_time() + FO_MILLISECOND;
  bool busy = activity == FO_ACTIVITY_BLOCKED || engine->io_waits > 0;
  return fo_after(fo_system_time(), fo_clock_idle(engine, busy));
}

inline void fo_guest_schedule_quiet(fo_guest *guest, fo_engine *engine, fo_activity activity) {
  fo_guest_wake_by(guest, fo_callbacks_due(engine) ? 0 : next_deadline(engine, activity));
}

void fo_guest_schedule(fo_guest *guest, fo_engine *engine, fo_activity activity) {
  if (fo_loop_due(engine))
    fo_guest_wake_by(guest, 0);
  else
    fo_guest_schedule_quiet(guest, engine, activity);
}

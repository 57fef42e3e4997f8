/* The transport of fanout.testing, for one call. It reads the request's body, yields until it is
 * given a reply, and plays that on the engine's clock. It holds memory only while a transfer runs.
 */
#ifndef FO_HTTP_MOCK_H
#define FO_HTTP_MOCK_H

#include "http/transport.h"
#include "sched/sched.h"

typedef enum fo_mock_outcome {
  FO_MOCK_PENDING,
  FO_MOCK_ANSWERED,
  FO_MOCK_FAILED,
  FO_MOCK_CANCELLED
} fo_mock_outcome;

/* One step of a reply, followed by its bytes: the head's LF-ended lines in the first, and pieces of
 * the body in the others. The reply ends at a failure, or after its last step. */
typedef struct fo_mock_step {
  fo_time delay; /* after the step before it; or -1 to come together with that */
  fo_http_failure failure;
  size_t size;
} fo_mock_step;

typedef struct fo_mock {
  fo_transport transport;
  fo_engine *engine;
  fo_transfer *transfer;
  fo_mock_outcome outcome; /* of the latest transfer */
  size_t sources_read;
  fo_bytes upload; /* the contents of the request's sources, end to end */
  fo_bytes steps;
  bool head_played;
  fo_timer timer;
} fo_mock;

void fo_mock_init(fo_mock *mock, fo_engine *engine);

/* These two are for a transfer that yields. The first returns false when out of memory. */
bool fo_mock_add_step(fo_mock *mock, fo_mock_step step, const char *bytes);
void fo_mock_play(fo_mock *mock);

#endif

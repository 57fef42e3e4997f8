/* An exchange: everything between a checked request and its response. It follows redirects, judges
 * the status, and keeps the deadlines and limits. It knows no Lua: its owner fills in the request
 * and the rules, starts it, and is told of each change. */
#ifndef FO_HTTP_EXCHANGE_H
#define FO_HTTP_EXCHANGE_H

#include "http/body.h"
#include "http/transport.h"
#include "sched/sched.h"

enum {
  FO_STATUS_LIMIT = 1000,
  FO_STREAM_WINDOW = 256 << 10 /* how much of a stream may be unread before it pauses */
};

/* Zeroes a member and all after it. Assigning a literal would copy those before it twice. */
#define FO_ZERO_FROM(pointer, type, member)                                                        \
  memset((char *)(pointer) + offsetof(type, member), 0, sizeof(type) - offsetof(type, member))

typedef enum fo_accept { FO_ACCEPT_BELOW_400, FO_ACCEPT_ALL, FO_ACCEPT_LISTED } fo_accept;

typedef struct fo_rules {
  fo_time timeout, connect_timeout, idle_timeout;
  int64_t max_body, redirects;
  fo_accept accept;
  uint8_t listed[FO_STATUS_LIMIT / 8];
  bool decode;
  fo_sha256_text digest; /* or empty */
} fo_rules;

typedef enum fo_exchange_state {
  FO_EXCHANGE_NEW,
  FO_EXCHANGE_CONNECTING,
  FO_EXCHANGE_TRANSFERRING,
  FO_EXCHANGE_DECODING, /* the body has arrived, and waits for room */
  FO_EXCHANGE_DONE,
  FO_EXCHANGE_FAILED
} fo_exchange_state;

/* What the latest head means for its body. A timeout or an abort takes the verdict back. */
typedef enum fo_verdict {
  FO_VERDICT_NONE,
  FO_VERDICT_FOLLOW,
  FO_VERDICT_REJECT,
  FO_VERDICT_ACCEPT
} fo_verdict;

/* A redirect that was followed. */
typedef struct fo_hop {
  struct fo_hop *previous;
  fo_head head;
  char url[];
} fo_hop;

typedef struct fo_exchange_error {
  fo_http_failure failure;
  int code;        /* a libuv error, for FO_HTTP_FAILURE_IO */
  fo_time timeout; /* the one that passed, for FO_HTTP_FAILURE_EXPIRED */
  bool transient;
  char reason[320];
} fo_exchange_error;

typedef struct fo_exchange fo_exchange;
struct fo_exchange {
  /* These have buffers, which outlast a reset. */
  fo_request request;
  fo_head head;
  fo_body body;

  /* The owner sets these, and `request`, `body.cache` and `transfer.transport`. */
  fo_engine *engine;
  void (*changed)(fo_exchange *exchange); /* may be called from inside libcurl */
  fo_rules rules;
  size_t window; /* see fo_body; not 0 for a stream */

  fo_exchange_state state;
  fo_verdict verdict;
  fo_transfer transfer;
  fo_head trailers;
  struct sha256_ctx digest;
  fo_connection_info connection; /* its times count from the first hop's start, like these two */
  fo_time first_byte, elapsed;
  fo_exchange_error error;

  fo_hop *hops; /* the latest first */
  int64_t hop_count;
  fo_timer deadline;
  fo_timer catch_up; /* for a body that lags */
  fo_timer stall;    /* guards the connect, then the gaps between bytes, or an unwanted body */
  fo_time started_at, sent_at, active_at;
  int64_t uploaded;
  bool decoded;    /* so that some of the head describes another body */
  bool timed_out;  /* a deadline is what stops it; the owner sets this for one of its own */
  bool had_effect; /* an earlier hop sent a request that is not idempotent */
};

void fo_exchange_start(fo_exchange *exchange);

/* Releases the transfer and the timers. Harmless when repeated. */
void fo_exchange_stop(fo_exchange *exchange);

/* Readies a stopped exchange for another request. Small buffers are kept. */
void fo_exchange_reset(fo_exchange *exchange);
void fo_exchange_free(fo_exchange *exchange);

/* Fails it as aborted, unless it has failed already. */
void fo_exchange_abort(fo_exchange *exchange);

/* The timeout ends with the response, so that an answer that has come stays one. This starts it
 * again, or stops it, around work on the response that it is to cover. */
void fo_exchange_keep_deadline(fo_exchange *exchange, bool kept);

/* A stream's idle timeout runs only while it has a reader. */
void fo_exchange_attend(fo_exchange *exchange, bool attended);

/* Call when the body has room again, or a source has more. */
void fo_exchange_resume(fo_exchange *exchange);

/* Turns down a status that the rules accepted. That outranks any fault of the body. */
void fo_exchange_reject(fo_exchange *exchange);

/* Whether sending the request again could not make the server act twice. */
bool fo_exchange_repeatable(const fo_exchange *exchange);

static inline bool fo_exchange_over(const fo_exchange *exchange) {
  return exchange->state == FO_EXCHANGE_DONE || exchange->state == FO_EXCHANGE_FAILED;
}

static inline bool fo_exchange_interrupted(const fo_exchange *exchange) {
  return exchange->error.failure == FO_HTTP_FAILURE_EXPIRED ||
         exchange->error.failure == FO_HTTP_FAILURE_ABORTED;
}

#endif

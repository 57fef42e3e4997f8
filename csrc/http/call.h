/* A call: everything between a checked request and its result. It follows redirects, judges the
 * status, keeps the deadlines and limits, and puts the body in memory or in a file. It knows no
 * Lua: its owner fills in the request and the rules, starts it, and is told of each change. */
#ifndef FO_HTTP_CALL_H
#define FO_HTTP_CALL_H

#include <nettle/sha2.h>

#include "http/decoder.h"
#include "http/transport.h"
#include "io/fs/atomic_file.h"
#include "sched/sched.h"

typedef enum fo_call_mode { FO_CALL_BUFFER, FO_CALL_STREAM, FO_CALL_DOWNLOAD } fo_call_mode;
typedef enum fo_accept { FO_ACCEPT_BELOW_400, FO_ACCEPT_ALL, FO_ACCEPT_LISTED } fo_accept;

enum { FO_STATUS_LIMIT = 1000 };

typedef struct fo_rules {
  fo_call_mode mode;
  fo_time timeout, connect_timeout, idle_timeout;
  int64_t max_body, redirects;
  fo_accept accept;
  uint8_t listed[FO_STATUS_LIMIT / 8];
  bool check_digest;
  uint8_t digest[SHA256_DIGEST_SIZE];
  bool scripted; /* replies come from fo_call_script instead of the network */
} fo_rules;

typedef enum fo_call_state {
  FO_CALL_NEW,
  FO_CALL_CREATING, /* a download's file */
  FO_CALL_ASKING,   /* for a scripted reply */
  FO_CALL_EXCHANGING,
  FO_CALL_FLUSHING, /* the body has arrived, but is not all decoded or written */
  FO_CALL_COMPLETE,
  FO_CALL_COMMITTING,
  FO_CALL_COMMITTED,
  FO_CALL_FAILED
} fo_call_state;

/* What the head of the latest response means for its body. */
typedef enum fo_fate { FO_FATE_UNKNOWN, FO_FATE_FOLLOW, FO_FATE_REJECT, FO_FATE_KEEP } fo_fate;

typedef struct fo_script {
  fo_timer timer;
  fo_http_failure failure;
  fo_bytes head, body;
  bool played;
} fo_script;

typedef struct fo_call fo_call;
struct fo_call {
  fo_request request;
  fo_head head;
  fo_bytes body;
  fo_bytes path; /* a download's, NUL-terminated */

  /* fo_call_reset zeroes from here to `digest`. */
  fo_rules rules;
  fo_engine *engine;
  fo_transport *transport;
  void (*changed)(fo_call *call); /* may be called from inside libcurl */

  fo_call_state state;
  fo_fate fate;
  fo_transfer transfer;
  fo_script script;
  fo_decoder *decoder;
  fo_draft *draft;
  fo_timer deadline;
  fo_timer stall; /* guards the connect, and after that the gaps between bytes */
  fo_time started_at, active_at, elapsed;
  int64_t received, expected; /* decoded bytes; `expected` is -1 if unknown */
  int64_t uploaded, hops;
  bool counted;   /* in fanout.stats */
  bool connected; /* in this hop */
  bool packed;    /* the decoder may hold more output */
  bool cut;       /* the rest of an unwanted body was not read */
  bool spent;     /* an earlier hop sent a request that is not idempotent */

  fo_http_failure failure;
  int code;        /* a libuv error, for FO_HTTP_FAILURE_IO */
  bool expired;    /* the timeout is one of the call's own */
  fo_time overrun; /* the length of that deadline */

  struct sha256_ctx digest;
  char reason[320];
};

/* For the two transports. */
extern const fo_receiver fo_call_receiver;
void fo_call_connect(fo_call *call, fo_time now);

/* Readies zeroed memory, or a stopped call, for a new request. Small buffers are kept. */
void fo_call_reset(fo_call *call);
void fo_call_free(fo_call *call);

void fo_call_start(fo_call *call);

/* Releases the transfer, the timers and an uncommitted file. Harmless when repeated. */
void fo_call_stop(fo_call *call);

/* Stops the call, unless it has failed already or is past its commit. The format is printf's. */
void fo_call_fail(fo_call *call, fo_http_failure failure, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Records a failure, to take effect once libcurl has returned. Returns FO_STOP. */
fo_intake fo_call_note(fo_call *call, fo_http_failure failure, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A stream's idle timeout runs only while it has a reader. */
void fo_call_attend(fo_call *call, bool attended);

/* The most that one read of a stream takes. */
enum { FO_CHUNK_LIMIT = 256 << 10 };
void fo_call_consume(fo_call *call, size_t size);

/* Renames a complete download over its path. */
void fo_call_commit(fo_call *call);

/* Whether sending the request again could not make the server act twice. */
bool fo_call_repeatable(const fo_call *call);

/* Answers a call that is asking, after `delay`: with the failure, or else with a head of LF-ended
 * lines and a body. */
void fo_call_script(fo_call *call, fo_time delay, fo_http_failure failure, const char *head,
                    size_t head_size, const char *body, size_t body_size);

static inline fo_engine *fo_call_engine(const fo_call *call) {
  return call->engine;
}

#endif

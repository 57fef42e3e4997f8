/* The transport: one request and its response, moved by libcurl. It follows no redirect, keeps no
 * deadline and knows no Lua. It owns the connection pool and the spare easy handles; a transfer
 * belongs to whoever starts it. */
#ifndef FO_HTTP_TRANSPORT_H
#define FO_HTTP_TRANSPORT_H

#include "http/curl/easy.h"
#include "http/curl/pool.h"

typedef struct fo_transport {
  fo_connections connections;
  CURLSH *sessions;
  fo_link spares; /* easy handles, the last used first */
  int spare_count;
  fo_link abandoned; /* stopped transfers whose reset waits for `burial` */
  fo_chore burial;
  uint64_t seed;
  unsigned version;    /* libcurl's */
  bool buffers_resets; /* this libcurl does not send the reset of an HTTP/2 stream by itself */
} fo_transport;

typedef struct fo_transfer fo_transfer;

typedef enum fo_intake { FO_TAKEN, FO_STOP } fo_intake;

typedef struct fo_transfer_end {
  fo_http_failure failure;
  const char *reason; /* valid during the callback */
  int code;           /* a libuv error, for FO_HTTP_FAILURE_IO */
} fo_transfer_end;

/* All but `ended` are called from inside libcurl, where no fo_transfer function may be called
 * unless it says so. After FO_STOP, `ended` follows with some failure. */
typedef struct fo_receiver {
  void (*connected)(fo_transfer *transfer);
  fo_intake (*line)(fo_transfer *transfer, const char *line, size_t size);
  fo_intake (*data)(fo_transfer *transfer, const char *bytes, size_t size);
  bool (*full)(fo_transfer *transfer); /* whether a paced transfer should pause */
  void (*ended)(fo_transfer *transfer, const fo_transfer_end *outcome);
} fo_receiver;

typedef enum fo_flow {
  FO_FLOW_RUNNING,
  FO_FLOW_PAUSED,
  FO_FLOW_RESUME_DUE,
  FO_FLOW_RESUMING,
  FO_FLOW_REFUSED /* the receiver said FO_STOP */
} fo_flow;

/* Zeroed memory is a stopped transfer. */
struct fo_transfer {
  fo_link link; /* in its lane's `running` or `held` */
  fo_lane *lane;
  fo_easy *easy;
  const fo_request *request;
  const fo_receiver *receiver;
  fo_flow flow;
  int attempts;   /* how often libcurl has been about to send the request */
  int local_port; /* tells which transfers share a connection */
  long stream;    /* its HTTP/2 stream, if libcurl's log has told */
  int socket_error;
  bool sent; /* the server may have acted on the request */
  bool repeat_refused;
  bool flush_due;
  bool opened_socket;
  bool receiving;  /* the body has begun */
  bool running;    /* it is not held back */
  bool spoiled;    /* its easy handle is not fit for another transfer */
  bool was_paused; /* it counts in its shard's `paused` from then on */
};

bool fo_transport_init(fo_transport *transport, fo_engine *engine, uv_loop_t *loop);

/* Every transfer must have been stopped. */
void fo_transport_close(fo_transport *transport);

/* Returns 0, or a libuv error. It calls nothing in `receiver` before it returns. */
int fo_transfer_start(fo_transport *transport, fo_transfer *transfer, const fo_request *request,
                      const fo_receiver *receiver, fo_time connect_timeout);

/* The server sees the abort before the loop is next polled. Harmless when repeated. */
void fo_transfer_stop(fo_transfer *transfer);

/* Lets a paused transfer go on, before the loop is next polled. */
void fo_transfer_resume(fo_transfer *transfer);

static inline bool fo_transfer_paused(const fo_transfer *transfer) {
  return transfer->flow == FO_FLOW_PAUSED || transfer->flow == FO_FLOW_RESUME_DUE;
}

/* Tells the pool which version the server speaks. Allowed inside libcurl. */
void fo_transfer_learn(fo_transfer *transfer, int version);

/* How much of the request's body has been sent. */
int64_t fo_transfer_uploaded(const fo_transfer *transfer);

#endif

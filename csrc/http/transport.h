/* A transport moves one request and its response. It follows no redirect, keeps no deadline and
 * decodes nothing. libcurl (curl/) and the scripted network (mock.c) are the two implementations.
 */
#ifndef FO_HTTP_TRANSPORT_H
#define FO_HTTP_TRANSPORT_H

#include "http/failure.h"
#include "http/request.h"
#include "sched/engine.h"

typedef struct fo_transport fo_transport;
typedef struct fo_transfer fo_transfer;

typedef enum fo_intake { FO_TAKEN, FO_STOP } fo_intake;

typedef struct fo_transfer_end {
  fo_http_failure failure;
  const char *reason; /* valid during the callback; it holds no credential and no query */
  int code;           /* a libuv error, for FO_HTTP_FAILURE_IO */
  bool transient;     /* trying again may help, whatever the method */
} fo_transfer_end;

/* How a transfer reports. All but `ended` may be called from inside libcurl, where they may use
 * only the transport's `inspect`. After FO_STOP, `ended` follows with some failure. */
typedef struct fo_receiver {
  void (*connected)(fo_transfer *transfer); /* again, if the request moves to a new connection */
  fo_intake (*line)(fo_transfer *transfer, const char *line, size_t size); /* of the head */
  fo_intake (*data)(fo_transfer *transfer, const char *bytes, size_t size);
  bool (*full)(fo_transfer *transfer); /* asked before `data`: whether to pause a paced request */
  void (*ended)(fo_transfer *transfer, const fo_transfer_end *outcome); /* `state` is NULL by now */
} fo_receiver;

/* It belongs to whoever starts it. The request stays as it is until the transfer ends or stops. */
struct fo_transfer {
  fo_transport *transport;
  const fo_request *request;
  const fo_receiver *receiver;
  fo_time connect_timeout; /* only for sharing among a host's addresses: the owner enforces it */

  /* The transport sets these. */
  void *state; /* its own, and NULL unless the transfer is running */
  bool sent;   /* the server may have acted on the request */
  bool yields; /* it waits for Lua code of its own, which the caller's task is to run */
};

/* The connection that a response came on. */
typedef struct fo_connection_info {
  char peer[112]; /* "address:port", with an IPv6 address in brackets, or "unix:path" */
  bool reused;
  fo_time dns, connect,
      tls; /* from `start` to the end of each step; 0 for one that was not taken */
} fo_connection_info;

/* All but `start` are called only for a running transfer, and none calls the receiver before it
 * returns, except to say `connected`. */
typedef struct fo_transport_kind {
  /* Returns 0, or a libuv error. The request's sources are at their first byte. */
  int (*start)(fo_transfer *transfer);

  /* Aborts it, and sets `state` to NULL. The server sees that before the loop is next polled.
   * `timed_out` says that some deadline is the cause. */
  void (*stop)(fo_transfer *transfer, bool timed_out);

  /* The receiver may have room again, or a source may have bytes. Cheap when nothing is paused. */
  void (*resume)(fo_transfer *transfer);

  /* How much of the request's body has been sent. */
  int64_t (*uploaded)(const fo_transfer *transfer);

  /* Called from the `line` that ends the final head, with `info` zeroed. */
  void (*inspect)(const fo_transfer *transfer, fo_connection_info *info);

  /* Whether the event loop moves its transfers; otherwise timers alone do. */
  bool io;
} fo_transport_kind;

struct fo_transport {
  const fo_transport_kind *kind;
};

#endif

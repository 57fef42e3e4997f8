/* libcurl's multi handle on the loop: its timer, and a poller for each descriptor that it waits on.
 *
 * The descriptors are libcurl's, and are watched for as long as it asks. The exception is a socket
 * that a connection keeps: its poller stays from one request to the next, which saves system calls
 * and shows when the server hangs up. */
#ifndef FO_HTTP_MULTI_H
#define FO_HTTP_MULTI_H

#include <curl/curl.h>

#include "io/pacer.h"

typedef struct fo_socket fo_socket;

/* One connection's sockets. It has several only while it tries a host's addresses. */
typedef struct fo_sockets {
  fo_link all;
  fo_socket *kept;
  bool connected; /* from then on, the one that won is kept */
  unsigned reads; /* how often one was readable */
} fo_sockets;

typedef struct fo_multi_hooks {
  void (*done)(CURL *easy, CURLcode result);
  fo_sockets *(*sockets_of)(CURL *easy); /* NULL for a handle of libcurl's own */

  /* A kept socket has events that libcurl did not ask for. Returns those to watch from now on. */
  int (*unasked)(fo_sockets *sockets, int events);

  /* How much has been sent of an upload that may ask to write when it cannot, or -1. */
  int64_t (*upload_progress)(fo_sockets *sockets);
} fo_multi_hooks;

typedef struct fo_multi {
  fo_pacer *pacer;
  uv_loop_t *loop;
  const fo_multi_hooks *hooks;
  CURLM *handle;
  fo_timer timer;
  fo_action timeouts;
  fo_socket **sockets; /* by descriptor */
  size_t slots;
  int batch;   /* transfers that have yet to be begun */
  int backlog; /* sockets whose events wait in the pacer */
} fo_multi;

bool fo_multi_init(fo_multi *multi, fo_engine *engine, uv_loop_t *loop,
                   const fo_multi_hooks *hooks);

/* Every connection must have been closed. */
void fo_multi_close(fo_multi *multi);

/* Closes this process's copy of each connection's socket, so that libcurl cannot write to it. */
void fo_multi_forked(fo_multi *multi);

/* Hands libcurl a transfer, from an action. It may have ended by the time this returns. Requests on
 * open connections are begun a few at a time, which is cheaper. */
bool fo_multi_add(fo_multi *multi, CURL *easy, bool connects);

/* For CURLOPT_OPENSOCKETFUNCTION. Returns a descriptor, or a libuv error. */
int fo_socket_open(fo_multi *multi, const struct curl_sockaddr *address);

/* CURLOPT_CLOSESOCKETFUNCTION, whose data is the fo_multi. */
int fo_socket_close(void *data, curl_socket_t descriptor);

/* Keeps the socket of a connection that has become idle, and watches it for input. Once it is
 * kept, `descriptor` may be CURL_SOCKET_BAD. Returns false if there is none. */
bool fo_sockets_keep(fo_multi *multi, fo_sockets *sockets, int descriptor);

typedef enum fo_news { FO_NEWS_NONE, FO_NEWS_BYTES, FO_NEWS_HUNG_UP } fo_news;

/* What has come on the kept socket. Unless `exact`, a recent poll of the loop is believed. */
fo_news fo_sockets_news(const fo_sockets *sockets, bool exact);

/* Call once libcurl has been told to close the connection, which it may finish later. */
void fo_sockets_release(fo_sockets *sockets);

#endif

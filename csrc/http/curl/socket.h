/* The descriptors that libcurl waits on, and their libuv watchers. A connection's socket is opened
 * and closed here, which lets its watcher stay registered from one request to the next. Any other
 * descriptor, such as a resolver's, is watched only for as long as libcurl asks. */
#ifndef FO_HTTP_SOCKET_H
#define FO_HTTP_SOCKET_H

#include "http/curl/pool.h"

/* Returns a descriptor, or a libuv error. */
int fo_socket_open(fo_lane *lane, const struct curl_sockaddr *address, const void *opener);

/* Call when the opener has connected or given up. Until then libcurl 7.88 may close its sockets
 * without a word, so each is checked for being the same file before its descriptor is trusted. */
void fo_sockets_confirm(fo_lane *lane, const void *opener);

/* CURLOPT_CLOSESOCKETFUNCTION, whose data is the fo_connections. */
int fo_socket_close(void *data, curl_socket_t descriptor);

/* CURLMOPT_SOCKETFUNCTION, whose data is the shard. */
int fo_socket_watch(CURL *easy, curl_socket_t descriptor, int what, void *data, void *assigned);

/* Looks for idle connections that the server has closed since the loop last ran. */
void fo_sockets_probe(fo_lane *lane);

/* Whether the connection with this local port has been hung up, so that nothing can be sent on it.
 * Newer libcurls look at a connection only once a second, and may still choose it. */
bool fo_sockets_hung_up(const fo_shard *shard, int local_port);

/* Whether bytes wait on the connection with this local port; and having libcurl read them. */
bool fo_sockets_backlogged(const fo_shard *shard, int local_port);
void fo_sockets_drain(fo_shard *shard, int local_port);

/* Hangs up the connections that have been idle for too long. */
void fo_sockets_expire(fo_shard *shard);

/* Drops what is left once the shard's multi handle has gone. */
void fo_sockets_release(fo_shard *shard);

/* Closes this process's copy of each connection, so that libcurl cannot say goodbye on it. */
void fo_sockets_disinherit(fo_connections *connections);

#endif

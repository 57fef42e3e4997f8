/* What the two halves of the socket binding share: tcp.c has the calls that wait, and
 * tcp_settings.c those that only read or change a setting. */
#ifndef FO_TCP_STATE_H
#define FO_TCP_STATE_H

#include "bind/bind.h"
#include "io/net/reply.h"
#include "io/net/sockopt.h"
#include "io/net/stream.h"
#include "sched/sched.h"

typedef struct fo_tcp fo_tcp;

/* A call in one direction. */
typedef struct fo_tcp_call {
  fo_tcp *owner;
  fo_operation *operation;
  fo_task *task;
  fo_timer deadline;
  int (*results)(lua_State *L, fo_tcp *self); /* NULL once they have been collected */
  fo_ref anchor, text; /* the userdata, and the data being sent or the prefix */
} fo_tcp_call;

struct fo_tcp {
  fo_stream stream;
  fo_tcp_call in, out;
  fo_reply reply;
  fo_sockopts options;
  fo_time block_timeout, total_timeout;
  lua_Integer first_index, last_index; /* of the data being sent */
  lua_Integer received, sent;
  fo_time made_at;
  int unwaited;
  bool finalized;
  int port;
  char host[FO_HOST_SIZE];
};

/* The socket that is the first argument. */
fo_tcp *fo_tcp_check(lua_State *L, const char *call);

/* Returns 1, or `nil` and LuaSocket's word for a libuv error. */
int fo_tcp_return(lua_State *L, int status);

int fo_tcp_check_port(lua_State *L, int index, int least, const char *call);

int fo_tcp_bind(lua_State *L);
int fo_tcp_dirty(lua_State *L);
int fo_tcp_getfamily(lua_State *L);
int fo_tcp_getfd(lua_State *L);
int fo_tcp_getoption(lua_State *L);
int fo_tcp_getpeername(lua_State *L);
int fo_tcp_getsockname(lua_State *L);
int fo_tcp_getstats(lua_State *L);
int fo_tcp_gettimeout(lua_State *L);
int fo_tcp_peer_certificate(lua_State *L);
int fo_tcp_setoption(lua_State *L);
int fo_tcp_setstats(lua_State *L);
int fo_tcp_settimeout(lua_State *L);

#endif

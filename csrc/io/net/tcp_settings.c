#include "io/net/tcp_state.h"

#include <errno.h>

#include "io/text.h"

static int descriptor_of(const fo_tcp *self) {
  return self->stream.poller ? self->stream.poller->descriptor : -1;
}

/* Timeouts and options */

int fo_tcp_settimeout(lua_State *L) {
  fo_tcp *self = fo_tcp_check(L, "socket:settimeout");
  bool none = lua_isnoneornil(L, 2) || lua_tonumber(L, 2) < 0;
  fo_time timeout = none ? FO_NEVER : fo_check_duration(L, 2, "socket:settimeout", "the timeout");
  const char *mode = lua_isnoneornil(L, 3) ? "b" : lua_tostring(L, 3);
  if (!mode || (mode[0] != 'b' && mode[0] != 't'))
    fo_expected(L, 3, "socket:settimeout", "the mode", "\"b\" or \"t\"");
  *(mode[0] == 'b' ? &self->block_timeout : &self->total_timeout) = timeout;
  return fo_tcp_return(L, 0);
}

int fo_tcp_gettimeout(lua_State *L) {
  const fo_tcp *self = fo_tcp_check(L, "socket:gettimeout");
  lua_pushnumber(L, self->block_timeout == FO_NEVER ? -1 : fo_seconds(self->block_timeout));
  lua_pushnumber(L, self->total_timeout == FO_NEVER ? -1 : fo_seconds(self->total_timeout));
  return 2;
}

int fo_tcp_setoption(lua_State *L) {
  fo_tcp *self = fo_tcp_check(L, "socket:setoption");
  fo_sockopts_check(L, 2, &self->options);
  int descriptor = descriptor_of(self);
  return fo_tcp_return(L, descriptor < 0 ? 0 : fo_sockopts_apply(&self->options, descriptor));
}

int fo_tcp_getoption(lua_State *L) {
  const fo_tcp *self = fo_tcp_check(L, "socket:getoption");
  fo_sockopts_push(L, 2, &self->options, descriptor_of(self));
  return 1;
}

/* Addresses */

int fo_tcp_bind(lua_State *L) {
  fo_tcp *self = fo_tcp_check(L, "socket:bind");
  size_t length;
  const char *text = fo_check_string(L, 2, &length, "socket:bind", "the address");
  int port = fo_tcp_check_port(L, 3, 0, "socket:bind");
  if (self->stream.state != FO_STREAM_CLOSED)
    return fo_tcp_return(L, UV_EISCONN);
  bool known = fo_is_c_string(text, length) && fo_sockopts_bind(&self->options, text, port);
  return fo_tcp_return(L, known ? 0 : UV_EAI_NONAME);
}

/* The address of one end, or a libuv error. */
static int find_address(const fo_tcp *self, bool peer, fo_address *address) {
  socklen_t size = sizeof *address;
  int descriptor = descriptor_of(self);
  if (descriptor < 0)
    return UV_EOF;
  int result = peer ? getpeername(descriptor, &address->any, &size)
                    : getsockname(descriptor, &address->any, &size);
  return result == 0 ? 0 : -errno;
}

static int return_address(lua_State *L, const char *call, bool peer) {
  fo_address address = {0};
  char text[INET6_ADDRSTRLEN];
  int status = find_address(fo_tcp_check(L, call), peer, &address);
  if (status == 0)
    status = uv_ip_name(&address.any, text, sizeof text);
  if (status < 0)
    return fo_tcp_return(L, status);
  bool v4 = address.any.sa_family == AF_INET;
  lua_pushstring(L, text);
  lua_pushinteger(L, ntohs(v4 ? address.v4.sin_port : address.v6.sin6_port));
  lua_pushstring(L, v4 ? "inet" : "inet6");
  return 3;
}

int fo_tcp_getpeername(lua_State *L) {
  return return_address(L, "socket:getpeername", true);
}

int fo_tcp_getsockname(lua_State *L) {
  return return_address(L, "socket:getsockname", false);
}

int fo_tcp_getfamily(lua_State *L) {
  const fo_tcp *self = fo_tcp_check(L, "socket:getfamily");
  fo_address address = self->options.local;
  find_address(self, false, &address);
  lua_pushstring(L, address.any.sa_family == AF_INET6 ? "inet6" : "inet4");
  return 1;
}

/* The connection */

int fo_tcp_getfd(lua_State *L) {
  lua_pushinteger(L, descriptor_of(fo_tcp_check(L, "socket:getfd")));
  return 1;
}

int fo_tcp_dirty(lua_State *L) {
  lua_pushboolean(L, fo_bytes_size(&fo_tcp_check(L, "socket:dirty")->stream.input) > 0);
  return 1;
}

int fo_tcp_getstats(lua_State *L) {
  const fo_tcp *self = fo_tcp_check(L, "socket:getstats");
  lua_pushinteger(L, self->received);
  lua_pushinteger(L, self->sent);
  lua_pushnumber(L, fo_seconds(fo_now(self->stream.engine) - self->made_at));
  return 3;
}

static void set_count(lua_State *L, int index, const char *what, lua_Integer *count) {
  if (lua_isnoneornil(L, index))
    return;
  int64_t value = fo_check_count(L, index, 0, "socket:setstats", what);
  *count = (lua_Integer)(value < FO_UNLIMITED / 2 ? value : FO_UNLIMITED / 2);
}

int fo_tcp_setstats(lua_State *L) {
  fo_tcp *self = fo_tcp_check(L, "socket:setstats");
  set_count(L, 2, "the bytes received", &self->received);
  set_count(L, 3, "the bytes sent", &self->sent);
  if (!lua_isnoneornil(L, 4)) {
    fo_time age = fo_check_duration(L, 4, "socket:setstats", "the age");
    self->made_at = fo_now(self->stream.engine) - (age < FO_NEVER / 2 ? age : FO_NEVER / 2);
  }
  return fo_tcp_return(L, 0);
}

int fo_tcp_peer_certificate(lua_State *L) {
  const fo_stream *stream = &fo_tcp_check(L, "socket:peer_certificate")->stream;
  size_t size = 0;
  if (stream->state != FO_STREAM_TLS || !fo_tls_peer_certificate(stream->tls, NULL, &size))
    return 0;
  char *pem = fo_new_userdata(L, size); /* a finalizer may close the socket meanwhile */
  const char *signature =
      stream->state == FO_STREAM_TLS ? fo_tls_peer_certificate(stream->tls, pem, &size) : NULL;
  if (!signature)
    return 0;
  lua_pushlstring(L, pem, size);
  lua_pushstring(L, signature);
  return 2;
}

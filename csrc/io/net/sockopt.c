#include "io/net/sockopt.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "io/text.h"

#define CALL "socket:setoption"

typedef enum value_type { FLAG, NUMBER, LINGER } value_type;

static const struct {
  const char *name;
  int level, option;
  value_type type;
} known[FO_SOCKOPT_COUNT] = {
    {"tcp-nodelay", IPPROTO_TCP, TCP_NODELAY, FLAG},
    {"keepalive", SOL_SOCKET, SO_KEEPALIVE, FLAG},
    {"reuseaddr", SOL_SOCKET, SO_REUSEADDR, FLAG},
    {"reuseport", SOL_SOCKET, SO_REUSEPORT, FLAG},
    {"tcp-keepidle", IPPROTO_TCP, TCP_KEEPIDLE, NUMBER},
    {"tcp-keepintvl", IPPROTO_TCP, TCP_KEEPINTVL, NUMBER},
    {"tcp-keepcnt", IPPROTO_TCP, TCP_KEEPCNT, NUMBER},
    {"recv-buffer-size", SOL_SOCKET, SO_RCVBUF, NUMBER},
    {"send-buffer-size", SOL_SOCKET, SO_SNDBUF, NUMBER},
    {"linger", SOL_SOCKET, SO_LINGER, LINGER},
};

void fo_sockopts_init(fo_sockopts *options) {
  *options = (fo_sockopts){.given = 1, .values = {true}};
}

/* Returns whether `close` resets the connection. Lingering for a time would block the loop, and
 * the kernel goes on sending after a plain close anyway. */
static bool check_linger(lua_State *L, int index) {
  if (!lua_istable(L, index))
    fo_expected(L, index, CALL, "linger", "a table with `on` and `timeout`");
  lua_getfield(L, index, "on");
  lua_getfield(L, index, "timeout");
  int64_t timeout = fo_check_count(L, lua_gettop(L), 0, CALL, "linger's timeout");
  bool reset = lua_toboolean(L, -2) && timeout == 0;
  lua_pop(L, 2);
  return reset;
}

static int check_value(lua_State *L, int index, int which) {
  if (known[which].type == LINGER)
    return check_linger(L, index);
  if (known[which].type == NUMBER) {
    int64_t value = fo_check_count(L, index, 0, CALL, known[which].name);
    return value < INT_MAX ? (int)value : INT_MAX;
  }
  if (!lua_isboolean(L, index))
    fo_expected(L, index, CALL, known[which].name, "a boolean");
  return lua_toboolean(L, index);
}

static int check_name(lua_State *L, int index, const char *call) {
  const char *name = fo_check_string(L, index, NULL, call, "the option");
  for (int which = 0; which < FO_SOCKOPT_COUNT; which++)
    if (strcmp(name, known[which].name) == 0)
      return which;
  fo_misuse(L, "%s: unknown option '%s'", call, name);
}

void fo_sockopts_check(lua_State *L, int index, fo_sockopts *options) {
  int which = check_name(L, index, CALL);
  options->values[which] = check_value(L, index + 1, which);
  options->given |= 1U << which;
  options->changed = true;
}

void fo_sockopts_push(lua_State *L, int index, const fo_sockopts *options, int descriptor) {
  int which = check_name(L, index, "socket:getoption");
  int value = options->values[which];
  socklen_t size = sizeof value;
  if (descriptor >= 0 && known[which].type != LINGER)
    getsockopt(descriptor, known[which].level, known[which].option, &value, &size);
  if (known[which].type == NUMBER) {
    lua_pushinteger(L, value);
  } else if (known[which].type == FLAG) {
    lua_pushboolean(L, value);
  } else {
    lua_createtable(L, 0, 2);
    lua_pushboolean(L, value);
    lua_setfield(L, -2, "on");
    lua_pushinteger(L, 0);
    lua_setfield(L, -2, "timeout");
  }
}

int fo_sockopts_apply(fo_sockopts *options, int descriptor) {
  int status = 0;
  options->changed = false;
  for (int which = 0; which < FO_SOCKOPT_COUNT; which++) {
    if (!(options->given & (1U << which)))
      continue;
    struct linger value = {.l_onoff = options->values[which]}; /* begins with the int */
    socklen_t size = known[which].type == LINGER ? sizeof value : sizeof value.l_onoff;
    if (setsockopt(descriptor, known[which].level, known[which].option, &value, size) != 0) {
      status = -errno;
      options->given &= ~(1U << which);
    }
  }
  return status;
}

bool fo_sockopts_bind(fo_sockopts *options, const char *address, int port) {
  fo_address local = {0};
  if (strcmp(address, "*") != 0 && !fo_address_parse(address, port, &local))
    return false;
  options->local = local;
  options->local_port = port;
  return true;
}

int fo_sockopts_prepare(void *data, int descriptor, int family) {
  fo_sockopts *options = data;
  fo_address local = options->local;
  bool any = local.any.sa_family == AF_UNSPEC;
  if (!any && local.any.sa_family != family)
    return UV_EAFNOSUPPORT;
  fo_sockopts_apply(options, descriptor);
  if (any && options->local_port == 0)
    return 0;
  if (any)
    fo_address_parse(family == AF_INET ? "0.0.0.0" : "::", options->local_port, &local);
  return bind(descriptor, &local.any, fo_address_size(&local)) == 0 ? 0 : -errno;
}

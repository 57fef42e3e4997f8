#include "json/values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bind/bind.h"
#include "bind/ref.h"

static const fo_class big_class, raw_class;

/* Their addresses are keys in the registry. */
static char big_numbers_key, array_metatable_key;

static void push_registered(lua_State *L, char *key) {
  lua_pushlightuserdata(L, key);
  lua_rawget(L, LUA_REGISTRYINDEX);
}

/* Both classes are a text and a NUL. */
static void push_text_object(lua_State *L, const fo_class *class, const char *text, size_t length) {
  memcpy(fo_object_new(L, class, length + 1), text, length);
}

static const char *text_of(lua_State *L, int index, const fo_class *class, size_t *length) {
  const char *text = fo_object_test(L, index, class);
  *length = text ? lua_rawlen(L, index) - 1 : 0;
  return text;
}

const char *fo_json_big_digits(lua_State *L, int index, size_t *length) {
  return text_of(L, index, &big_class, length);
}

const char *fo_json_raw_text(lua_State *L, int index, size_t *length) {
  return text_of(L, index, &raw_class, length);
}

void fo_json_push_raw(lua_State *L, const char *text, size_t length) {
  push_text_object(L, &raw_class, text, length);
}

void fo_json_push_big(lua_State *L, const char *digits, size_t length) {
  push_registered(L, &big_numbers_key);
  lua_pushlstring(L, digits, length);
  /* Made before the look-up, since making it may run a finalizer that decodes the same digits. */
  push_text_object(L, &big_class, digits, length);
  lua_pushvalue(L, -2);
  lua_rawget(L, -4);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    lua_pushvalue(L, -2);
    lua_pushvalue(L, -2);
    lua_rawset(L, -5);
  } else {
    lua_remove(L, -2);
  }
  lua_replace(L, -3);
  lua_pop(L, 1);
}

void fo_json_push_array_metatable(lua_State *L) {
  push_registered(L, &array_metatable_key);
}

static int object_tostring(lua_State *L) {
  size_t length;
  const char *text = fo_json_big_digits(L, 1, &length);
  if (!text)
    text = fo_json_raw_text(L, 1, &length);
  if (!text)
    fo_expected(L, 1, "tostring", "self", "a big number or a raw text");
  lua_pushlstring(L, text, length);
  return 1;
}

static int big_concat(lua_State *L) {
  for (int index = 1; index <= 2; index++) {
    size_t length;
    const char *digits = fo_json_big_digits(L, index, &length);
    if (digits)
      lua_pushlstring(L, digits, length);
    else
      lua_pushvalue(L, index);
  }
  lua_concat(L, 2);
  return 1;
}

static double operand(lua_State *L, int index) {
  size_t length;
  const char *digits = fo_json_big_digits(L, index, &length);
  if (!digits && !lua_isnumber(L, index))
    fo_expected(L, index, "arithmetic on a big number", "the other operand", "a number");
  return digits ? strtod(digits, NULL) : lua_tonumber(L, index);
}

/* The result has the sign of the divisor, as with Lua's own `%`. */
static double modulo(double a, double b) {
  double rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

#define ARITHMETIC(name, result)                                                                   \
  static int name(lua_State *L) {                                                                  \
    double a = operand(L, 1), b = operand(L, 2);                                                   \
    lua_pushnumber(L, result);                                                                     \
    return 1;                                                                                      \
  }

ARITHMETIC(big_add, (a + b))
ARITHMETIC(big_sub, (a - b))
ARITHMETIC(big_mul, (a * b))
ARITHMETIC(big_div, (a / b))
ARITHMETIC(big_idiv, floor(a / b))
ARITHMETIC(big_mod, modulo(a, b))
ARITHMETIC(big_pow, pow(a, b))

static int big_unm(lua_State *L) {
  lua_pushnumber(L, -operand(L, 1));
  return 1;
}

/* Room for the largest float in full. */
typedef struct digit_buffer {
  char text[320];
} digit_buffer;

/* A big number is far from any float with a fraction, so rounding one changes no comparison. */
static const char *digits_to_compare(lua_State *L, int index, digit_buffer *buffer) {
  size_t length;
  const char *digits = fo_json_big_digits(L, index, &length);
  if (digits)
    return digits;
  if (lua_type(L, index) != LUA_TNUMBER)
    fo_expected(L, index, "comparing a big number", "the other operand", "a number");
#if !FO_LUAJIT
  if (lua_isinteger(L, index))
    return lua_tostring(L, index);
#endif
  double number = lua_tonumber(L, index);
  snprintf(buffer->text, sizeof buffer->text, "%.0f", number);
  return isfinite(number) ? buffer->text : NULL;
}

/* Has the sign of the first operand minus the second, exactly. NaN if one is. */
static double compare(lua_State *L) {
  digit_buffer first, second;
  const char *a = digits_to_compare(L, 1, &first), *b = digits_to_compare(L, 2, &second);
  if (!a || !b)
    return a ? -lua_tonumber(L, 2) : lua_tonumber(L, 1);
  double sign = *a == '-' ? -1 : 1;
  if ((*a == '-') != (*b == '-'))
    return sign;
  if (strlen(a) != strlen(b))
    return strlen(a) > strlen(b) ? sign : -sign;
  int order = strcmp(a, b);
  return sign * order;
}

static int big_lt(lua_State *L) {
  lua_pushboolean(L, compare(L) < 0);
  return 1;
}

static int big_le(lua_State *L) {
  lua_pushboolean(L, compare(L) <= 0);
  return 1;
}

/* Only a number that a finalizer has brought back can have an equal that is not itself. */
static int big_eq(lua_State *L) {
  size_t length;
  const char *a = fo_json_big_digits(L, 1, &length), *b = fo_json_big_digits(L, 2, &length);
  lua_pushboolean(L, a && b && strcmp(a, b) == 0);
  return 1;
}

static const fo_function big_metamethods[] = {
    {"__tostring", object_tostring, false},
    {"__concat", big_concat, false},
    {"__add", big_add, false},
    {"__sub", big_sub, false},
    {"__mul", big_mul, false},
    {"__div", big_div, false},
    {"__idiv", big_idiv, false},
    {"__mod", big_mod, false},
    {"__pow", big_pow, false},
    {"__unm", big_unm, false},
    {"__lt", big_lt, false},
    {"__le", big_le, false},
    {"__eq", big_eq, false},
    {0},
};
static const fo_function raw_metamethods[] = {{"__tostring", object_tostring, false}, {0}};
static const fo_class big_class = {.name = "fanout.json.big", .metamethods = big_metamethods};
static const fo_class raw_class = {.name = "fanout.json.raw", .metamethods = raw_metamethods};

void fo_json_values_open(lua_State *L, fo_engine *engine) {
  fo_class_define(L, engine, &big_class);
  fo_class_define(L, engine, &raw_class);
  fo_json_push_array_metatable(L);
  bool opened = !lua_isnil(L, -1);
  lua_pop(L, 1);
  if (opened)
    return;
  lua_pushlightuserdata(L, &big_numbers_key);
  fo_push_weak_values(L);
  lua_rawset(L, LUA_REGISTRYINDEX);
  lua_pushlightuserdata(L, &array_metatable_key);
  lua_newtable(L);
  lua_rawset(L, LUA_REGISTRYINDEX);
}

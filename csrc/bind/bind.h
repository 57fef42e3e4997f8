/* How C functions and userdata reach Lua, and how their arguments are checked. */
#ifndef FO_BIND_H
#define FO_BIND_H

#include "base/time.h"
#include "bind/binding.h"

typedef struct fo_function {
  const char *name;
  lua_CFunction call; /* finds its engine with fo_engine_of */
  bool waiting;       /* it may end in fo_wait_park; not for metamethods */
} fo_function;

/* Adds functions, up to one without a name, to the table at the top. */
void fo_bind(lua_State *L, fo_engine *engine, const fo_function *functions);

/* Pushes the engine, as the first upvalue of a closure made by hand. */
static inline void fo_push_engine_upvalue(lua_State *L, fo_engine *engine) {
  lua_pushlightuserdata(L, engine);
}

typedef struct fo_class {
  const char *name;               /* such as "fanout.pool" */
  const fo_function *methods;     /* may be NULL */
  const fo_function *metamethods; /* may be NULL; a __gc must not call fo_engine_of, which raises */
} fo_class;

/* Makes the metatable, hidden from Lua, once for each state. */
void fo_class_define(lua_State *L, fo_engine *engine, const fo_class *class);

/* Pushes the table of a defined class's methods, for Lua to add to. */
void fo_class_push_methods(lua_State *L, const fo_class *class);

/* For a class's own __index: returns the method that the second argument names. */
int fo_push_method(lua_State *L);

/* Pushes a zeroed userdata of the class. */
void *fo_object_new(lua_State *L, const fo_class *class, size_t size);

/* The userdata at `index`, or NULL if it is something else. */
void *fo_object_test(lua_State *L, int index, const fo_class *class);

/* Sets a field of the table at the top. FO_UNLIMITED is math.huge. */
#define FO_UNLIMITED INT64_MAX
void fo_set_count(lua_State *L, const char *name, int64_t count);

/* In the checks below, `call` names the function ("fanout.all") and `what` the argument or option
 * ("limit"). They raise through fo_misuse. */

/* Raises a string at the nearest line outside fanout. The format is lua_pushfstring's. */
_Noreturn void fo_misuse(lua_State *L, const char *format, ...);

/* Raises "<call>: <what> must be <expected>, got <the value at index>". */
_Noreturn void fo_expected(lua_State *L, int index, const char *call, const char *what,
                           const char *expected);

void *fo_check_object(lua_State *L, int index, const fo_class *class, const char *call,
                      const char *what);

/* Seconds. Negative is 0, math.huge is FO_NEVER, and NaN raises. */
fo_time fo_check_duration(lua_State *L, int index, const char *call, const char *what);

/* A whole number of at least `least`. math.huge is FO_UNLIMITED. */
int64_t fo_check_count(lua_State *L, int index, int64_t least, const char *call, const char *what);

bool fo_is_callable(lua_State *L, int index);
void fo_check_callable(lua_State *L, int index, const char *call, const char *what);

/* If the table at `index` inherits from others through `__index`, replaces it with a plain copy
 * that has their entries too. Inherited names that start with "__" are metamethods, not entries. */
void fo_flatten(lua_State *L, int index);

/* Reads an options table, which may be nil. Pushes one value for each of the `count` names, nil
 * where it was not given, and returns the index of the first. Other names raise. What the table
 * inherits counts as its own. */
int fo_check_options(lua_State *L, int index, const char *const *names, int count,
                     const char *call);

/* Adds the same checks for fanout.check. */
void fo_check_open(lua_State *L, fo_engine *engine);

#endif

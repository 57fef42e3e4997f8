#include "http/lua/jar.h"

#include <stdlib.h>

#include "http/curl/curl.h"

static const fo_class jar_class;

fo_jar *fo_check_jar(lua_State *L, int index) {
  return lua_isnil(L, index) ? NULL
                             : *(fo_jar **)fo_check_object(L, index, &jar_class, "http", "jar");
}

void fo_jar_release(fo_jar *jar) {
  if (!jar || --jar->users)
    return;
  fo_cookie_jar_free(jar->cookies);
  free(jar);
}

static int jar_new(lua_State *L) {
  fo_engine_of(L);
  fo_jar **box = fo_object_new(L, &jar_class, sizeof(fo_jar *));
  fo_jar *jar = malloc(sizeof *jar);
  if (!jar || !(jar->cookies = fo_cookie_jar_new())) {
    free(jar);
    fo_raise_no_memory(L);
  }
  jar->users = 1;
  *box = jar;
  return 1;
}

static int jar_collect(lua_State *L) {
  fo_jar **box = fo_check_object(L, 1, &jar_class, "http", "self");
  fo_jar_release(*box);
  *box = NULL;
  return 0;
}

static const fo_function metamethods[] = {{"__gc", jar_collect, false}, {0}};
static const fo_class jar_class = {"fanout.http.jar", NULL, metamethods};

void fo_jar_open(lua_State *L, fo_engine *engine) {
  static const fo_function functions[] = {{"jar", jar_new, false}, {0}};
  fo_class_define(L, engine, &jar_class);
  fo_bind(L, engine, functions);
}

/* Abort listeners. */
#ifndef FO_LISTENER_H
#define FO_LISTENER_H

#include "signal/signal.h"

/* signal:on_abort */
int fo_listener_add(lua_State *L);

void fo_listeners_remove(fo_signal *signal);

/* Aborts a source, and calls the listeners that this makes due. */
void fo_listeners_fire(lua_State *L, fo_signal *source);

/* Calls every listener that is due. */
void fo_listeners_call(lua_State *L, fo_engine *engine);

void fo_listener_open(lua_State *L, fo_engine *engine);

#endif

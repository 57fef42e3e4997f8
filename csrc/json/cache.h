/* The buffers that decoding and encoding keep between calls, since fresh memory costs a page fault
 * for every 4 KiB. Each Lua state has one cache, which its finalizer frees. */
#ifndef FO_JSON_CACHE_H
#define FO_JSON_CACHE_H

#include "base/buffer.h"
#include "sched/engine.h"
#include "json/parser.h"

/* Zeroed memory is an empty set. */
typedef struct fo_json_buffers {
  fo_json_parser *parser;
  fo_bytes text;
} fo_json_buffers;

typedef struct fo_json_cache fo_json_cache;

/* Pushes the state's cache, making it at first use. */
fo_json_cache *fo_json_cache_push(lua_State *L, fo_engine *engine);

/* The caller owns the buffers until it gives them back. A finalizer that uses JSON meanwhile finds
 * the cache empty. */
fo_json_buffers fo_json_cache_take(fo_json_cache *cache);
void fo_json_cache_give(fo_json_cache *cache, fo_json_buffers *buffers);

#endif

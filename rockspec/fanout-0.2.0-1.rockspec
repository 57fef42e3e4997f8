rockspec_format = "3.0"
package = "fanout"
version = "0.2.0-1"

-- `luarocks make` builds the checkout and ignores this. For `luarocks pack` or `luarocks install`,
-- put the address of your clone here.
source = { url = "git+file:///path/to/fanout", tag = "v0.2.0" }

description = {
  summary = "Concurrent calls with limits, deadlines and cancellation",
  detailed = [[
    Tasks, combinators, pools, abort signals, an HTTP client and JSON, on libuv and libcurl,
    for Lua 5.4, LuaJIT and OpenResty.
  ]],
  license = "MIT",
  labels = { "async", "http", "openresty" },
}

supported_platforms = { "linux" }

-- 5.1 stands for LuaJIT.
dependencies = { "lua >= 5.1, ~= 5.2, ~= 5.3" }

-- CMake finds the system libraries, since external_dependencies misses multiarch headers.
build = {
  type = "cmake",
  variables = {
    LUA_INCDIR = "$(LUA_INCDIR)",
    LIBDIR = "$(LIBDIR)",
    LUADIR = "$(LUADIR)",
  },
}

-- One source serves Lua 5.4, LuaJIT and nginx, so it may test for the globals of any of them.
std = "max+ngx_lua"
max_line_length = false -- stylua's job
self = false
exclude_files = { "build", "build.luarocks", "**/node_modules" }

files["spec"] = { std = "+busted" }
files["**/*_spec.lua"] = { std = "+busted" }
files["spec/robust"] = { read_globals = { "host" } } -- from embed.c

-- What lua-resty-http takes from nginx's directives, which Lua cannot read. `compat.install` sets it.

---@class fanout.compat.RestyOptions: fanout.KnownNames
---@field tls? fanout.http.Tls in place of the `lua_ssl_*` directives
---@field timeout? number seconds, in place of the `lua_socket_*_timeout` directives

---@type { tls: fanout.http.Tls, timeout: number }
return { tls = {}, timeout = 60 }

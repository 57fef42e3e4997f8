-- `fanout.tcp`: client sockets with LuaSocket's methods and results. The code is in csrc/io/net.

---@class fanout.StartTlsOptions
---@field server_name? string|false what the certificate must be for; by default, the host of `connect`
---@field verify? boolean
---@field ca_file? string
---@field ca? string PEM, like `cert` and `key`
---@field cert_file? string
---@field cert? string
---@field key_file? string
---@field key? string
---@field password? string of the key

---A call that is cancelled closes the socket. Errors are LuaSocket's strings, such as "closed".
---@class fanout.Socket
---@field connect fun(self: fanout.Socket, host: string, port: integer|string): 1?, string?
---@field starttls fun(self: fanout.Socket, opts?: fanout.StartTlsOptions): 1?, string?
---@field send fun(self: fanout.Socket, data: string, i?: integer, j?: integer): integer?, string?, integer?
---@field receive fun(self: fanout.Socket, pattern?: "*l"|"*a"|integer, prefix?: string): string?, string?, string?
---@field shutdown fun(self: fanout.Socket, direction?: "send"|"receive"|"both"): 1?, string?
---@field close fun(self: fanout.Socket): 1
---@field bind fun(self: fanout.Socket, address: string, port: integer|string): 1?, string?
---@field settimeout fun(self: fanout.Socket, seconds?: number, mode?: "b"|"t"): 1
---@field gettimeout fun(self: fanout.Socket): number, number
---@field setoption fun(self: fanout.Socket, name: string, value: any): 1?, string?
---@field getoption fun(self: fanout.Socket, name: string): any
---@field getpeername fun(self: fanout.Socket): string?, integer|string, "inet"|"inet6"|nil
---@field getsockname fun(self: fanout.Socket): string?, integer|string, "inet"|"inet6"|nil
---@field getfamily fun(self: fanout.Socket): "inet4"|"inet6"
---@field getstats fun(self: fanout.Socket): integer, integer, number bytes received, bytes sent, and age
---@field setstats fun(self: fanout.Socket, received?: integer, sent?: integer, age?: number): 1
---@field getfd fun(self: fanout.Socket): integer
---@field dirty fun(self: fanout.Socket): boolean
---@field peer_certificate fun(self: fanout.Socket): string?, string? PEM, and its signature algorithm

---@type fun(): fanout.Socket
local tcp = require("fanout.internal.engine").tcp

return tcp

-- `fanout.tcp`: client sockets with LuaSocket's methods and results. The code is in csrc/io.

---A call that is cancelled closes the socket. Errors are LuaSocket's strings, such as "closed".
---@class fanout.Socket
---@field connect fun(self: fanout.Socket, host: string, port: integer|string): 1?, string?
---@field send fun(self: fanout.Socket, data: string, i?: integer, j?: integer): integer?, string?, integer?
---@field receive fun(self: fanout.Socket, pattern?: "*l"|"*a"|integer, prefix?: string): string?, string?, string?
---@field settimeout fun(self: fanout.Socket, seconds?: number, mode?: "b"|"t"): 1
---@field setoption fun(self: fanout.Socket, name: string, value: any): 1?, string?
---@field shutdown fun(self: fanout.Socket, direction?: "send"|"receive"|"both"): 1?, string?
---@field close fun(self: fanout.Socket): 1

---@type fun(): fanout.Socket
local tcp = require("fanout.internal.engine").tcp

return tcp

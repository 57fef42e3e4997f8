-- A socket as libraries for LuaSocket see it: a cancellation comes back as `nil, "cancelled"`.
local fanout = require("fanout")
local wait = require("fanout.compat.wait")

---@class fanout.compat.Client
---@field socket fanout.Socket
---@field options table<string, any> those that were set, for `listen`
---@field address? string as given to `bind`, like `port`
---@field port? integer|string
---@field close fun(self: fanout.compat.Client): 1
---@field kind "master"|"client"
---@field make_server? fun(family: "inet4"|"inet6"): table?, string? LuaSocket's own constructor
local methods = {}

local client = { methods = methods }

local metatable = { __index = methods }

local IMMEDIATE = {
  "close",
  "dirty",
  "getfamily",
  "getfd",
  "getoption",
  "getpeername",
  "getsockname",
  "getstats",
  "gettimeout",
  "setstats",
  "settimeout",
  "shutdown",
}

for _, name in ipairs(IMMEDIATE) do
  methods[name] = function(self, ...)
    return self.socket[name](self.socket, ...)
  end
end

---@param host string
---@param port integer|string
---@return 1?, string?
function methods:connect(host, port)
  local ok, err = wait(self.socket.connect, self.socket, host, port)
  if ok then
    self.kind = "client"
  end
  return ok, err
end

---@param data string
---@param first? integer
---@param last? integer
---@return integer?, string?, integer?
function methods:send(data, first, last)
  local sent, err, reached = wait(self.socket.send, self.socket, data, first, last)
  if sent then
    return sent
  end
  return nil, err, reached or 0
end

---@param pattern? string|integer
---@param prefix? string
---@return string?, string?, string?
function methods:receive(pattern, prefix)
  local data, err, partial = wait(self.socket.receive, self.socket, pattern, prefix)
  if data then
    return data
  end
  return nil, err, partial or prefix or ""
end

---@param name string
---@param value any
---@return 1?, string?
function methods:setoption(name, value)
  self.options[name] = value
  -- It matters only to a server.
  if name == "ipv6-v6only" then
    return 1
  end
  return self.socket:setoption(name, value)
end

---@param address string
---@param port integer|string
---@return 1?, string?
function methods:bind(address, port)
  self.address, self.port = address, port
  return self.socket:bind(address == "localhost" and "127.0.0.1" or address, port)
end

methods.setpeername, methods.setsockname = methods.connect, methods.bind

---@param server table
---@return table
local function forwarding_to(server)
  return {
    __index = function(_, name)
      return server[name] and function(_, ...)
        return server[name](server, ...)
      end
    end,
    __tostring = function()
      return tostring(server)
    end,
  }
end

---fanout has no servers, so a socket that listens turns into one of LuaSocket's own.
---@param backlog? integer
---@return 1?, string?
function methods:listen(backlog)
  if not self.make_server then
    return nil, "listening needs LuaSocket, which is not installed"
  end
  local server, err = self.make_server(self.socket:getfamily())
  if not server then
    return nil, err
  end
  for name, value in pairs(self.options) do
    server:setoption(name, value)
  end
  local block, total = self.socket:gettimeout()
  server:settimeout(block, "b")
  server:settimeout(total, "t")
  local ok
  ok, err = server:bind(self.address or "*", self.port or 0)
  if ok then
    ok, err = server:listen(backlog)
  end
  if not ok then
    server:close()
    return nil, err
  end
  setmetatable(self, forwarding_to(server))
  return 1
end

---@param self fanout.compat.Client
---@return string
function metatable.__tostring(self)
  return ("tcp{%s}: %s"):format(self.kind, tostring(self.socket):match("%S+$"))
end

metatable.__close = methods.close

---@param make_server? fun(family: "inet4"|"inet6"): table?, string?
---@return fanout.compat.Client
function client.new(make_server)
  local self = { socket = fanout.tcp(), options = {}, kind = "master", make_server = make_server }
  return setmetatable(self, metatable)
end

---@param value any
---@return boolean
function client.is(value)
  return getmetatable(value) == metatable
end

return client

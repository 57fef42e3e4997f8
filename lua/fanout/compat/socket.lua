-- Puts libraries that were written for LuaSocket and LuaSec on fanout's sockets. Where those two
-- are installed, their modules are changed in place and keep all that is not replaced here.
local adapt_ssl = require("fanout.compat.socket.ssl")
local client = require("fanout.compat.socket.client")
local engine = require("fanout.internal.engine")
local fanout = require("fanout")
local wait = require("fanout.compat.wait")

local ANY_ADDRESS = { inet = "0.0.0.0", inet6 = "::" }

---A module that is there but fails to load still raises.
---@param name string
---@return table
local function load_or_make(name)
  local found = package.loaded[name]
    or package.preload[name]
    or package.searchpath(name, package.path)
  if not found then
    package.loaded[name] = {}
  end
  return (require(name))
end

-- LuaSocket's `protect` is in C, where LuaJIT cannot yield. It knows only the errors of its own
-- `newtry`, so both are replaced.
local Failure = {}

---@param finalize? function
---@return function
local function newtry(finalize)
  return function(ok, ...)
    if ok then
      return ok, ...
    elseif finalize then
      finalize()
    end
    error(setmetatable({ (...) }, Failure))
  end
end

---@param ok boolean
---@return any ...
local function unwrap(ok, ...)
  if ok then
    return ...
  elseif getmetatable((...)) == Failure then
    return nil, (...)[1]
  end
  error((...), 0)
end

---@param fn function
---@return function
local function protect(fn)
  return function(...)
    return unwrap(pcall(fn, ...))
  end
end

---@param seconds number
---@return nil, string?
local function sleep(seconds)
  local _, err = wait(fanout.sleep, seconds)
  return nil, err
end

---@param count integer
---@return any ...
local function skip(count, ...)
  return select(count + 1, ...)
end

---@param socket table LuaSocket's module, or an empty table
local function adapt_socket(socket)
  local servers = { inet4 = socket.tcp4, inet6 = socket.tcp6 }
  local make_server = servers.inet4 and function(family)
    return servers[family]()
  end

  ---@param family? string
  ---@return fanout.compat.Client
  local function new(family)
    local made = client.new(make_server)
    if ANY_ADDRESS[family] then
      made:bind(ANY_ADDRESS[family], 0)
    end
    return made
  end

  function socket.tcp()
    return new()
  end

  function socket.tcp4()
    return new("inet")
  end

  function socket.tcp6()
    return new("inet6")
  end

  function socket.connect(host, port, local_address, local_port, family)
    local made = new(family)
    local ok, err = 1, nil ---@type 1?, string?
    if local_address then
      ok, err = made:bind(local_address, local_port or 0)
    end
    if ok then
      ok, err = made:connect(host, port)
    end
    return ok and made, err
  end

  socket.sleep = sleep
  socket.newtry, socket.try, socket.protect = newtry, newtry(), protect
  socket.skip = socket.skip or skip
  socket.gettime = socket.gettime or engine.time_of_day
end

local adapter = {}

---Call it before the libraries load. A second call changes nothing.
function adapter.install()
  local socket = load_or_make("socket")
  if socket.sleep ~= sleep then
    adapt_socket(socket)
    adapt_ssl(load_or_make("ssl"))
  end
end

return adapter

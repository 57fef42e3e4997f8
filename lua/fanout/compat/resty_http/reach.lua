-- libcurl opens a connection only for a request. But callers of `connect` go by its result, in a
-- health check or to choose a server, so one that the pool has no connection to is tried first.
local fanout = require("fanout")
local route = require("fanout.compat.resty_http.route")
local testing = require("fanout.testing")
local uri = require("fanout.compat.resty_http.uri")
local wait = require("fanout.compat.wait")

local reach = {}

local POOLED_SECONDS, MOST_SERVERS = 30, 1000

---@type table<string, number> when each server last answered on a connection that it kept open
local answered, count = {}, 0

---@param to fanout.compat.Route
---@return string
local function key_of(to)
  local address = to.unix_socket or to.connect_to
  return address and to.origin .. " " .. address or to.origin
end

---@param to fanout.compat.Route
---@param kept boolean whether it answered, and the connection is still of use
function reach.note(to, kept)
  local key = key_of(to)
  if kept and not answered[key] then
    count = count + 1
    if count > MOST_SERVERS then
      answered, count = {}, 1
    end
  end
  answered[key] = kept and not testing.is_scripted() and fanout.now() or nil
end

---Whether the pool should still have a connection for this route.
---@param to fanout.compat.Route
---@return boolean
function reach.is_pooled(to)
  return math.abs(fanout.now() - (answered[key_of(to)] or math.huge)) < POOLED_SECONDS
end

---@param socket fanout.Socket
---@param to fanout.compat.Route
---@return any ok
---@return string? err
local function try(socket, to)
  local host, port = to.host, to.port
  if to.proxy then
    local scheme
    scheme, host, port = uri.split(to.proxy)
    if not scheme then
      return nil, "bad proxy uri"
    end
  end
  local ok, err = socket:connect(host:match("^%[(.*)%]$") or host, port or 0)
  if ok and to.tls and not to.proxy then
    local opts = route.copy(to.tls) --[[@as fanout.StartTlsOptions]]
    opts.server_name = to.server_name:match("^%[(.*)%]$") or to.server_name
    return socket:starttls(opts)
  end
  return ok, err
end

---@param to fanout.compat.Route
---@param seconds number
---@return any ok
---@return string? err
function reach.check(to, seconds)
  if to.unix_socket or testing.is_scripted() or reach.is_pooled(to) then
    return true
  end
  local socket = fanout.tcp()
  socket:settimeout(seconds)
  local ok, err = wait(try, socket, to)
  socket:close()
  return ok, err
end

return reach

-- For specs that run inside nginx: further requests to the same worker, whose handlers are the
-- spec's own closures, and ways to watch the upstream and the error log without blocking.
-- Everything here waits through nginx alone, never through fanout.
local process = require("spec.support.process")
local server = require("spec.support.server")

local site = {}

local PATIENCE = 10

local handlers, expected_log, log_start, tags = {}, {}, 0, 0
local ports = {}

local function error_log()
  return process.read(ngx.config.prefix() .. "error.log")
end

--- Begins a spec, and returns the list of texts that it will allow in the error log.
function site.begin()
  expected_log, log_start = {}, #error_log()
  ports = {
    own = ngx.var.server_port,
    upstream = ngx.var.upstream_port,
    redis = ngx.var.redis_port,
  }
  return expected_log
end

--- Polls until `condition` gives a true value, and returns that.
function site.await(what, condition)
  local deadline = ngx.now() + PATIENCE
  while true do
    local value = condition()
    if value then
      return value
    elseif ngx.now() > deadline then
      error("gave up waiting for " .. what, 2)
    end
    ngx.sleep(0.001)
  end
end

function site.await_idle()
  site.await("stats() to reach zero", function()
    local stats = require("fanout").stats()
    return stats.tasks + stats.timers + stats.transfers + stats.listeners == 0
  end)
end

--- Allows entries with this text in the error log.
function site.may_log(text)
  table.insert(expected_log, text)
end

--- Requires an entry with this text in the error log.
function site.logged(text)
  site.may_log(text)
  site.await(("%q in the error log"):format(text), function()
    return error_log():find(text, log_start + 1, true)
  end)
end

--- Runs, in every phase of a request, the handler that its path stands for.
function site.dispatch()
  local handler = handlers[tonumber(ngx.var.arg_id)][ngx.get_phase()]
  if handler then
    handler()
  end
end

--- A path that runs `phases`: a map from phase names to handlers, or just a content handler.
--- The location "/unwatched" has no lua_check_client_abort, and no phase but content.
function site.path(phases, location)
  table.insert(handlers, type(phases) == "function" and { content = phases } or phases)
  return ("%s?id=%d"):format(location or "/site", #handlers)
end

function site.own_url(phases)
  return "http://127.0.0.1:" .. ports.own .. site.path(phases)
end

local function send(port, path)
  local socket = ngx.socket.tcp()
  socket:settimeout((PATIENCE + 5) * 1000)
  assert(socket:connect("127.0.0.1", port))
  assert(socket:send(("GET %s HTTP/1.0\r\nConnection: close\r\n\r\n"):format(path)))
  return socket
end

--- Starts a request and returns its cosocket, for `site.answer` or `:close()`.
function site.open(phases, location)
  return send(ports.own, site.path(phases, location))
end

--- The body and status that came on a cosocket, or "" and 0 if it closed without any.
function site.answer(socket)
  local text = assert(socket:receive("*a"))
  socket:close()
  local status, body = text:match("^%S+ (%d+).-\r\n\r\n(.*)$")
  return body or "", tonumber(status) or 0
end

function site.call(phases)
  return site.answer(site.open(phases))
end

function site.tag()
  tags = tags + 1
  return ("w%d-%d"):format(ngx.worker.pid(), tags)
end

--- The scripted upstream's URL for a script.
function site.url(script)
  return server.attach(ports.upstream):url(script)
end

--- A cosocket that has sent the upstream a request for a script.
function site.connect(script)
  return send(ports.upstream, server.path(script))
end

--- Blocks in a cosocket read until `site.release(tag)`, and returns the body.
function site.stall(tag)
  return (site.answer(site.connect({ tag = tag, stall = "head" })))
end

--- Waits until the upstream has these counts for the tag, and returns all that it saw.
function site.seen(tag, counts)
  local script = { control = "await", tag = tag, timeout = PATIENCE }
  for name, count in pairs(counts or {}) do
    script[name] = count
  end
  local body, status = site.answer(site.connect(script))
  if status ~= 200 then
    error(body, 2)
  end
  return server.decode(body)
end

function site.release(tag)
  site.answer(site.connect({ control = "release", tag = tag }))
end

--- A connected lua-resty-redis client, which Debian installs under another name.
function site.redis()
  local client = require("nginx.redis"):new()
  assert(client:connect("127.0.0.1", ports.redis))
  return client
end

return site

-- An HTTP/1.1 server, in a process of its own, that misbehaves as each URL tells it to.
--
--   local upstream = server.start()       -- in nginx or a child: server.attach(upstream.port)
--   local tag = upstream:tag()            -- a name that no other request has used
--   local url = upstream:url({ tag = tag, stall = "head" })
--   upstream:await(tag, { requests = 1, open = 0 })  -- returns upstream:seen(tag), or raises
--   upstream:stop()
--
-- The script is the URL's first path segment, as in /tag=a,delay=0.1,status=500, so a URL also
-- serves as a base: any path and query may follow. With no script the answer is 200 "ok".
--
--   tag = name         record the request under this name
--   status = 503, headers = { "Retry-After: 1" }
--   body = text        or size = n (server.bytes(n), of any size), file = path, or echo = true
--   framing = "length" or "chunked", "close" for no length, or "none" for the body with no head
--   redirect = url     302 to there; hops = n redirects n times before it answers
--   raw = bytes        send just these and close; with keep = true, leave the connection open
--   delay = seconds    before the answer; drip = seconds between the bytes of the body
--   after = n          answer only once the tag has had n requests
--   stall = phase      stop until upstream:release(tag), or until the client leaves
--   reset = phase      send a TCP reset
--   close = phase      close in good order, so "body" gives a short body
--   times = n          follow the script for the tag's first n requests only, then answer "ok"
--
-- A phase is "upload" (the request's body is unread), "head" (before the answer), "body" (half
-- of it is sent) or "end" (all is sent).
--
-- `seen` has the counts `requests`, `active` (being served), `peak` (of active), `answered`,
-- `aborted` (the client left first), `connections` and `open` (of those that carried the tag),
-- `stalled` and `sent` (body bytes), the server's time `now`, and as `log` the first 200 requests:
-- { method, target, path (after the script), query, version, headers (by lower-case name), head,
-- body (its first 64 KiB), size, connection, at, answered_at, closed_at }.
--
-- `seen`, `await`, `release` and `listen` block the process. To wait while a client in the same
-- process goes on, let it get upstream:await_url(tag, counts) or upstream:release_url(tag);
-- server.decode(body) reads the answer.

local process = require("spec.support.process")

local server = {}

local MAIN = debug.getinfo(1, "S").source:match("^@(.*)server%.lua$") .. "scripted/main.lua"

local Server = {}
Server.__index = Server

function server.attach(port)
  local upstream = { port = tonumber(port), origin = "http://127.0.0.1:" .. port }
  return setmetatable(upstream, Server)
end

-- `opts` are those of process.start.
function server.start(opts)
  local child = process.start({ process.SYSTEM_LUA, "-E", MAIN }, opts)
  local upstream = server.attach(child:wait_for("the scripted server's port", function()
    return (child:output() or ""):match("^(%d+)\n")
  end))
  upstream.process = child
  return upstream
end

function Server:stop()
  if self.process then
    self.process:stop()
  end
end

-- The body that `size = n` sends.
function server.bytes(size)
  local line = "0123456789abcdefghijklmnopqrstu\n"
  return line:rep(math.ceil(size / #line)):sub(1, size)
end

function server.decode(text)
  return assert(load("return " .. text, "=scripted server", "t", {}))()
end

local function escape(value)
  return (
    tostring(value):gsub("[^%w._-]", function(byte)
      return ("%%%02X"):format(byte:byte())
    end)
  )
end

-- The path of a script, for reaching the server through a proxy or another listener.
function server.path(script)
  local fields = {}
  for name, value in pairs(script or {}) do
    if type(value) == "table" then
      value = table.concat(value, "\r\n")
    end
    if value then
      table.insert(fields, name .. "=" .. escape(value))
    end
  end
  table.sort(fields)
  return "/" .. (#fields > 0 and table.concat(fields, ",") or "status=200")
end

function Server:url(script)
  return self.origin .. server.path(script)
end

function Server:tag()
  if not self.tags then
    self.tags, self.tag_prefix = 0, self:control("unique")
  end
  self.tags = self.tags + 1
  return ("t%d-%d"):format(self.tag_prefix, self.tags)
end

function Server:control_url(command, tag, arguments)
  local script = { control = command, tag = tag }
  for name, value in pairs(arguments or {}) do
    script[name] = value
  end
  return self:url(script)
end

function Server:control(command, tag, arguments)
  local url = self:control_url(command, tag, arguments)
  local output, code = process.run({ "curl", "-qsS", "--fail-with-body", "--noproxy", "*", url })
  if code ~= 0 then
    error(output, 3)
  end
  return server.decode(output)
end

function Server:seen(tag)
  return self:control("await", tag)
end

-- Waits until each of the counts has just that value, for `counts.timeout` seconds (20) at most.
function Server:await(tag, counts)
  return self:control("await", tag, counts)
end

function Server:await_url(tag, counts)
  return self:control_url("await", tag, counts)
end

-- Lets the tag's stalled requests go on, and later ones pass.
function Server:release(tag)
  return self:control("release", tag)
end

function Server:release_url(tag)
  return self:control_url("release", tag)
end

-- Opens one more listener and returns its port: another origin, { host = "::1" }, or
-- { unix = path }. With { silent = tag } it records connections there and never answers; each
-- counts as a request at its first byte. With { full = true } a connect never completes, and with
-- { refuse = true } it is refused.
function Server:listen(opts)
  opts = opts or {}
  opts.port = opts.host and process.free_port()
  return self:control("listen", nil, opts)
end

-- Like `listen`, but returns the listener as a server: an origin to which no client is connected.
function Server:another(opts)
  return server.attach(self:listen(opts))
end

-- The tag's latest request.
function Server:last(tag)
  local log = self:seen(tag).log
  return (assert(log[#log], "no request has arrived"))
end

return server

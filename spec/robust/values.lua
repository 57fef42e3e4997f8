-- Arguments for caller.lua. Each is made anew by a function, inside a task. Every URL is on the
-- test's server, and every path is inside the current folder.
local cluster = require("fanout.cluster")
local fanout = require("fanout")
local http = require("fanout.http")
local json = require("fanout.json")
local surface = require("spec.robust.surface")

local BASE = ("http://127.0.0.1:%d/status=200/"):format(host.port)
local STALLED = ("http://127.0.0.1:%d/size=1000,stall=body"):format(host.port)
local LONG = ("x"):rep(100000)

local values = { BASE = BASE }

-- Returns the object as a later finalizer finds it: after its own has run.
local function resurrected(make)
  local found
  local function bury()
    local box = {}
    box.guard = surface.on_collect(function()
      found = box.object
    end)
    box.object = make()
  end
  bury()
  collectgarbage()
  return found or make() -- the engine holds on to some objects
end

-- A function that raises after a while, so that it ends any loop that it drives.
local function finite(fn)
  local left = 20
  return function(...)
    left = left - 1
    return (left > 0 and fn or error)(...)
  end
end

local function yes()
  return true
end

values.objects = {
  task = function()
    return fanout.spawn(fanout.sleep, 0.001)
  end,
  future = fanout.future,
  controller = fanout.controller,
  signal = function()
    return fanout.signal.any({ fanout.controller().signal, fanout.signal.timeout(0.001) })
  end,
  alarm = function()
    return fanout.signal.timeout(0.001)
  end,
  process_signal = function()
    return fanout.signal.os("SIGUSR2")
  end,
  pool = function()
    return fanout.pool({ limit = 1, rate = 1000 })
  end,
  adaptive = function()
    return fanout.pool({ limit = 2, adaptive = true })
  end,
  channel = fanout.channel,
  buffered = function()
    local channel = fanout.channel(2)
    channel:send("text")
    return channel
  end,
  context = fanout.context,
  big = function()
    return json.decode("123456789012345678901")
  end,
  raw = function()
    return json.raw("[]")
  end,
  cluster = function()
    return cluster.pool({ name = "pool", limit = 1, connect = finite(yes) })
  end,
  budget = fanout.budget,
  breaker = fanout.breaker,
  mirrors = function()
    return fanout.mirrors({ BASE })
  end,
  client = function()
    return http.client({ base_url = BASE })
  end,
  response = function()
    return http.get(BASE)
  end,
  stream = function()
    return http.get(STALLED, { stream = true })
  end,
  socket = fanout.tcp,
  connected = function()
    local socket = fanout.tcp()
    socket:connect("127.0.0.1", host.port)
    return socket
  end,
  hooked_client = function()
    return http.client({ base_url = BASE, cookies = true, on_request = yes, on_done = yes })
  end,
  reader = function()
    return (select(4, fanout.fs.lines("file")))
  end,
  pieces = function()
    return fanout.fs.write("file", "text") and fanout.fs.open("file")
  end,
  new_file = function()
    return fanout.fs.create("new")
  end,
  error = function()
    return fanout.error("status", "planned")
  end,
}

-- An object, sometimes closed, settled or finalized.
function values.object(pick, name)
  local make, fate = values.objects[name], pick(12)
  if fate == 1 then
    return resurrected(make)
  end
  local object = make()
  for _, method in ipairs(fate <= 4 and surface.methods(object) or {}) do
    if method.name == ":close" or method.name == ":abort" or method.name == ":resolve" then
      method.call(object)
    end
  end
  return object
end

values.kinds = {}
for name in pairs(values.objects) do
  table.insert(values.kinds, name)
end
table.sort(values.kinds)

-- stylua: ignore
local PLAIN = {
  true, false, 0, 1, -1, 2, 0.5, -0.0, 1e-320, 0 / 0, 1 / 0, -1 / 0, 1e308, 2 ^ 31, 2 ^ 32, 2 ^ 53,
  2 ^ 63, -2 ^ 63, math.maxinteger or 2 ^ 64, math.mininteger or -2 ^ 64, 9.3e9,
  "", "file", "a\0b", "\r\n", "\255%s%n", "*a", "3", LONG, BASE, BASE .. LONG, BASE .. "\0", STALLED,
  io.stdin,
}

-- stylua: ignore
local OPTIONS = {
  "limit", "stagger", "timeout", "signal", "stop", "on_result", "on_failure", "ordered",
  "on_progress", "rate", "max_queue", "headers", "query", "body", "json", "form", "accept",
  "sha256", "verify", "connect_timeout", "idle_timeout", "max_body", "redirects", "tls",
  "http_version", "stream", "method", "url", "base_url", "attempts", "delay", "max_delay", "jitter",
  "attempt_timeout", "when", "budget", "on_retry", "ratio", "reserve", "failures", "cooldown",
  "lease", "release", "ca_file", "status", "error", "kind", "message", 1,
  "adaptive", "spread", "window", "on_change", "resume", "split", "decode", "file", "multipart",
  "length", "cookies", "on_request", "on_done", "ca", "cert", "key", "password", "server_name",
  "keep", "cwd", "env", "stdin", "on_line", "grace", "max_output", "chunks", "raw_headers",
}
values.OPTIONS = OPTIONS

-- `meddle` calls back into fanout; the functions and metamethods made here use it.
function values.wild(pick, meddle, depth)
  local function inner()
    return values.wild(pick, meddle, (depth or 0) + 1)
  end
  local kind = pick(depth == 2 and 9 or 16)
  if kind <= 6 then
    return pick(PLAIN)
  elseif kind == 7 then
    return nil
  elseif kind <= 9 then
    return values.object(pick, pick(values.kinds))
  elseif kind == 10 then
    return { inner(), inner(), inner() }
  elseif kind == 11 then
    return { [pick(OPTIONS)] = inner() }
  elseif kind == 12 then
    local cycle = { [1e9] = true, [0.5] = false }
    cycle[1], cycle[cycle] = cycle, cycle
    return pick(2) == 1 and cycle or coroutine.create(yes)
  end
  local first, second, raises = inner(), inner(), pick(3) == 1
  local fn = finite(function()
    meddle()
    if raises then
      error(first)
    end
    return first, second
  end)
  if kind <= 14 then
    return fn
  end
  local metatable =
    { __tostring = fn, __index = fn, __call = fn, __len = fn, __concat = fn, __eq = fn }
  return setmetatable({}, metatable)
end

-- Sound argument lists. Whichever a function accepts are the start for wild ones.
function values.shapes()
  local fn, signal = finite(yes), fanout.controller().signal
  return {
    {},
    { {} },
    { 1 },
    { fn, {} },
    { 1, fn },
    { signal, fn },
    { { signal } },
    { { fn, fn }, {} },
    { { 1, 2 }, fn, {} },
    { 1, { 1, 2 }, fn, {} },
    { { limit = 1 } },
    { { name = "pool", limit = 1, connect = fn } },
    { { url = BASE } },
    { { BASE }, {} },
    { { [BASE] = {} } },
    { BASE, {} },
    { BASE, "file", {} },
    { "file", "text", {} },
    { "file", fn },
    { "text", 1, 2 },
    { "*l", "text" },
    { "keepalive", true },
    { "SIGUSR2" },
    { '{"a":[1]}', { first = "/a/0" } },
    { "*", 0 },
  }
end

return values

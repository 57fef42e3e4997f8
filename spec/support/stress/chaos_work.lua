-- The leaves of the chaos run's trees. Each takes a request's plan. `finite` ones end by
-- themselves, so they may also be shielded, deferred or detached; `troubled` ones hang or fail.
local fanout = require("fanout")
local http = require("fanout.http")
local json = require("fanout.json")
local process = require("fanout.process")
local redis = require("nginx.redis")
local resty_http = require("fanout.compat.resty_http")
local rules = require("spec.support.stress.chaos_rules")

local PLANNED, require_that = rules.PLANNED, rules.require_that
local FILES = ngx.config.prefix() .. "files/"
local STALL = "/tag=stalled,stall=head"

require("fanout.compat").install("socket")
local luasocket = require("socket")

-- `shared` is a controller that any request may abort, and replace.
local work = { shared = fanout.controller() }

local function own(plan, value, what)
  return require_that(value == plan.token, what .. " gives our own token, not " .. tostring(value))
end

local function redis_call(plan, command, ...)
  local client = redis:new()
  assert(client:connect("127.0.0.1", plan.redis_port))
  local reply = assert(client[command](client, ...))
  assert(client:set_keepalive())
  return reply
end

local function echo(plan)
  return own(plan, redis_call(plan, "echo", plan.token), "Redis")
end

local function fetch(plan)
  return own(plan, assert(http.get(plan.origin .. "/body=" .. plan.token)).body, "a transfer")
end

-- ngx_lua holds no reference to a coroutine that waits, so the collector would take it.
local function in_coroutine(fn)
  return function(plan)
    local nested = coroutine.create(fn)
    plan.anchors[nested] = true
    return select(2, coroutine.resume(nested, plan))
  end
end

local hooked = http.client({
  on_request = function(req)
    req.token, req.mark_done = rules.token:get(), rules.once("on_done")
  end,
  on_done = function(req)
    -- A call may be cancelled before its on_request has run.
    if req.mark_done then
      req.mark_done()
      require_that(rules.token:get() == req.token, "on_done has its call's context")
    end
  end,
})

local function upload(plan)
  local pieces = { plan.token:sub(2), plan.token:sub(1, 1) }
  local function body()
    ngx.sleep(0.001)
    return table.remove(pieces)
  end
  local res = assert(hooked:post(plan.origin .. "/echo=true", { body = body }))
  return own(plan, res.body, "an upload")
end

local function stream(plan, script)
  return assert(hooked:get(plan.origin .. script, { stream = true }))
end

local function download(plan, script)
  return http.download(plan.origin .. script, FILES .. "downloaded")
end

local function start_tls(plan)
  local socket = fanout.tcp()
  assert(socket:connect("127.0.0.1", plan.tls_port))
  assert(socket:starttls({ ca_file = plan.ca_file }))
  assert(socket:send(("GET /body=%s HTTP/1.0\r\n\r\n"):format(plan.token)))
  local reply = socket:receive("*a")
  socket:close()
  return own(plan, reply and reply:match("%d+$"), "a TLS socket")
end

-- Like a library, it takes a cancellation for a failure like any other.
local function adapted_call(plan, command)
  local socket, err = luasocket.connect("127.0.0.1", tonumber(plan.redis_port))
  local reply
  if socket then
    socket:send(command .. "\r\n")
    socket:receive()
    reply, err = socket:receive()
    socket:close()
  end
  return fanout.yield() and (reply or err)
end

local shared_fetch = fanout.singleflight(function(key, origin)
  return http.get(origin .. "/delay=0.002,body=" .. key)
end)

local adaptive = fanout.pool({ limit = 16, adaptive = true })

local channel = fanout.channel()

local function receive()
  local value = assert(channel:receive())
  require_that(not value.received, "a channel gives each value once")
  value.received = true
  return true
end

work.finite = {
  fetch,
  echo,
  in_coroutine(echo),
  in_coroutine(fetch),
  upload,
  fanout.yield,
  function()
    return fanout.sleep(0.001)
  end,
  function()
    ngx.sleep(0.001)
    return true
  end,
  function(plan)
    return adaptive:run(fetch, plan)
  end,
  function(plan)
    local key = plan.token:sub(-1)
    return require_that(assert(shared_fetch(key, plan.origin)).body == key, "a shared run's key")
  end,
  function(plan)
    local res = assert(http.post(plan.origin .. "/echo=true", { json = { token = plan.token } }))
    return own(plan, assert(json.decode(res.body)).token, "JSON")
  end,
  function(plan)
    local res = stream(plan, "/body=data:" .. plan.token .. "%0A%0A")
    local event = res:events()()
    res:close()
    return own(plan, event.data, "an event")
  end,
  function(plan)
    local res, err = resty_http.new():request_uri(plan.origin .. "/body=" .. plan.token)
    return err == "cancelled" or own(plan, res and res.body or err, "the resty.http adapter")
  end,
  function(plan)
    local url = plan.origin .. "/body=" .. plan.token
    return own(plan, assert(fanout.all({ url, url }, http.get))[2].body, "http.get as a mapper")
  end,
}

local function stall(plan)
  return http.get(plan.origin .. STALL)
end

local function block(plan)
  -- Once its caller has been killed, nothing can kill a task in a cosocket, so that read must end.
  return redis_call(plan, "blpop", "never", plan.fate == "kill" and 0.05 or 0)
end

work.troubled = {
  stall,
  block,
  in_coroutine(stall),
  receive,
  function()
    return channel:send({})
  end,
  function(plan)
    return http.get(plan.origin .. "/reset=body,size=64")
  end,
  function(plan)
    pcall(stall, plan)
    return block(plan)
  end,
  function(plan)
    for _ in stream(plan, "/tag=stalled,stall=body,size=64"):lines() do
      fanout.yield()
    end
  end,
  function(plan)
    return resty_http.new():request_uri(plan.origin .. STALL)
  end,
  function(plan)
    return fanout.all({ plan.origin .. STALL }, http.get)
  end,
  function()
    return nil, PLANNED
  end,
  function()
    error(PLANNED, 0)
  end,
  function()
    local aborted = work.shared
    work.shared = fanout.controller()
    aborted:abort(PLANNED)
    return true
  end,
  function(plan)
    -- nginx refuses to end a request that has a subrequest pending.
    return plan.fate ~= "answer" or ngx.location.capture("/small").status
  end,
}

-- These take much longer than the rest, so they are picked seldom.
work.costly = {
  start_tls,
  function(plan)
    return download(plan, "/size=4096")
  end,
  function(plan)
    return download(plan, "/tag=stalled,stall=body,size=4096")
  end,
  function(plan)
    local mirrors = fanout.mirrors({ plan.origin .. "/status=503", plan.origin .. "/size=4096" })
    return mirrors:download("/file", FILES .. "resumed", { resume = true })
  end,
  function(plan)
    local client = http.client({ cookies = true })
    local url = plan.origin .. "/echo=true,headers=Set-Cookie%3Aa%3Db"
    local parts = { { name = "a", value = plan.token }, { name = "b", file = plan.ca_file } }
    local body = assert(client:post(url, { multipart = parts })).body
    return own(plan, body:match("\r\n\r\n(%d+)\r\n"), "a multipart form")
  end,
  function(plan)
    return own(plan, adapted_call(plan, "ECHO " .. plan.token), "the socket adapter")
  end,
  function(plan)
    return adapted_call(plan, "BLPOP never 0")
  end,
  function(plan)
    local file = assert(fanout.fs.create(FILES .. "created"))
    assert(file:write(plan.token))
    return file:commit()
  end,
  function(plan)
    return own(plan, assert(process.run({ "printf", plan.token })).stdout, "a program")
  end,
  function()
    return process.run({ "sleep", "3600" })
  end,
}

return work

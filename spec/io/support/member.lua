-- One process of a cluster, in or out of nginx. Each job notes in Redis when it began and ended,
-- as the upstream that the pool protects would see it.
local cluster = require("fanout.cluster")
local fanout = require("fanout")

local member = {}

local function cosocket_options(port, opts)
  function opts.connect()
    local client = require("nginx.redis"):new()
    local ok, err = client:connect("127.0.0.1", port)
    return ok and client, err
  end
  function opts.release(client)
    client:set_keepalive()
  end
end

function member.pool(port, opts)
  if rawget(_G, "ngx") then
    cosocket_options(port, opts)
  else
    opts.connect = require("spec.io.support.client")(port)
  end
  return cluster.pool(opts)
end

local NOTE = [[
local time = redis.call("TIME")
redis.call("SADD", "labels", ARGV[2])
return redis.call("RPUSH", KEYS[1], string.format("%s.%06d %s %s", time[1], time[2], unpack(ARGV)))
]]

-- Keeps the pool under load with jobs of `seconds`, until the key "stop" is set.
function member.load(port, opts, label, seconds)
  local pool, connect, idle = member.pool(port, opts), require("spec.io.support.client")(port), {}
  local stop = fanout.controller()
  local function job()
    local client = table.remove(idle) or connect()
    client:eval(NOTE, 1, "log", 1, label)
    fanout.sleep(seconds)
    client:eval(NOTE, 1, "log", -1, label)
    if client:exists("stop") then
      stop:abort()
    end
    table.insert(idle, client)
  end
  local _, err = fanout.each(os.time, job, { limit = pool, stop = stop.signal, timeout = 60 })
  assert(fanout.is_error(err, "aborted"), tostring(err))
end

return member

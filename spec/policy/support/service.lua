-- A simulated service with a fixed number of connections, and ways to load it. The benchmarks use
-- it too.
local fanout = require("fanout")

local service = {}

local Service = {}
Service.__index = Service

-- `capacity` calls are served at once, each in `latency` seconds, spread log-normally by `noise`.
-- The rest wait, or with `refusal` fail with a 503 after that many seconds. A share `flaky` of all
-- calls fails in that way whatever the load. The fields may be changed while it runs.
function service.new(opts)
  local self = { noise = 0, flaky = 0, seed = 20240229, connections = fanout.pool(opts.capacity) }
  for name, value in pairs(opts) do
    self[name] = value
  end
  return setmetatable(self, Service)
end

function Service:resize(capacity)
  self.capacity = capacity
  self.connections:resize(capacity)
end

-- On the virtual clock `fanout.random` spreads evenly, and so is not random enough for noise.
function Service:random()
  self.seed = self.seed * 48271.0 % 2147483647
  return self.seed / 2147483647
end

-- The mean is `latency`, whatever the noise.
function Service:duration()
  local normal = math.sqrt(-2 * math.log(self:random())) * math.cos(2 * math.pi * self:random())
  return self.latency * math.exp(self.noise * normal - self.noise ^ 2 / 2)
end

function Service:call()
  local full = self.refusal and self.connections:stats().active >= self.capacity
  if full or self:random() < self.flaky then
    fanout.sleep(self.refusal or self.latency)
    return nil,
      fanout.error(
        "status",
        "busy",
        { status = 503, retryable = true, retry_after = self.retry_after }
      )
  end
  return self.connections:run(fanout.sleep, self:duration())
end

local function expect_refusal(err)
  assert(err.status == 503, err)
end

-- Keeps `pool` full for `amount.seconds`, or for `amount.calls`. Gives the share of the service's
-- `throughput` that it got, its mean `latency` over the unloaded one, and the share `refused`.
function Service:load(pool, amount)
  local began, calls, served, waited = fanout.now(), 0, 0, 0
  assert(fanout.each(function()
    if calls ~= amount.calls and fanout.now() - began < (amount.seconds or math.huge) then
      calls = calls + 1
      return calls
    end
  end, function()
    local started = fanout.now()
    local ok, err = self:call()
    if ok then
      served, waited = served + 1, waited + fanout.now() - started
    end
    return ok, err
  end, { limit = pool, on_failure = expect_refusal }))
  return {
    throughput = served / (fanout.now() - began) / (self.capacity / self.latency),
    latency = waited / served / self.latency,
    refused = 1 - served / calls,
  }
end

return service

-- An adaptive pool beside AIMD and fixed limits, on simulated services and then over real sockets.
-- usage: lua5.4 bench/adaptive.lua, from the repository root, with fanout on the module path

local unpack = rawget(table, "unpack") or rawget(_G, "unpack")
local aimd = require("bench.adaptive.aimd")
local fanout = require("fanout")
local http = require("fanout.http")
local process = require("bench.harness.process")
local service = require("spec.policy.support.service")
local start_server = require("bench.mirrors.start")
local testing = require("fanout.testing")

local QUICK = os.getenv("BENCH_QUICK")
local CEILING, LATENCY = 500, 0.04

local function fixed(limit)
  return {
    "fixed " .. limit,
    function()
      return fanout.pool(limit)
    end,
  }
end

local WAYS = {
  {
    "adaptive",
    function()
      return fanout.pool({ limit = CEILING, adaptive = true })
    end,
  },
  {
    "AIMD",
    function()
      return aimd(CEILING)
    end,
  },
  fixed(16),
  fixed(64),
}

local function steady(amount)
  return function(upstream, make)
    return upstream:load(make(), amount)
  end
end

-- Measures from the moment of each change.
local function after(...)
  local changes = { ... }
  return function(upstream, make)
    local pool, result = make(), nil
    upstream:load(pool, { seconds = 3 })
    for _, change in ipairs(changes) do
      upstream:resize(change.capacity or upstream.capacity)
      upstream.latency = change.latency or upstream.latency
      result = upstream:load(pool, { seconds = change.seconds })
    end
    return result
  end
end

-- Gives four times the smallest share, so that 100% means a full and even use.
local function four_pools(upstream, make)
  local results = assert(fanout.all({ 0, 1, 2, 3 }, function(start)
    local pool = make()
    fanout.sleep(start)
    upstream:load(pool, { seconds = 10 - start })
    return upstream:load(pool, { seconds = 20 })
  end))
  table.sort(results, function(a, b)
    return a.throughput < b.throughput
  end)
  results[1].throughput, results[1].share = 4 * results[1].throughput, true
  return results[1]
end

local FALL, RETURN = { capacity = 20, seconds = 20 }, { capacity = 100, seconds = 10 }
local CASES = {
  { "capacity 10", 10, steady({ seconds = 10 }) },
  { "capacity 100", 100, steady({ seconds = 10 }) },
  { "capacity 300", 300, steady({ seconds = 10 }) },
  { "48,000 calls on 20", 20, steady({ calls = 48000 }) },
  { "100 falls to 20", 100, after(FALL) },
  { "and returns", 100, after(FALL, RETURN) },
  { "3 times slower", 30, after({ latency = 3 * LATENCY, seconds = 45 }) },
  { "least of 4 pools, x4", 80, four_pools },
}

local function heading(title)
  io.write(("%-24s"):format(title))
  for _, way in ipairs(WAYS) do
    io.write(("%21s"):format(way[1]))
  end
  print()
end

---@param measure fun(make: function, name: string): table
local function row(title, refuses, measure)
  local ours
  io.write(("  %-22s"):format(title))
  for _, way in ipairs(WAYS) do
    local result = measure(way[2], way[1])
    ours = ours or result
    local cell = "  %5.0f%% %5.2fx %4.1f%%"
    io.write(cell:format(100 * result.throughput, result.latency, 100 * result.refused))
  end
  local met = ours.throughput >= (refuses and 0.85 or 0.9)
    and ours.latency <= 1.5
    and ours.refused <= 0.02
  print(ours.share and "" or met and "  met" or "  missed")
end

local function simulated(refuses)
  heading(refuses and "simulated, refuses" or "simulated, queues")
  for index = 1, QUICK and 2 or #CASES do
    local title, capacity, run = unpack(CASES[index])
    row(title, refuses, function(make)
      local refusal = refuses and LATENCY / 4 or nil
      local opts = { capacity = capacity, latency = LATENCY, noise = 0.2, refusal = refusal }
      return testing.run(run, service.new(opts), make)
    end)
  end
end

local function over_sockets()
  local base = start_server("bench/adaptive/server.lua")
  heading("real sockets")
  for _, when_full in ipairs({ "queue", "refuse" }) do
    row("capacity 30, " .. when_full .. "s", when_full == "refuse", function(make, name)
      local upstream = service.new({ capacity = 30, latency = LATENCY })
      local url = ("%s/%s-%s/30/%.0f/%s"):format(base, name, when_full, LATENCY * 1000, when_full)
      function upstream.call()
        return http.get(url)
      end
      return upstream:load(make(), { seconds = QUICK and 1 or 6 })
    end)
  end
end

print("each cell: share of the service's throughput, latency over the unloaded one, calls refused")
print("targets: 90% at 1.5x where it queues, 85% with 2% refused where it refuses")
simulated(false)
simulated(true)
assert(process.scope(over_sockets))

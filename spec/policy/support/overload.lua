-- Three mirrors of limited capacity, which all get three times slower while calls keep arriving.
-- The benchmarks use it too.
local fanout = require("fanout")
local service = require("spec.policy.support.service")

local NAMES = { "a", "b", "c" }
local LATENCY, CAPACITY, TIMEOUT = 0.02, 8, 0.3

-- Like most servers, these finish a request whose caller has left.
local function simulated()
  local mirrors = {}
  for index, name in ipairs(NAMES) do
    mirrors[name] = service.new({ capacity = CAPACITY, noise = 0.4, seed = index * 1000003 })
  end
  return function(name, _, latency)
    mirrors[name].latency = latency
    return fanout.detach(mirrors[name].call, mirrors[name]):wait()
  end
end

-- `make(names)` returns a function `(ask, timeout)` that gets one answer through `ask(name)`.
-- The calls need `opts.load` of all three mirrors' capacity, for the `opts.seconds` that those are
-- slow. `opts.serve(name, capacity, latency)` replaces the simulated mirrors.
-- Returns, for that time, the share of calls that `failed`, the `requests` for each call, and the
-- sorted `latencies`.
return function(make, opts)
  local serve, latency = opts.serve or simulated(), LATENCY
  local requests, failed, latencies = 0, 0, {}
  local function ask(name)
    requests = requests + 1
    return serve(name, CAPACITY, latency)
  end
  local call, arrivals = make(NAMES), service.new({ capacity = 1 })
  local function timed_call()
    local started = fanout.now()
    if not call(ask, TIMEOUT) then
      failed = failed + 1
    end
    latencies[#latencies + 1] = fanout.now() - started
  end
  local function arrive_for(seconds)
    local began, offset = fanout.now(), 0
    while offset < seconds do
      offset = offset - math.log(arrivals:random()) * LATENCY / CAPACITY / opts.load
      fanout.sleep(began + offset - fanout.now())
      fanout.spawn(timed_call)
    end
  end

  fanout.run(arrive_for, 3)
  requests, failed, latencies, latency = 0, 0, {}, 3 * LATENCY
  fanout.run(arrive_for, opts.seconds)
  fanout.sleep(1) -- for the mirrors to finish what was abandoned
  table.sort(latencies)
  return { failed = failed / #latencies, requests = requests / #latencies, latencies = latencies }
end

-- Latency and load of three ways to ask three real mirrors that sometimes stall.
-- usage: lua5.4 bench/mirrors.lua, from the repository root, with fanout on the module path
--
-- Calls arrive at a fixed rate, so a stall does not hold later calls back, and the three ways run
-- at the same time against the same mirrors. Every attempt counts as a request, even a refused one.

local fanout = require("fanout")
local http = require("fanout.http")
local process = require("bench.harness.process")

local QUICK = os.getenv("BENCH_QUICK")
local CALLS, RATE = QUICK and 600 or 1200, 300
local CHECKED = { sha256 = "2689367b205c16ce32ed4200942b8b8b1e262dfc70d9bc9fbc77c49699a4f1df" }
local LEAST_GAIN, MOST_REQUESTS = 10, 1.15

---@param urls string[]
---@param opts table? for `fanout.any`
---@return fun(): string?, integer call gives the winner and the number of requests
local function with_any(urls, opts)
  return function()
    local requests = 0
    local res, winner = fanout.any(urls, function(base)
      requests = requests + 1
      local res, err = http.get(base .. "/file", CHECKED)
      return res, err or base
    end, opts)
    return res and winner, requests
  end
end

---@param urls string[]
---@return fun(): string?, integer call
local function with_mirrors(urls)
  local mirrors = fanout.mirrors(urls)
  return function()
    local res, err = mirrors:get("/file", CHECKED)
    return res and res.mirror, #(res or err).attempts
  end
end

---@param call function
---@param first string the mirror whose wins to count
---@return table
local function measure(call, first)
  local latencies, result = {}, { requests = 0, failed = 0, first_won = 0 }
  fanout.run(function()
    local began = fanout.now()
    for index = 1, CALLS do
      fanout.sleep(began + index / RATE - fanout.now())
      fanout.spawn(function()
        local started = fanout.now()
        local winner, requests = call()
        table.insert(latencies, (fanout.now() - started) * 1000)
        result.requests = result.requests + requests
        result.failed = result.failed + (winner and 0 or 1)
        result.first_won = result.first_won + (winner == first and 1 or 0)
      end)
    end
  end)
  table.sort(latencies)
  result.p50, result.p99 = latencies[math.ceil(CALLS * 0.5)], latencies[math.ceil(CALLS * 0.99)]
  result.requests = result.requests / CALLS
  return result
end

local function verdict(met)
  return met and "met" or "missed"
end

---@param title string
---@param urls string[]
---@param midway function?
---@return boolean correct
local function scenario(title, urls, midway)
  local ways = {
    { name = "in turn", call = with_any(urls, { limit = 1 }) },
    { name = "race all", call = with_any(urls) },
    { name = "mirrors", call = with_mirrors(urls) },
  }
  local results = assert(fanout.run(function()
    if midway then
      fanout.spawn(function()
        fanout.sleep(CALLS / RATE / 2)
        return midway()
      end)
    end
    return fanout.all(ways, function(way)
      return measure(way.call, urls[1])
    end)
  end))

  local failed = 0
  print(("%-28s %9s %9s %14s %7s"):format(title, "p50 ms", "p99 ms", "requests/call", "failed"))
  for index, result in ipairs(results) do
    local row = "  %-26s %9.1f %9.1f %14.2f %7d"
    print(row:format(ways[index].name, result.p50, result.p99, result.requests, result.failed))
    failed = failed + result.failed
  end

  local ours, gain = results[3], results[1].p99 / results[3].p99
  local met = gain >= LEAST_GAIN and ours.requests <= MOST_REQUESTS
  local summary = "  p99 %.0fx lower than in turn (target %dx), at most %.2f requests a call: %s"
  print(summary:format(gain, LEAST_GAIN, MOST_REQUESTS, verdict(met)))
  if midway then
    local again = "  the recovered mirror won %d of the last %d calls: %s"
    print(again:format(ours.first_won, CALLS / 2, verdict(ours.first_won > 0)))
  end
  return failed == 0
end

local function main()
  local server = process.start({ "lua5.4", "bench/mirrors/server.lua" }, process.server_cpu)
  while not server.output[1] do
    assert(not server.ended, table.concat(server.errors))
    require("luv").run("once")
  end
  local a, b, c, wrong, dead = server.output[1]:match(("(%S+)%s"):rep(5))

  print(("%d calls at %d a second; answers take 20 ms, and 5%% stall for 2 s"):format(CALLS, RATE))
  local correct = scenario("three good mirrors", { a, b, c })
  if not QUICK then
    correct = scenario("the first is dead", { dead, b, c }) and correct
    correct = scenario("the first is wrong", { wrong, b, c }) and correct
    correct = scenario("the first recovers midway", { dead, b, c }, function()
      return http.get(b .. "/revive")
    end) and correct
  end
  return correct
end

os.exit(main())

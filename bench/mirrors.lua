-- Latency and load of the ways to ask three real mirrors that sometimes stall, or are overloaded.
-- usage: lua5.4 bench/mirrors.lua, from the repository root, with fanout on the module path
--
-- Calls arrive at a fixed rate, so a stall does not hold later calls back, and the ways run
-- at the same time against the same mirrors. Every attempt counts as a request, even a refused one.

local fanout = require("fanout")
local http = require("fanout.http")
local overload = require("spec.policy.support.overload")
local start_server = require("bench.mirrors.start")

local QUICK = os.getenv("BENCH_QUICK")
local CALLS, RATE = QUICK and 600 or 1200, 300
local CHECKED = { sha256 = "2689367b205c16ce32ed4200942b8b8b1e262dfc70d9bc9fbc77c49699a4f1df" }
local LEAST_GAIN, MOST_REQUESTS = 10, 1.15
local STAGGER = 0.03 -- as someone who had measured these mirrors would set it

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
    { name = "any, stagger 30 ms", call = with_any(urls, { stagger = STAGGER }) },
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

  local ours, gain = results[#ways], results[1].p99 / results[#ways].p99
  local met = gain >= LEAST_GAIN and ours.requests <= MOST_REQUESTS
  local summary = "  p99 %.0fx lower than in turn (target %dx), at most %.2f requests a call: %s"
  print(summary:format(gain, LEAST_GAIN, MOST_REQUESTS, verdict(met)))
  if midway then
    local again = "  the recovered mirror won %d of the last %d calls: %s"
    print(again:format(ours.first_won, CALLS / 2, verdict(ours.first_won > 0)))
  end
  return failed == 0
end

---@param opts table? for `fanout.mirrors`
local function asking_mirrors(opts)
  return function(names)
    local mirrors = fanout.mirrors(names, opts)
    return function(ask, timeout)
      return mirrors:call(ask, { timeout = timeout })
    end
  end
end

local function round_robin(names)
  local turn = 0
  return function(ask, timeout)
    turn = turn + 1
    return fanout.timeout(timeout, ask, names[turn % #names + 1])
  end
end

local function staggered(names)
  return function(ask, timeout)
    return fanout.any(names, ask, { stagger = STAGGER, timeout = timeout })
  end
end

-- Each way has mirrors of its own here, and runs alone, since one can swamp the client too.
local function overloaded()
  local base, failed = start_server("bench/adaptive/server.lua"), {}
  print("all get 3 times slower, and the calls then need 85% of all three; the timeout is 300 ms")
  print(
    ("%-28s %9s %9s %14s %7s"):format("an overload", "p50 ms", "p99 ms", "requests/call", "failed")
  )
  for index, way in ipairs({
    { "round robin", round_robin },
    { "mirrors", asking_mirrors() },
    { "mirrors, spread", asking_mirrors({ spread = true }) },
    { "any, stagger 30 ms", staggered },
  }) do
    local result = overload(way[2], {
      load = 0.85,
      seconds = QUICK and 1 or 8,
      serve = function(name, capacity, latency)
        return http.get(
          ("%s/%s%d/%d/%.0f/queue"):format(base, name, index, capacity, latency * 1000)
        )
      end,
    })
    local sorted = result.latencies
    local p50, p99 = sorted[math.ceil(#sorted * 0.5)], sorted[math.ceil(#sorted * 0.99)]
    local row = "  %-26s %9.1f %9.1f %14.2f %6.1f%%"
    print(row:format(way[1], p50 * 1000, p99 * 1000, result.requests, result.failed * 100))
    failed[index] = result.failed
  end
  print(
    "  at most 1% more failed than with round robin: " .. verdict(failed[2] <= failed[1] + 0.01)
  )
end

local function main()
  local a, b, c, wrong, dead = start_server("bench/mirrors/server.lua"):match(("(%S+)%s*"):rep(5))

  print(("%d calls at %d a second; answers take 20 ms, and 5%% stall for 2 s"):format(CALLS, RATE))
  local correct = scenario("three good mirrors", { a, b, c })
  if not QUICK then
    correct = scenario("the first is dead", { dead, b, c }) and correct
    correct = scenario("the first is wrong", { wrong, b, c }) and correct
    correct = scenario("the first recovers midway", { dead, b, c }, function()
      return http.get(b .. "/revive")
    end) and correct
  end
  overloaded()
  return correct
end

os.exit(main())

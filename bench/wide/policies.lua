-- Wide cases: policies, the test kit, progress and traces.

local check = require("fanout.check")
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("bench.wide.kit")
local testing = require("fanout.testing")

local pause, list, times = kit.pause, kit.list, kit.times

local function fail_once(attempt)
  return attempt > 1 or nil, "refused"
end

local function names(count)
  return list(count, function(index)
    return ("http://mirror%d.test"):format(index)
  end)
end

local cases = kit.cases()

cases.count(
  "retry, first attempt succeeds",
  10000,
  kit.in_turn(function()
    return fanout.retry(pause)
  end)
)

cases.count("retry, one retry each, budget", 5000, function(count)
  local options = { delay = 0, budget = fanout.budget({ ratio = 1, reserve = 100 }) }
  return fanout.each(list(count), function()
    return fanout.retry(fail_once, options)
  end)
end)

cases.count("retry, attempts of one call", 5000, function(count)
  return fanout.retry(function(attempt)
    return attempt == count and attempt or nil, "refused"
  end, { attempts = count, delay = 0 })
end)

cases.count("breaker, closed", 10000, function(count)
  local breaker = fanout.breaker({})
  return times(count, function()
    return breaker:run(pause)
  end)
end)

cases.count("breaker, open", 10000, function(count)
  local breaker = fanout.breaker({ failures = 1 })
  return times(count, function()
    return not breaker:run(kit.fail) and breaker:state() == "open"
  end)
end)

cases.count("breaker, with a ratio", 10000, function(count)
  local breaker = fanout.breaker({ ratio = 0.5 })
  return times(count, function()
    return breaker:run(pause)
  end)
end)

cases.count("breaker, window and on_change", 5000, function(count)
  local opened = 0
  local function on_change(state)
    opened = opened + (state == "open" and 1 or 0)
  end
  return testing.run(function()
    local breaker =
      fanout.breaker({ failures = 1, window = 60, cooldown = 1, on_change = on_change })
    times(count, function()
      breaker:run(kit.fail)
      fanout.sleep(2)
      assert(breaker:run(pause))
    end)
    return opened
  end)
end)

cases.count("excuse, inside a breaker", 10000, function(count)
  local breaker = fanout.breaker({ failures = 1 })
  return times(count, function()
    return not breaker:run(fanout.excuse, kit.fail) and breaker:state() == "closed"
  end)
end)

cases.count("check.options and argument", 20000, function(count)
  local read_options = check.options("poll", { every = check.seconds, when = check.callback })
  return times(count, function(index)
    check.argument("poll", "url", "/", check.string)
    return read_options({ every = index, when = pause }).every == index
  end)
end)

cases.count("adaptive pool, map", 10000, function(count)
  return #assert(fanout.pool({ limit = 64, adaptive = true }):map(list(count), pause))
end)

cases.count("singleflight, eight callers a run", 10000, function(count)
  local shared = fanout.singleflight(pause)
  return fanout.each(list(count), function(index)
    return shared(index % 8)
  end)
end)

cases.count("mirrors:call, spread", 2000, function(count)
  local mirrors = fanout.mirrors(names(3), { spread = true })
  return fanout.each(list(count), function()
    return mirrors:call(pause)
  end)
end)

cases.shape("mirrors:update, per mirror", 30, 5, function(count)
  local urls = names(count)
  local mirrors = fanout.mirrors(urls)
  for _ = 1, 20 do
    mirrors:update(urls)
  end
  return #mirrors:stats()
end)

cases.count("mirrors:call, three mirrors", 2000, function(count)
  local mirrors = fanout.mirrors(names(3))
  return fanout.each(list(count), function()
    return mirrors:call(pause)
  end)
end)

cases.shape("mirrors:call and stats, per mirror", 30, 5, function(count)
  local mirrors = fanout.mirrors(names(count))
  assert(times(20, function()
    return mirrors:call(pause)
  end) == 20)
  return #mirrors:stats()
end)

cases.count("mirrors:get", 1000, function(count, servers)
  local mirrors = fanout.mirrors({ servers.url, servers.url .. "/item" })
  return fanout.each(list(count), function(index)
    return mirrors:get("/item/" .. index)
  end)
end)

cases.count("mirrors:download", 50, function(count, servers)
  local mirrors = fanout.mirrors({ servers.url })
  return times(count, function()
    return mirrors:download("/item/1", kit.scratch("mirrored"))
  end)
end)

cases.count("testing.run, virtual sleeps", 10000, function(count)
  return testing.run(fanout.each, list(count), function(index)
    return fanout.sleep(index % 97)
  end)
end)

cases.count("testing.http, as many routes", 500, function(count)
  return testing.run(function()
    local bases, routes = names(count), {}
    for _, base in ipairs(bases) do
      routes[base .. "/*"] = { body = base, delay = 1 }
    end
    local log = testing.http(routes)
    assert(fanout.each(bases, function(base)
      return assert(http.get(base .. "/a").body == base)
    end))
    return #log
  end)
end)

cases.count("progress", 20000, function(count)
  return fanout.each(list(count), pause, { on_progress = fanout.progress("items") })
end)

cases.count("trace, per task", 5000, function(count)
  return fanout.trace(kit.scratch("trace.json"), fanout.each, list(count), pause)
end)

return cases

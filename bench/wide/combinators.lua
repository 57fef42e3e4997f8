-- Wide cases: combinators and pools.

local fanout = require("fanout")
local kit = require("bench.wide.kit")
local testing = require("fanout.testing")

local pause, list, times = kit.pause, kit.list, kit.times
local UNLIMITED = { limit = math.huge }

local function each_with(options)
  return function(count)
    return fanout.each(list(count), pause, options)
  end
end

local function ignore() end

---Starts `count` callers that queue on `pool`, whose only slot is held until the gate opens.
local function queue_up(pool, count, options)
  local gate = fanout.future()
  kit.crowd(1, function()
    return pool:run(gate.wait, gate)
  end)
  local tasks = kit.crowd(count, function()
    return options and pool:map({ 1, 2 }, pause, options) or pool:run(pause)
  end)
  return gate, tasks
end

local cases = kit.cases()

cases.count("all, default limit", 20000, function(count)
  return #fanout.all(list(count), pause)
end)

cases.count("all, no limit", 10000, function(count)
  return #fanout.all(list(count), pause, UNLIMITED)
end)

cases.count(
  "all of three, in turn",
  10000,
  kit.in_turn(function()
    return fanout.all({ pause, pause, pause })
  end)
)

cases.count("all, named entries", 10000, function(count)
  local work = {}
  for index = 1, count do
    work["name" .. kit.scatter(count, index)] = pause
  end
  local results = fanout.all(work)
  return times(count, function(index)
    return results["name" .. index]
  end)
end)

cases.count("all of tasks", 10000, function(count)
  return #fanout.all(list(count, function()
    return fanout.spawn(pause)
  end))
end)

cases.count("all of futures", 10000, function(count)
  local futures = list(count, function()
    return fanout.future()
  end)
  fanout.spawn(times, count, function(index)
    futures[kit.scatter(count, index)]:resolve(1)
  end)
  return #fanout.all(futures)
end)

cases.count("all, the last entry fails", 10000, function(count)
  return select(
    3,
    fanout.all(list(count), function(index)
      return (index < count and kit.hang or kit.fail)()
    end, UNLIMITED)
  )
end)

cases.count("all_settled, a third raise", 5000, function(count)
  local outcomes = fanout.all_settled(list(count), function(index)
    return assert(pause(index % 3 > 0))
  end)
  return times(count, function(index)
    return outcomes[index].status == (index % 3 > 0 and "fulfilled" or "rejected")
  end)
end)

cases.count("race, one wide", 10000, function(count)
  return fanout.race(list(count), function(index)
    return index < count and kit.hang() or index
  end)
end)

cases.count("any, all fail", 10000, function(count)
  return #select(2, fanout.any(list(count), kit.fail)).errors
end)

cases.count("any, staggered failover", 10000, function(count)
  return fanout.any(list(count), function(index)
    return index == count and index or nil, "refused"
  end, { stagger = 3600 })
end)

cases.count("some, half of the entries", 5000, function(count)
  return #fanout.some(count, list(2 * count), pause)
end)

cases.count("each, iterator that waits", 10000, function(count)
  local pulled = 0
  return fanout.each(function()
    pulled = pulled + 1
    return pulled <= count and pause(pulled) or nil
  end, pause)
end)

cases.count("each, on_result that waits", 10000, each_with({ on_result = pause }))

cases.count("each, on_failure", 10000, function(count)
  local failed = 0
  fanout.each(list(count), kit.fail, {
    on_failure = function()
      failed = failed + 1
    end,
  })
  return failed
end)

cases.count("each, ordered, ending scattered", 10000, function(count)
  return fanout.each(list(count), function(index)
    return fanout.sleep(kit.scatter(count, index) / count * 0.02)
  end, { limit = count, ordered = true, on_result = ignore })
end)

cases.count(
  "each, timeout, signal and stop",
  20000,
  each_with({
    timeout = 3600,
    signal = fanout.controller().signal,
    stop = fanout.controller().signal,
  })
)

cases.count("each, on_progress", 20000, each_with({ on_progress = ignore }))

cases.count(
  "pool and stats",
  20000,
  kit.in_turn(function()
    return fanout.pool(4):stats().limit == 4
  end)
)

cases.count("pool:map", 20000, function(count)
  return #fanout.pool(16):map(list(count), pause)
end)

cases.count("pool:map, with a rate", 10000, function(count)
  return #fanout.pool({ limit = 16, rate = 1e7 }):map(list(count), pause)
end)

cases.count("pool:run, waiters on one pool", 10000, function(count)
  local gate, tasks = queue_up(fanout.pool(1), count)
  gate:resolve(true)
  return kit.collect(tasks)
end)

cases.count("pool:map, batches on one pool", 5000, function(count)
  local gate, tasks = queue_up(fanout.pool(1), count, {})
  gate:resolve(true)
  return kit.collect(tasks)
end)

cases.count("pool:run, as many holders", 5000, function(count)
  local pool, gate = fanout.pool(count), fanout.future()
  local function enter()
    return pool:run(gate.wait, gate)
  end
  kit.crowd(count, enter)
  local waiters = kit.crowd(count, enter)
  gate:resolve(true)
  return kit.collect(waiters)
end)

cases.count("pool:run, holders that re-enter", 1000, function(count)
  local pool, gate = fanout.pool(count + 1), fanout.future()
  kit.crowd(1, function()
    return pool:run(gate.wait, gate)
  end)
  local holders = kit.crowd(count, function()
    return pool:run(function()
      while pool:stats().active <= count and pool:stats().queued == 0 do
        pause()
      end
      return pool:run(pause)
    end)
  end)
  while pool:stats().queued < count do
    pause()
  end
  gate:resolve(true)
  return kit.collect(holders)
end)

cases.count("pool:run, waiters aborted", 10000, function(count)
  local gate, tasks = queue_up(fanout.pool(1), count)
  times(count, function(index)
    tasks[kit.scatter(count, index)]:abort()
  end)
  gate:resolve(true)
  return kit.collect(tasks, "aborted")
end)

cases.count("pool:resize, by one", 10000, function(count)
  local pool = fanout.pool(1)
  local gate, tasks = queue_up(pool, count)
  times(count, function(index)
    pool:resize(index + 1)
  end)
  gate:resolve(true)
  return kit.collect(tasks)
end)

cases.count("pool:pause, resize{} and queued", 10000, function(count)
  local pool = fanout.pool(1)
  local gate, tasks = queue_up(pool, count)
  fanout.sleep(0.02) -- past a tick of the coarse clock that `queued` reads
  times(count, function(index)
    pool:pause(0.001)
    pool:resize({ limit = index + 1, rate = 1e7 })
  end)
  gate:resolve(true)
  local done = kit.collect(tasks)
  return fanout.queued() > 0 and done
end)

cases.count("timeout that names the running", 10000, function(count)
  return testing.run(function()
    return #select(2, fanout.all(list(count), kit.hang, { limit = count, timeout = 1 })).running
  end)
end)

return cases

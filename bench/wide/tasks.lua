-- Wide cases: tasks, timers, futures and errors.

local fanout = require("fanout")
local kit = require("bench.wide.kit")

local pause, times, in_turn = kit.pause, kit.times, kit.in_turn

local function zero()
  return pause(0)
end

local function nested(wrap)
  return function(depth)
    return kit.nest(depth, wrap, zero)
  end
end

local cases = kit.cases()

cases.count(
  "run",
  10000,
  in_turn(function()
    return fanout.run(pause)
  end)
)

cases.count("yield", 50000, in_turn(pause))

cases.count(
  "sleep(0)",
  10000,
  in_turn(function()
    return fanout.sleep(0)
  end)
)

cases.count("now", 50000, in_turn(fanout.now))

cases.count("epoch", 50000, in_turn(fanout.epoch))

cases.count(
  "spawn and wait, in turn",
  10000,
  in_turn(function()
    return fanout.spawn(pause):wait()
  end)
)

cases.count("spawn all, then wait", 10000, function(count)
  return kit.collect(kit.crowd(count, pause))
end)

cases.count(
  "detach and wait",
  1000,
  in_turn(function()
    return fanout.detach(pause):wait()
  end)
)

cases.count("sleep, scattered deadlines", 10000, function(count)
  return kit.collect(kit.crowd(count, function(index)
    return fanout.sleep(kit.scatter(count, index) / count * 0.02)
  end))
end)

cases.count("task:abort and done, scattered", 10000, function(count)
  local tasks = kit.crowd(count, kit.hang)
  for index = 1, count do
    local task = tasks[kit.scatter(count, index)]
    assert(not task:done())
    task:abort()
  end
  return kit.collect(tasks, "aborted")
end)

cases.count("waiters on one task", 10000, function(count)
  local gate = fanout.future()
  local task = fanout.spawn(gate.wait, gate)
  local waiters = kit.crowd(count, function()
    return task:wait({ timeout = 3600 })
  end)
  gate:resolve(true)
  return kit.collect(waiters)
end)

cases.count("timeout that fires", 10000, function(count)
  return kit.collect(kit.crowd(count, function()
    return fanout.is_error(select(2, fanout.timeout(0.01, kit.hang)), "timeout")
  end))
end)

cases.count("defer, on one task", 10000, function(count)
  local ran = 0
  local function cleanup()
    ran = ran + 1
  end
  fanout.run(times, count, function()
    fanout.defer(cleanup)
  end)
  return ran
end)

cases.count("defer with a timeout", 10000, function(count)
  local options = { timeout = 60 }
  return fanout.each(kit.list(count), function()
    fanout.defer(pause, options)
  end)
end)

cases.count("defer that waits, on cancellation", 5000, function(count)
  local ran = 0
  local function cleanup()
    pause()
    ran = ran + 1
  end
  fanout.run(function()
    kit.crowd(count, function()
      fanout.defer(cleanup)
      kit.hang()
    end)
    return kit.fail()
  end)
  return ran
end)

cases.count(
  "shield",
  20000,
  in_turn(function()
    return fanout.shield(pause)
  end)
)

cases.count(
  "pcall",
  20000,
  in_turn(function()
    return fanout.pcall(pause)
  end)
)

cases.count(
  "raise across tasks, traceback",
  2000,
  in_turn(function()
    local _, err = pcall(fanout.run, error, {})
    return fanout.traceback(err)
  end)
)

cases.count("on_error", 2000, function(count)
  local reported = 0
  local previous = fanout.on_error(function()
    reported = reported + 1
  end)
  times(count, function()
    fanout.signal.aborted():on_abort(error)
  end)
  fanout.on_error(previous)
  return reported
end)

cases.count(
  "error and is_error",
  20000,
  in_turn(function()
    return fanout.is_error(fanout.error("invalid", "unusable", { url = "/" }), "invalid")
  end)
)

cases.count(
  "future, resolve or reject",
  20000,
  in_turn(function(index)
    local future = fanout.future()
    future[index % 2 == 0 and "resolve" or "reject"](future, index)
    local value, err = future:wait()
    return (value or err) == index
  end)
)

cases.count("waiters on one future", 10000, function(count)
  local future = fanout.future()
  local waiters = kit.crowd(count, function()
    return future:wait()
  end)
  future:resolve(true)
  return kit.collect(waiters)
end)

cases.count("stats, among as many tasks", 5000, function(count)
  return kit.collect(kit.crowd(count, function()
    return pause(fanout.stats().tasks > 0)
  end))
end)

cases.count("dump, per task", 2000, function(count)
  local gate = fanout.future()
  local tasks = kit.crowd(count, function()
    return gate:wait()
  end)
  assert(#fanout.dump() > 0)
  gate:resolve(true)
  return kit.collect(tasks)
end)

cases.shape("nested run, per level", 100, 50, nested(fanout.run))

cases.shape(
  "nested timeout, per level",
  100,
  50,
  nested(function(inner)
    return fanout.timeout(3600, inner)
  end)
)

cases.shape(
  "nested race, per level",
  100,
  50,
  nested(function(inner)
    return fanout.race({ inner, kit.hang })
  end)
)

cases.shape(
  "nested with, per level",
  100,
  50,
  nested(function(inner)
    return fanout.with(fanout.signal.current(), inner)
  end)
)

cases.shape(
  "nested pool:run, per level",
  100,
  50,
  nested(function(inner)
    return fanout.pool(1):run(inner)
  end)
)

cases.shape("nested cancellation, per level", 100, 50, function(depth)
  local bottom, unwound = fanout.future(), 0
  local function level(inner)
    fanout.defer(function()
      unwound = unwound + 1
    end)
    return inner()
  end
  fanout.race({
    bottom,
    function()
      return kit.nest(depth, function(inner)
        return fanout.run(level, inner)
      end, function()
        bottom:resolve(true)
        kit.hang()
      end)
    end,
  })
  return unwound
end)

return cases

-- Wide cases: abort signals.

local fanout = require("fanout")
local kit = require("bench.wide.kit")

local signal, list, times = fanout.signal, kit.list, kit.times

local function count_aborted(signals)
  return times(#signals, function(index)
    return signals[index].aborted
  end)
end

---A case's body in which one abort ends `count` calls of `wait`.
local function stopped_together(wait)
  return function(count)
    local controller = fanout.controller()
    local tasks = kit.crowd(count, function()
      return fanout.is_error(select(2, wait(controller.signal)), "aborted")
    end)
    controller:abort()
    return kit.collect(tasks)
  end
end

local cases = kit.cases()

cases.count(
  "controller and abort",
  20000,
  kit.in_turn(function(index)
    local controller = fanout.controller()
    controller:abort(index)
    return controller.signal.reason == index
  end)
)

cases.count(
  "signal.aborted",
  20000,
  kit.in_turn(function()
    return signal.aborted().aborted
  end)
)

cases.count(
  "signal.current",
  10000,
  kit.in_turn(function()
    return fanout.run(signal.current)
  end)
)

cases.count(
  "signal.os",
  1000,
  kit.in_turn(function()
    return not signal.os("SIGTERM").aborted
  end)
).standalone =
  true

cases.count("listeners on one signal", 10000, function(count)
  local controller, called = fanout.controller(), 0
  times(count, function()
    controller.signal:on_abort(function()
      called = called + 1
    end)
  end)
  controller:abort()
  return called
end)

cases.count("listeners removed, scattered", 10000, function(count)
  local controller, removed = fanout.controller(), count
  local removers = list(count, function()
    return controller.signal:on_abort(function()
      removed = removed - 1
    end)
  end)
  times(count, function(index)
    removers[kit.scatter(count, index)]()
  end)
  controller:abort()
  return removed
end)

cases.count(
  "waiters on one signal",
  10000,
  stopped_together(function(stop)
    return stop:wait()
  end)
)

cases.count(
  "with, on one signal",
  10000,
  stopped_together(function(stop)
    return fanout.with(stop, kit.hang)
  end)
)

cases.count("signal.any, from one signal", 10000, function(count)
  local controller = fanout.controller()
  local derived = list(count, function()
    return signal.any({ controller.signal })
  end)
  controller:abort()
  return count_aborted(derived)
end)

cases.count("signal.any, dropped", 20000, function(count)
  local inputs = { fanout.controller().signal }
  return times(count, function()
    return signal.any(inputs)
  end)
end)

cases.count("signal.any, one wide", 10000, function(count)
  local controllers = list(count, function()
    return fanout.controller()
  end)
  local any = signal.any(list(count, function(index)
    return controllers[index].signal
  end))
  controllers[count]:abort(count)
  return any.reason
end)

cases.shape("signal.any, chained, per link", 100, 50, function(depth)
  local controller = fanout.controller()
  local last = controller.signal
  local chain = list(depth, function()
    last = signal.any({ last })
    return last
  end)
  controller:abort()
  return count_aborted(chain)
end)

cases.count("signal.timeout, timers that fire", 100000, function(count)
  local signals = list(count, function(index)
    return signal.timeout(kit.scatter(count, index) / count * 0.02)
  end)
  signal.timeout(0.02):wait()
  return count_aborted(signals)
end)

return cases

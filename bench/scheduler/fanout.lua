-- The scheduler jobs on fanout. Each takes a number of operations and returns its figure.

local fanout = require("fanout")
local measure = require("bench.measure")

local yield, sleep = fanout.yield, fanout.sleep

local jobs = {}

function jobs.map(count)
  local items, results = measure.list(count), nil
  local figure = measure.cpu(count, function()
    results = assert(fanout.all(items, function(item)
      yield()
      return item * 2
    end, { limit = 16 }))
  end)
  for index = 1, count do
    measure.expect("result", results[index], index * 2)
  end
  return figure
end

local function winner()
  yield()
  return 1
end

-- Catching the cancellation to count it would be timed too, so that is checked in a race apart.
local function check_unwinding()
  local unwound = 0
  local function loser()
    local _, err = pcall(sleep, 10)
    unwound = unwound + (fanout.is_error(err, "cancelled") and 1 or 0)
  end
  fanout.race({ winner, loser, loser })
  measure.expect("losers unwound", unwound, 2)
end

function jobs.race(count)
  local won, asleep = 0, 0
  local function loser()
    asleep = asleep + 1
    sleep(10)
    return 0
  end
  local figure = measure.cpu(count, function()
    fanout.run(function()
      for _ = 1, count do
        won = won + fanout.race({ winner, loser, loser })
      end
    end)
  end)
  measure.expect("races won", won, count)
  measure.expect("losers started", asleep, 2 * count)
  check_unwinding()
  return figure
end

function jobs.timeout(count)
  local finished = 0
  local figure = measure.cpu(count, function()
    fanout.run(function()
      for _ = 1, count do
        finished = finished + fanout.timeout(10, winner)
      end
    end)
  end)
  measure.expect("calls finished", finished, count)
  return figure
end

function jobs.spawn(count)
  local woken = 0
  local function sleeper()
    sleep(0.01)
    woken = woken + 1
  end
  local figure = measure.cpu(count, function()
    fanout.run(function()
      for _ = 1, count do
        fanout.spawn(sleeper)
      end
    end)
  end)
  measure.expect("tasks woken", woken, count)
  return figure
end

function jobs.bytes(count)
  local asleep, after = 0, nil
  local function sleeper()
    asleep = asleep + 1
    sleep(3600)
  end
  local before = measure.memory("VmRSS")
  fanout.run(function()
    for _ = 1, count do
      fanout.spawn(sleeper)
    end
    while asleep < count do
      yield()
    end
    after = measure.memory("VmRSS")
    return nil, "a failure cancels the sleepers"
  end)
  return (after - before) / count
end

function jobs.channel(count)
  local channel, sum = fanout.channel(), 0
  local figure = measure.cpu(count, function()
    fanout.run(function()
      fanout.spawn(function()
        for value = 1, count do
          channel:send(value)
        end
      end)
      for _ = 1, count do
        sum = sum + channel:receive()
      end
    end)
  end)
  measure.expect("sum", sum, count * (count + 1) / 2)
  return figure
end

return jobs

-- The scheduler jobs on cqueues. It has no cancellation, so a loser polls a condition as it sleeps.

local condition = require("cqueues.condition")
local cqueues = require("cqueues")
local measure = require("bench.measure")

local poll = cqueues.poll

local jobs = {}

local function timed(count, main)
  local queue = cqueues.new()
  return measure.cpu(count, function()
    queue:wrap(main, queue)
    assert(queue:loop())
  end)
end

function jobs.map(count)
  local items, results, taken = measure.list(count), {}, 0
  local function double(item)
    poll()
    return item * 2
  end
  local function worker()
    while taken < count do
      taken = taken + 1
      local index = taken
      results[index] = double(items[index])
    end
  end
  local figure = timed(count, function(queue)
    for _ = 1, 16 do
      queue:wrap(worker)
    end
  end)
  for index = 1, count do
    measure.expect("result", results[index], index * 2)
  end
  return figure
end

function jobs.race(count)
  local won, unwound, running = 0, 0, 0
  local decided, ended = condition.new(), condition.new()
  local function leave()
    running = running - 1
    if running == 0 then
      ended:signal()
    end
  end
  local function winner()
    poll()
    won = won + 1
    decided:signal()
    leave()
  end
  local function loser()
    if poll(decided, 10) == decided then
      unwound = unwound + 1
    end
    leave()
  end
  local figure = timed(count, function(queue)
    for _ = 1, count do
      running = 3
      queue:wrap(winner)
      queue:wrap(loser)
      queue:wrap(loser)
      poll(ended)
    end
  end)
  measure.expect("races won", won, count)
  measure.expect("losers unwound", unwound, 2 * count)
  return figure
end

function jobs.timeout(count)
  local finished, ended = 0, condition.new()
  local function guarded()
    poll()
    ended:signal()
  end
  local figure = timed(count, function(queue)
    for _ = 1, count do
      queue:wrap(guarded)
      if poll(ended, 10) == ended then
        finished = finished + 1
      end
    end
  end)
  measure.expect("calls finished", finished, count)
  return figure
end

function jobs.spawn(count)
  local woken = 0
  local function sleeper()
    poll(0.01)
    woken = woken + 1
  end
  local figure = timed(count, function(queue)
    for _ = 1, count do
      queue:wrap(sleeper)
    end
  end)
  measure.expect("tasks woken", woken, count)
  return figure
end

function jobs.bytes(count)
  local queue, asleep = cqueues.new(), 0
  local function sleeper()
    asleep = asleep + 1
    poll(3600)
  end
  local before = measure.memory("VmRSS")
  for _ = 1, count do
    queue:wrap(sleeper)
  end
  while asleep < count do
    assert(queue:step(0))
  end
  return (measure.memory("VmRSS") - before) / count
end

-- A queue of one value, which is the least that bounds the sender.
function jobs.channel(count)
  local filled, emptied, slot, sum = condition.new(), condition.new(), nil, 0
  local figure = timed(count, function(queue)
    queue:wrap(function()
      for value = 1, count do
        while slot do
          poll(emptied)
        end
        slot = value
        filled:signal()
      end
    end)
    for _ = 1, count do
      while not slot do
        poll(filled)
      end
      sum, slot = sum + slot, nil
      emptied:signal()
    end
  end)
  measure.expect("sum", sum, count * (count + 1) / 2)
  return figure
end

return jobs

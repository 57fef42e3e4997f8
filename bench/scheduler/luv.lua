-- The scheduler jobs, written by hand on luv and coroutines. A loser is dropped, never unwound.
--
-- With `timers` = "reused", a stopped timer handle goes to a free list instead of being closed,
-- which is the least that luv can be made to do.

local measure = require("bench.measure")
local uv = require("luv")

local create, resume, running, suspend =
  coroutine.create, coroutine.resume, coroutine.running, coroutine.yield

local RESUMES_PER_TURN = 1024

local ready, spare, queued = {}, {}, 0
local idle = uv.new_idle()

local function drain()
  local budget = RESUMES_PER_TURN
  while queued > 0 and budget > 0 do
    local batch, size = ready, queued
    ready, spare, queued, budget = spare, batch, 0, budget - size
    for index = 1, size do
      assert(resume(batch[index]))
    end
  end
  if queued == 0 then
    idle:stop()
  end
end

-- Every job queues its work from inside `drain`, so the idle handle needs no restart.
local function wake(thread)
  queued = queued + 1
  ready[queued] = thread
end

local function yield()
  wake((running()))
  local failure = suspend()
  if failure then
    error(failure)
  end
end

local function timed(count, main)
  return measure.cpu(count, function()
    wake(create(main))
    idle:start(drain)
    uv.run()
  end)
end

local function timer_source(timers)
  if timers ~= "reused" then
    return uv.new_timer, uv.close
  end
  local free, size = {}, 0
  local function acquire()
    if size == 0 then
      return uv.new_timer()
    end
    size = size - 1
    return free[size + 1]
  end
  local function release(timer)
    uv.timer_stop(timer)
    size = size + 1
    free[size] = timer
  end
  return acquire, release
end

local function sleep(timer, milliseconds)
  local thread = running()
  uv.timer_start(timer, milliseconds, 0, function()
    assert(resume(thread))
  end)
  suspend()
end

local jobs = {}

function jobs.map(count)
  local items, results, taken = measure.list(count), {}, 0
  local function double(item)
    yield()
    return item * 2
  end
  local function worker()
    while taken < count do
      taken = taken + 1
      local index = taken
      results[index] = double(items[index])
    end
  end
  local figure = timed(count, function()
    for _ = 1, 16 do
      wake(create(worker))
    end
  end)
  for index = 1, count do
    measure.expect("result", results[index], index * 2)
  end
  return figure
end

function jobs.race(count, timers)
  local acquire, release = timer_source(timers)
  local won, asleep = 0, 0
  local function winner(parent)
    yield()
    won = won + 1
    wake(parent)
  end
  local function loser(timer)
    asleep = asleep + 1
    sleep(timer, 10000)
  end
  local figure = timed(count, function()
    local parent = running()
    for _ = 1, count do
      local first, second = acquire(), acquire()
      resume(create(winner), parent)
      resume(create(loser), first)
      resume(create(loser), second)
      suspend()
      release(first)
      release(second)
    end
  end)
  measure.expect("races won", won, count)
  measure.expect("losers started", asleep, 2 * count)
  return figure
end

function jobs.timeout(count, timers)
  local acquire, release = timer_source(timers)
  local finished = 0
  local function guarded()
    yield()
    return 1
  end
  local figure = timed(count, function()
    local thread = running()
    local function expire()
      resume(thread, "timeout")
    end
    for _ = 1, count do
      local timer = acquire()
      uv.timer_start(timer, 10000, 0, expire)
      finished = finished + guarded()
      release(timer)
    end
  end)
  measure.expect("calls finished", finished, count)
  return figure
end

function jobs.spawn(count)
  local woken = 0
  local function sleeper()
    local timer = uv.new_timer()
    sleep(timer, 10)
    uv.close(timer)
    woken = woken + 1
  end
  local figure = timed(count, function()
    for _ = 1, count do
      resume(create(sleeper))
    end
  end)
  measure.expect("tasks woken", woken, count)
  return figure
end

function jobs.bytes(count)
  local asleep = 0
  local function sleeper()
    asleep = asleep + 1
    sleep(uv.new_timer(), 3600000)
  end
  local before = measure.memory("VmRSS")
  for _ = 1, count do
    assert(resume(create(sleeper)))
  end
  measure.expect("tasks asleep", asleep, count)
  return (measure.memory("VmRSS") - before) / count
end

return jobs

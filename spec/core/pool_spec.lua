local fanout = require("fanout")
local kit = require("spec.support.kit")

local after = kit.after
local it_virtually = kit.on_virtual_time(it)

local function spawn_run(pool, ...)
  return fanout.spawn(pool.run, pool, ...)
end

describe("a pool", function()
  it("is userdata, made from a number or from options", function()
    for _, pool in ipairs({ fanout.pool(3), fanout.pool({ limit = 3 }) }) do
      assert.equal("userdata", type(pool))
      assert.same({ limit = 3, active = 0, queued = 0, peak = 0 }, pool:stats())
      assert.same(kit.pack(1, nil), pool:run(kit.pack, 1, nil))
    end
  end)

  it_virtually("is one bound for every caller", function()
    local pool, gauge, ones = fanout.pool(3), kit.gauge(), kit.copies(4, 1)
    fanout.spawn(pool.map, pool, ones, gauge.sleep)
    fanout.spawn(fanout.each, ones, gauge.sleep, { limit = pool })
    fanout.all(ones, function()
      return pool:run(gauge.sleep, 1)
    end)
    fanout.sleep(10)
    assert.same({ 0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3 }, gauge.starts)
    assert.same({ limit = 3, active = 0, queued = 0, peak = 3 }, pool:stats())
  end)

  it_virtually("serves first come first, even against a caller that just left a slot", function()
    local pool, log = fanout.pool(1), {}
    local function visit(name)
      log[#log + 1] = name
      fanout.sleep(1)
    end
    fanout.each({ "a", "b", "c" }, function(name)
      pool:run(visit, name)
      pool:run(visit, name)
    end)
    assert.same({ "a", "b", "c", "a", "b", "c" }, log)
  end)

  it_virtually("shows who is active and queued", function()
    local pool = fanout.pool(2)
    for _ = 1, 5 do
      spawn_run(pool, after(2))
    end
    fanout.sleep(1)
    assert.same({ limit = 2, active = 2, queued = 3, peak = 2 }, pool:stats())
  end)

  it_virtually("frees the slot however the function ends", function()
    local pool = fanout.pool(1)
    pool:run(after(1, nil, "bad"))
    kit.raises(pool.run, pool, kit.raise_after(1, "boom"))
    kit.fails("timeout", fanout.timeout(1, pool.run, pool, after(100)))
    assert.same({ limit = 1, active = 0, queued = 0, peak = 1 }, pool:stats())
  end)

  it_virtually("holds the slot through children and cleanup", function()
    local pool = fanout.pool(1)
    spawn_run(pool, function()
      fanout.spawn(fanout.sleep, 1)
      fanout.defer(after(2))
    end)
    assert.equal(3, spawn_run(pool, kit.elapsed):wait())
  end)

  it_virtually("keeps working when only its waiters refer to it", function()
    local function start(pool)
      return { spawn_run(pool, after(2, "a")), spawn_run(pool, after(2, "b")) }
    end
    local tasks = start(fanout.pool(1))
    fanout.sleep(1)
    kit.memory()
    assert.same({ "a", "b" }, fanout.all(tasks))
  end)
end)

describe("a cancelled waiter", function()
  it_virtually("leaves the queue and spends no slot", function()
    local pool = fanout.pool(1)
    spawn_run(pool, after(5))
    fanout.yield()
    kit.fails("timeout", fanout.timeout(1, pool.run, pool, kit.never))
    assert.equal(0, pool:stats().queued)
    assert.equal(5, pool:run(kit.elapsed))
  end)

  it_virtually("passes on a slot that it was given in the same turn", function()
    local pool, b = fanout.pool(1), nil
    fanout.spawn(function()
      pool:run(after(1))
      b:abort()
    end)
    b = spawn_run(pool, after(100))
    local c = spawn_run(pool, kit.elapsed)
    assert.equal(1, c:wait())
    kit.fails("aborted", b:wait())
    assert.equal(0, pool:stats().active)
  end)

  it_virtually("passes on a slot that a resize gave it in the same turn", function()
    local pool = fanout.pool(1)
    spawn_run(pool, after(100))
    local b, c = spawn_run(pool, kit.never), spawn_run(pool, kit.elapsed)
    fanout.sleep(1)
    pool:resize(2)
    b:abort()
    assert.equal(1, c:wait())
  end)

  it_virtually("spends no rate turn: behind ten aborted, the eleventh starts within 1 s", function()
    local pool, doomed = fanout.pool({ limit = 100, rate = 1 }), {}
    pool:run(fanout.yield)
    for index = 1, 10 do
      doomed[index] = spawn_run(pool, kit.never)
    end
    local last = spawn_run(pool, kit.elapsed)
    fanout.sleep(0.5)
    for _, task in ipairs(doomed) do
      task:abort()
    end
    assert.equal(1, last:wait())
  end)

  it_virtually("spends no rate turn that it was given in the same turn", function()
    local pool = fanout.pool({ limit = 1, rate = 1 })
    spawn_run(pool, after(100))
    local b, c = spawn_run(pool, kit.never), spawn_run(pool, kit.elapsed)
    fanout.sleep(5)
    pool:resize(2)
    b:abort()
    assert.equal(5, c:wait())
  end)

  it_virtually("leaves no timer behind", function()
    local pool = fanout.pool({ limit = 1, rate = 0.01 })
    pool:run(fanout.yield)
    kit.fails("timeout", fanout.timeout(1, pool.run, pool, kit.never))
    assert.equal(0, fanout.stats().timers)
  end)
end)

describe("rate", function()
  it_virtually("spaces starts evenly, with no burst after a pause", function()
    local pool, gauge = fanout.pool({ limit = 10, rate = 4 }), kit.gauge()
    pool:map({ 0, 0, 0 }, gauge.sleep)
    fanout.sleep(9.5)
    pool:map({ 0, 0 }, gauge.sleep)
    assert.same({ 0, 0.25, 0.5, 10, 10.25 }, gauge.starts)
  end)

  it_virtually("holds together with the limit", function()
    local gauge = kit.gauge()
    fanout.pool({ limit = 2, rate = 1 }):map({ 5, 4, 1, 1 }, gauge.sleep)
    assert.same({ 0, 1, 5, 6 }, gauge.starts)
  end)

  it_virtually("needs no limit", function()
    local gauge = kit.gauge()
    fanout.pool({ rate = 0.5 }):map({ 9, 9, 9 }, gauge.sleep)
    assert.same({ 0, 2, 4 }, gauge.starts)
  end)
end)

describe("max_queue", function()
  local function full_pool(max_queue)
    local pool = fanout.pool({ limit = 1, max_queue = max_queue })
    for _ = 0, max_queue do
      spawn_run(pool, after(2))
    end
    fanout.sleep(1)
    return pool
  end

  it_virtually("refuses at once past the bound, and accepts again later", function()
    local pool = full_pool(2)
    kit.fails("overloaded", pool:run(kit.never))
    assert.same({ 1, 2 }, { kit.elapsed(), pool:stats().queued })
    fanout.sleep(2)
    assert.equal(6, pool:run(kit.elapsed))
  end)

  it_virtually("allows no waiting at 0", function()
    kit.fails("overloaded", full_pool(0):run(kit.never))
  end)

  it_virtually("fails a whole combinator at its first request", function()
    local pool = full_pool(1)
    kit.fails("overloaded", pool:map({ 1, 2 }, kit.never))
    kit.fails("overloaded", fanout.any({ kit.never, kit.never }, { limit = pool }))
    kit.fails("overloaded", fanout.each({ kit.never }, { limit = pool, on_failure = kit.never }))
    kit.is_kind("overloaded", (select(2, fanout.all_settled({ kit.never }, { limit = pool }))))
  end)

  it_virtually("never refuses a combinator's later requests", function()
    local pool = fanout.pool({ limit = 1, max_queue = 0 })
    assert.same({ 1, 1, 1 }, pool:map({ 1, 1, 1 }, kit.gauge().sleep))
  end)
end)

describe("pool:map", function()
  it_virtually("is all under the pool, with keys and options", function()
    local pool, gauge = fanout.pool(2), kit.gauge()
    assert.same({ a = 3, b = 1, c = 2 }, pool:map({ a = 3, b = 1, c = 2 }, gauge.sleep))
    assert.same({ nil, "bad", 1 }, { pool:map({ 1, 2, 3 }, after(1, nil, "bad")) })
    kit.fails("timeout", pool:map({ 9, 9, 9 }, gauge.sleep, { timeout = 1 }))
    assert.same({ limit = 2, active = 0, queued = 0, peak = 2 }, pool:stats())
  end)

  it_virtually("is not held to the default limit of all", function()
    local gauge = kit.gauge()
    fanout.pool(100):map(kit.copies(150, 1), gauge.sleep)
    assert.equal(100, gauge.peak)
  end)

  it_virtually("holds one place in the queue, so a large batch starves nobody", function()
    local pool = fanout.pool(1)
    fanout.spawn(pool.map, pool, kit.range(1000), after(1))
    fanout.sleep(0.5)
    assert.equal(1, pool:stats().queued)
    assert.equal(2, pool:run(kit.elapsed))
  end)
end)

describe("pool:resize", function()
  it_virtually("admits waiters at once when it grows", function()
    local pool, gauge = fanout.pool(1), kit.gauge()
    local batch = fanout.spawn(pool.map, pool, kit.copies(4, 10), gauge.sleep)
    fanout.sleep(1)
    pool:resize(3)
    batch:wait()
    assert.same({ { 0, 1, 1, 10 }, 3 }, { gauge.starts, pool:stats().limit })
  end)

  it_virtually("lets holders finish when it shrinks", function()
    local pool, gauge = fanout.pool(3), kit.gauge()
    local batch = fanout.spawn(pool.map, pool, { 2, 3, 4, 1, 1 }, gauge.sleep)
    fanout.sleep(1)
    pool:resize(1)
    assert.same({ 2, 3, 4, 1, 1 }, batch:wait())
    assert.same({ 0, 0, 0, 4, 5 }, gauge.starts)
  end)
end)

describe("a pool that is changed while in use", function()
  it_virtually("holds starts during a pause, of which the longest counts", function()
    local pool, gauge = fanout.pool(2), kit.gauge()
    pool:pause(3)
    pool:pause(1)
    pool:map({ 1, 1, 1 }, gauge.sleep)
    assert.same({ 3, 3, 4 }, gauge.starts)
  end)

  it_virtually("takes a new rate or limit, and keeps the other", function()
    local pool, gauge = fanout.pool({ limit = 5, rate = 0.01 }), kit.gauge()
    fanout.spawn(function()
      fanout.sleep(0.5)
      pool:resize({ rate = 1 })
      assert.equal(5, pool:stats().limit)
      fanout.sleep(2)
      pool:resize({ rate = math.huge, limit = 4 })
    end)
    pool:map(kit.copies(5, 10), gauge.sleep)
    assert.same({ 0, 1, 2, 2.5, 10 }, gauge.starts)
  end)

  it_virtually("is followed by a call when it is a limit of your own", function()
    local limit, gauge = { size = 1 }, kit.gauge()
    function limit:stats()
      return { limit = self.size }
    end
    function limit:run(fn, ...)
      self.size = 3
      return fn(...)
    end
    fanout.all(kit.copies(4, 1), gauge.sleep, { limit = limit })
    assert.same({ 0, 1, 1, 1 }, gauge.starts)
  end)

  it_virtually("tells a task how long it and its children were queued", function()
    local pool = fanout.pool(1)
    fanout.spawn(pool.run, pool, kit.after(3))
    fanout.yield()
    fanout.run(function()
      fanout.timeout(1, pool.run, pool, kit.never)
      pool:run(kit.after(10))
      assert.equal(3, fanout.queued())
    end)
  end)
end)

describe("a pool's rate on the real clock", function()
  it("never allows more than `rate` starts in a second", function()
    local rate, starts = 2000, {}
    fanout.each(kit.range(2400), function(index)
      starts[index] = fanout.now()
    end, { limit = fanout.pool({ rate = rate }) })
    for index = 1, #starts - rate do
      assert.is_true(starts[index + rate] - starts[index] >= 1)
    end
  end)
end)

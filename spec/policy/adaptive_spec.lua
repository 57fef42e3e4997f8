local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local service = require("spec.policy.support.service")
local testing = require("fanout.testing")

local virtually = kit.on_virtual_time(it)

local LATENCY = 0.04

local function adaptive(ceiling)
  return fanout.pool({ limit = ceiling or 1000, adaptive = true })
end

local function simulate(opts)
  opts.latency = LATENCY
  return service.new(opts)
end

local function assert_served(result, refuses)
  local text = ("%.3f of the throughput at %.2f times the latency, %.4f refused"):format(
    result.throughput,
    result.latency,
    result.refused
  )
  assert(result.throughput >= (refuses and 0.85 or 0.9), text)
  assert(result.latency <= 1.5 and result.refused <= 0.02, text)
end

-- Four pools start at those times, and are measured for `seconds` from 20 s on.
local function assert_shared(upstream, starts, seconds)
  local total = 0
  local results = assert(fanout.all(starts, function(start)
    local pool = adaptive()
    fanout.sleep(start)
    upstream:load(pool, { seconds = 20 - start })
    return upstream:load(pool, { seconds = seconds })
  end))
  for _, result in ipairs(results) do
    assert.near(0.25, result.throughput, 0.09)
    assert.is_true(result.latency <= 1.5 and result.refused <= 0.02, result.refused)
    total = total + result.throughput
  end
  assert.is_true(total >= 0.9, total)
end

-- A pool that has settled at its ceiling of 20.
local function settled()
  local pool = adaptive(20)
  simulate({ capacity = 100 }):load(pool, { seconds = 2 })
  assert.equal(20, pool:stats().limit)
  return pool
end

local function status(code, retry_after)
  return fanout.error("status", "no", { status = code, retry_after = retry_after })
end

describe("an adaptive pool", function()
  local KINDS = {
    ["queues"] = {},
    ["queues, with uneven latency"] = { noise = 0.3 },
    ["refuses at once"] = { refusal = 0 },
    ["refuses after a round trip"] = { refusal = LATENCY, noise = 0.3 },
  }

  for name, kind in pairs(KINDS) do
    describe("on a service that " .. name .. " #uninstrumented", function()
      local function with_capacity(capacity)
        return simulate({ capacity = capacity, noise = kind.noise, refusal = kind.refusal })
      end

      for _, capacity in ipairs({ 10, 30, 100, 300 }) do
        virtually("finds a capacity of " .. capacity, function()
          assert_served(with_capacity(capacity):load(adaptive(), { seconds = 8 }), kind.refusal)
        end)
      end

      virtually("makes 48,000 lookups on 20 connections", function()
        assert_served(with_capacity(20):load(adaptive(), { calls = 48000 }), kind.refusal)
      end)

      virtually("follows a capacity that falls fivefold and returns", function()
        local upstream, pool = with_capacity(100), adaptive()
        upstream:load(pool, { seconds = 3 })
        for _, phase in ipairs({ { 20, 20 }, { 100, 10 } }) do
          upstream:resize(phase[1])
          assert_served(upstream:load(pool, { seconds = phase[2] }), kind.refusal)
        end
      end)

      for _, factor in ipairs({ 1.3, 3 }) do
        virtually(("is not stuck when it gets %g times slower for good"):format(factor), function()
          local upstream, pool = with_capacity(30), adaptive()
          upstream:load(pool, { seconds = 3 })
          upstream.latency = LATENCY * factor
          assert_served(upstream:load(pool, { seconds = 15 * factor }), kind.refusal)
        end)
      end
    end)

    local tag = kind.refusal == 0 and "" or " #uninstrumented"
    virtually(
      "evenly shares a service that " .. name .. " with three later pools" .. tag,
      function()
        local upstream = simulate({ capacity = 48, noise = kind.noise, refusal = kind.refusal })
        assert_shared(upstream, { 0, 2.3, 4.6, 6.9 }, 40)
      end
    )
  end

  -- A slot is free for a moment between two calls, so the order of tasks decides who is refused.
  for seed = 1, 6 do
    local capacity = seed % 2 == 0 and 48 or 24
    local name = ("shares %d slots evenly when tasks run in order %d"):format(capacity, seed)
    virtually(name .. (seed > 1 and " #uninstrumented" or ""), function()
      local upstream = simulate({ capacity = capacity, refusal = 0, seed = seed * 1000003 })
      local call, starts = upstream.call, { 0 }
      function upstream.call()
        for _ = 1, math.floor(upstream:random() * 3) do
          fanout.sleep(0)
        end
        return call(upstream)
      end
      for index = 2, 4 do
        starts[index] = math.floor(upstream:random() * 175) * LATENCY
      end
      assert_shared(upstream, starts, 20)
    end)
  end

  for _, noise in ipairs({ 1, 2 }) do
    virtually(("is not shrunk by latency that varies by a factor of e^%d"):format(noise), function()
      local upstream, pool = simulate({ capacity = 1000, noise = noise }), adaptive(100)
      local load = fanout.spawn(upstream.load, upstream, pool, { seconds = 12 })
      fanout.sleep(2)
      for _ = 1, 1000 do
        fanout.sleep(0.01)
        assert.equal(100, pool:stats().limit)
      end
      load:abort()
    end)
  end

  virtually("grows past a first round that happened to be fast", function()
    for seed = 1, 20 do
      local pool = adaptive(100)
      simulate({ capacity = 100, noise = 0.1, seed = seed * 1000003 }):load(pool, { seconds = 0.6 })
      assert.equal(100, pool:stats().peak)
    end
  end)

  virtually("is not misled by a few calls that take ten times as long", function()
    local upstream, pool = simulate({ capacity = 100, refusal = 0 }), adaptive()
    function upstream.duration()
      return (upstream:random() < 0.02 and 10 or 1) * LATENCY / 1.18
    end
    assert_served(upstream:load(pool, { seconds = 20 }), true)
  end)

  virtually("is not worn down by a service that fails a few calls at any load", function()
    local upstream, pool = simulate({ capacity = 100, flaky = 0.01 }), adaptive(100)
    upstream:load(pool, { seconds = 5 })
    assert.is_true(upstream:load(pool, { seconds = 5 }).throughput > 0.7)
  end)

  it("behaves the same in every run on the virtual clock", function()
    local function run()
      fanout.sleep(0.77)
      return simulate({ capacity = 20, noise = 0.3 }):load(adaptive(), { seconds = 7 }).throughput
    end
    assert.near(kit.run(run), kit.run(run), 1e-6)
  end)

  virtually("does not grow while it is not full", function()
    local pool = adaptive()
    for _ = 1, 500 do
      pool:run(fanout.sleep, LATENCY)
    end
    assert.is_true(pool:stats().limit <= 4)
  end)

  virtually("is lowered by each kind of overload", function()
    for _, work in ipairs({
      kit.after(0, nil, status(429)),
      kit.raise_after(0, status(503)),
      kit.after(0, nil, "timeout"),
      kit.after(0, nil, fanout.error("aggregate", "all failed", { errors = { status(503) } })),
      function()
        return fanout.timeout(1, fanout.sleep, 9)
      end,
    }) do
      local pool = settled()
      pcall(pool.run, pool, work)
      assert.is_true(pool:stats().limit < 20)
    end
    local pool = settled()
    kit.fails("timeout", fanout.timeout(1, pool.run, pool, fanout.sleep, 9))
    assert.is_true(pool:stats().limit < 20)
  end)

  virtually("is not lowered by a 404, a loser, a tiny deadline or a bug", function()
    local pool = settled()
    local function call()
      return pool:run(fanout.sleep, 9)
    end
    for _, work in ipairs({ kit.after(0, nil, status(404)), kit.raise_after(0, "bug") }) do
      fanout.all_settled(kit.copies(500, work), { limit = pool })
    end
    for _ = 1, 50 do
      fanout.race({ call, kit.after(1, true) })
      fanout.timeout(0.01, call)
    end
    assert.equal(20, pool:stats().limit)
    local upstream = simulate({ capacity = 20 })
    assert.is_true(upstream:load(pool, { seconds = 1 }).throughput > 0.95)
  end)

  virtually("grows on a service that answers nothing but 404", function()
    local pool = adaptive(50)
    fanout.all_settled(kit.copies(500, kit.after(LATENCY, nil, status(404))), { limit = pool })
    assert.equal(50, pool:stats().limit)
  end)

  virtually("holds all its starts for a Retry-After, and for a minute at most", function()
    for asked, held in pairs({ ["7"] = 7, ["3600"] = 60 }) do
      local busy = { status = 429, headers = { ["Retry-After"] = asked } }
      local log, pool = testing.http({ ["http://*"] = { busy, {} } }), adaptive()
      kit.fails("status", pool:run(http.get, "http://a.test/"))
      assert(pool:map({ "http://a.test/", "http://b.test/" }, http.get))
      assert.near(held, log[2].at - log[1].at, 1e-6)
    end
  end)

  virtually("seldom looks for more capacity when each refusal costs a pause", function()
    local upstream = simulate({ capacity = 20, refusal = 0.001, noise = 0.1, retry_after = 1 })
    assert_served(upstream:load(adaptive(), { seconds = 60 }), true)
  end)

  virtually("does not use up a batch on a service that is briefly refusing everything", function()
    local upstream = simulate({ capacity = 10, refusal = 0 })
    upstream.flaky = 1
    fanout.spawn(function()
      fanout.sleep(1)
      upstream.flaky = 0
    end)
    assert.is_true(upstream:load(adaptive(), { calls = 4000 }).refused < 0.02)
  end)

  virtually("has a pool's run, map, stats, pause and resize", function()
    local pool = adaptive(2)
    assert.same({ n = 3, 1, nil, 3 }, kit.pack(pool:run(kit.unpack, { 1, nil, 3 }, 1, 3)))
    assert.same({ 1, 1, 1 }, pool:map({ 1, 1, 1 }, kit.gauge().sleep))
    assert.same({ limit = 2, active = 0, queued = 0, peak = 2 }, pool:stats())
    pool:resize(1)
    assert.equal(1, pool:stats().limit)
    pool:resize({ limit = 3, rate = 2 })
    pool:pause(10)
    local gauge = kit.gauge()
    pool:map({ 0, 0, 0 }, gauge.sleep)
    assert.same({ 12, 12.5, 13 }, gauge.starts)
  end)

  virtually("takes a rate and a max_queue, and needs no ceiling beside a rate", function()
    local pool, gauge = fanout.pool({ rate = 4, adaptive = true }), kit.gauge()
    pool:map({ 0, 0 }, gauge.sleep)
    assert.same({ 0, 0.25 }, gauge.starts)
    pool = fanout.pool({ limit = 1, max_queue = 0, adaptive = true })
    fanout.spawn(pool.run, pool, fanout.sleep, 1)
    fanout.yield()
    kit.fails("overloaded", pool:run(kit.never))
  end)

  virtually("keeps a slot for a stream that leaves it", function()
    testing.http({ ["http://*"] = { body = "ok" } })
    local pool = adaptive()
    local res = assert(pool:run(http.get, "http://a.test/", { stream = true }))
    assert.equal(1, pool:stats().active)
    res:close()
    assert.equal(0, pool:stats().active)
  end)

  it("raises at the caller's line for misuse", function()
    local pool = adaptive()
    for text, call in pairs({
      limit = { fanout.pool, { adaptive = true } },
      max_queue = { fanout.pool, { limit = 1, max_queue = 0.5, adaptive = true } },
      self = { pool.stats },
      ["fn must be"] = { pool.run, pool },
      ["the limit"] = { pool.resize, pool, 0 },
      rate = { pool.resize, pool, { rate = 0 } },
      seconds = { pool.pause, pool },
      ["the pool is the limit"] = { pool.map, pool, {}, tostring, { limit = 1 } },
    }) do
      kit.misuse(function()
        call[1](kit.unpack(call, 2))
      end, text)
    end
  end)
end)

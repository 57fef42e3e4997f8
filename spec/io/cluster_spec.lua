local cluster = require("fanout.cluster")
local connector = require("spec.io.support.client")
local fanout = require("fanout")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local redis = require("spec.support.redis")

describe("a cluster pool", function()
  local store, name
  local names = 0
  lazy_setup(function()
    store = redis.start()
  end)
  lazy_teardown(function()
    store:stop()
  end)
  before_each(function()
    names = names + 1
    name = "a pool {named} \r\n" .. names
  end)

  -- Each call makes what another process would have.
  local function member(opts)
    opts.name, opts.connect = name, opts.connect or connector(store.port)
    return cluster.pool(opts)
  end

  local function leases()
    return tonumber(store:command("ZCARD", "fanout:{pool:" .. name .. "}:leases"))
  end

  -- Starts a task that holds a slot until it is aborted.
  local function occupy(pool, cleanup)
    local started = fanout.future()
    local task = fanout.spawn(pool.run, pool, function()
      fanout.defer(cleanup or function() end)
      started:resolve(true)
      fanout.sleep(60)
    end)
    assert(started:wait({ timeout = 10 }))
    return task
  end

  local function in_task(fn)
    return function()
      assert.is_nil((select(2, fanout.run(fn))))
    end
  end

  it("runs lua-redis unchanged on a fanout socket", function()
    local client, value = connector(store.port)(), ("a\r\n\0"):rep(100000)
    assert.is_true(client:set("key", value))
    assert.is_true(value == client:get("key"))
    assert.equal(2, client:rpush("list", "a", ""))
    assert.same({ "a", "" }, client:lrange("list", 0, -1))
    assert.is_true(client:quit())
  end)

  it("passes values and failures through, and frees the slot each time", function()
    local pool, raised = member({ limit = 1 }), {}
    assert.same(kit.pack(nil, 2, nil), kit.pack(pool:run(select, 1, nil, 2, nil)))
    assert.equal(raised, kit.raises(pool.run, pool, error, raised))
    kit.fails("timeout", fanout.timeout(0.05, pool.run, pool, fanout.sleep, 60))
    assert.same({ limit = 1, active = 0, queued = 0, peak = 1 }, pool:stats())
    assert.equal(0, leases())
  end)

  it("holds one limit over its members, through map and as a combinator's limit", function()
    local active, peak = 0, 0
    local function double(item)
      active = active + 1
      peak = math.max(peak, active)
      repeat
        fanout.sleep(0.002)
      until peak >= 3
      active = active - 1
      return item * 2
    end
    local results = assert(fanout.all({
      function()
        return member({ limit = 3 }):map(kit.range(30), double, { timeout = 20 })
      end,
      function()
        return fanout.each(kit.range(30), double, { limit = member({ limit = 3 }) })
      end,
    }))
    assert.same({ 2, 60, 30 }, { results[1][1], results[1][30], results[2] })
    assert.equal(3, peak)
  end)

  it("spaces the starts of all members by the rate", function()
    local pools, began, count = { member({ rate = 100 }), member({ rate = 100 }) }, fanout.now(), 0
    assert(fanout.each(kit.range(20), function(index)
      return pools[index % 2 + 1]:run(function()
        assert.is_true(fanout.now() - began >= count / 100)
        count = count + 1
      end)
    end))
    assert.equal(20, count)
  end)

  it("gives a cancelled waiter's turn back", function()
    local pool, turn = member({ rate = 0.01 }), "fanout:{pool:" .. name .. "}:turn"
    assert(pool:run(os.time))
    local next_start = store:command("HGET", turn, "next")
    kit.fails("timeout", fanout.timeout(0.1, pool.run, pool, error))
    assert.equal(next_start, store:command("HGET", turn, "next"))
    assert.equal(0, leases())
  end)

  it(
    "lets a member in while another keeps the pool busy",
    in_task(function()
      local busy = member({ limit = 2 })
      local batch = fanout.spawn(fanout.each, os.time, kit.after(0.005), { limit = busy })
      repeat
        fanout.sleep(0.005)
      until busy:stats().active == 2
      local late = member({ limit = 2 })
      assert.equal("in", fanout.timeout(10, late.run, late, tostring, "in"))
      batch:abort()
    end)
  )

  it(
    "asks Redis about ten times a second, however many wait",
    in_task(function()
      local holder, pool = occupy(member({ limit = 1 })), member({ limit = 1 })
      store:command("CONFIG", "RESETSTAT")
      local began = fanout.now()
      local function wait()
        return pool:run(error)
      end
      kit.fails("timeout", fanout.each(kit.range(500), wait, { limit = 500, timeout = 0.5 }))
      local calls = store:command("INFO", "commandstats"):match("cmdstat_eval:calls=(%d+)")
      assert.is_true(tonumber(calls) <= 5 + 10 * (fanout.now() - began))
      holder:abort()
    end)
  )

  it(
    "renews a lease while work runs, and while cancelled work cleans up",
    in_task(function()
      local other, entered = member({ limit = 1 }), nil
      local holder = occupy(member({ limit = 1, lease = 0.6 }), function()
        entered = fanout.timeout(0.7, other.run, other, os.time) or false
      end)
      kit.fails("timeout", fanout.timeout(0.7, other.run, other, os.time))
      holder:abort()
      kit.fails("aborted", holder:wait())
      assert.is_false(entered)
      assert.equal(0, leases())
    end)
  )

  it(
    "cancels a holder that cannot renew before its lease ends",
    in_task(function()
      local began, ended = fanout.now(), nil
      local holder = occupy(member({ limit = 1, lease = 1 }), function()
        ended = fanout.now()
      end)
      store.process:signal("STOP")
      local result, err = holder:wait()
      store.process:signal("CONT")
      kit.fails("unavailable", result, err)
      assert.is_true(ended - began < 1)
    end)
  )

  it("gets a killed holder's slots back within the lease time #standalone", function()
    local source = ([[
      local pool = require("spec.io.support.member").pool(%d, { name = "k", limit = 2, lease = 1 })
      pool:map({ 1, 2 }, function()
        print("holding")
        io.stdout:flush()
        require("fanout").sleep(60)
      end)
    ]]):format(store.port)
    local holder = process.start({ os.getenv("FANOUT_LUA"), "-e", source })
    holder:wait_for("both slots", function()
      return holder:output():find("holding\nholding")
    end)
    local pool = cluster.pool({ name = "k", limit = 2, connect = connector(store.port) })
    kit.fails("timeout", fanout.timeout(0.1, pool.run, pool, error))
    holder:stop("KILL")

    assert.is_true(tonumber(store:command("PTTL", "fanout:{pool:k}:leases")) <= 1001)
    assert(pool:map({ 1, 2 }, function()
      repeat
        fanout.sleep(0.005)
      until pool:stats().peak == 2
    end, { timeout = 2 }))
  end)

  it("fails all who wait at once when Redis does not answer", function()
    local connects, connect = 0, connector(store.port)
    local pool = member({
      limit = 4,
      timeout = 0.1,
      connect = function()
        connects = connects + 1
        return connect()
      end,
    })
    store.process:signal("STOP")
    local outcomes = fanout.all_settled(kit.range(50), function()
      return pool:run(error, "it ran")
    end)
    store.process:signal("CONT")
    for index = 1, 50 do
      kit.contains(kit.is_kind("unavailable", outcomes[index].reason), "no answer within 0.1 s")
    end
    assert.equal(1, connects)
  end)

  it("is unavailable while Redis is down, and recovers when it is back", function()
    local pool = member({ limit = 2 })
    assert(pool:map({ 1, 2, 3 }, tostring))
    store:stop("KILL")
    kit.contains(kit.fails("unavailable", pool:run(error)), "connection refused")
    store:restart()
    assert.same({ "1", "2", "3" }, pool:map({ 1, 2, 3 }, tostring))
    store:restart()
    assert.same({ "1", "2", "3" }, pool:map({ 1, 2, 3 }, tostring))
  end)

  it(
    "takes back a lease that Redis forgot, or stops its work if the slot has gone",
    in_task(function()
      local holder = occupy(member({ limit = 1, lease = 0.9 }))
      store:command("FLUSHALL")
      process.wait_for("the lease to return", function()
        return fanout.sleep(0.02) and leases() == 1
      end)
      assert.is_false(holder:done())
      store:command("FLUSHALL")
      store:command("ZADD", "fanout:{pool:" .. name .. "}:leases", "+inf", "another")
      kit.contains(kit.fails("unavailable", holder:wait()), "slot is taken")
    end)
  )

  it("hands each sound client to release, and reports a connect that raises", function()
    local lent, connect = 0, connector(store.port)
    local pool = member({
      limit = 2,
      connect = function()
        lent = lent + 1
        return connect()
      end,
      release = function(client)
        lent = lent - 1
        client:quit()
      end,
    })
    assert(pool:map({ 1, 2, 3 }, tostring))
    assert.equal(0, lent)
    pool = member({ limit = 1, connect = kit.raise_after(0, "no password") })
    kit.contains(kit.fails("unavailable", pool:run(error)), "no password")
  end)

  it("raises deadlock when its only holder waits for it", function()
    local pool = member({ limit = 1 })
    kit.is_kind("deadlock", kit.raises(fanout.timeout, 5, pool.run, pool, pool.run, pool, os.time))
    assert.equal(0, leases())
  end)

  it("raises for bad options", function()
    for text, opts in pairs({
      limit = {},
      ["whole number"] = { limit = 0 },
      rate = { rate = 0 / 0 },
      lease = { limit = 1, lease = math.huge },
      limt = { limt = 1 },
    }) do
      opts.name, opts.connect = name, error
      kit.misuse(function()
        cluster.pool(opts)
      end, text)
    end
  end)

  it("reports a release that raises, and loses neither the result nor the slot", function()
    local bug = {}
    local pool = member({ limit = 1, release = kit.raise_after(0, bug) })
    local seen = {}
    local previous = fanout.on_error(function(err)
      seen[#seen + 1] = err
    end)
    local result = pool:run(tostring, 7)
    fanout.on_error(previous)
    assert.same({ "7", 0, 2 }, { result, leases(), #seen })
    assert.equal(bug, seen[1])
  end)

  it("says so when connect returns something without eval", function()
    for _, client in ipairs({ 1, true, {} }) do
      local pool = member({ limit = 1, connect = kit.after(0, client) })
      kit.contains(kit.fails("unavailable", pool:run(error)), "has no eval method")
    end
  end)
end)

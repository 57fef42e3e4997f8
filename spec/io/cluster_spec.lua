local cluster = require("fanout.cluster")
local connector = require("spec.io.support.client")
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local redis = require("spec.support.redis")
local server = require("spec.support.server")

-- For leases that a spec must outlast. A holder that is paused for half of this loses its lease.
local LEASE = 2
local PAST_LEASE = LEASE + 0.2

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

  local function give_slot_away()
    local script = "redis.call('DEL', KEYS[1]) redis.call('ZADD', KEYS[1], '+inf', 'another')"
    store:command("EVAL", script, 1, "fanout:{pool:" .. name .. "}:leases")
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
      local holder = occupy(member({ limit = 1, lease = LEASE }), function()
        entered = fanout.timeout(PAST_LEASE, other.run, other, os.time) or false
      end)
      kit.fails("timeout", fanout.timeout(PAST_LEASE, other.run, other, os.time))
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
      local holder = occupy(member({ limit = 1, lease = 2 * LEASE }), function()
        ended = fanout.now()
      end)
      store.process:signal("STOP")
      local result, err = holder:wait()
      store.process:signal("CONT")
      kit.fails("unavailable", result, err)
      assert.is_true(ended - began < 2 * LEASE)
    end)
  )

  it("gets a killed holder's slots back within the lease time #standalone", function()
    local source = ([[
      local pool = require("spec.io.support.member").pool(%d, { name = "k", limit = 2, lease = %d })
      pool:map({ 1, 2 }, function()
        print("holding")
        io.stdout:flush()
        require("fanout").sleep(60)
      end)
    ]]):format(store.port, LEASE)
    local holder = process.start({ os.getenv("FANOUT_LUA"), "-e", source })
    holder:wait_for("both slots", function()
      return holder:output():find("holding\nholding")
    end)
    local pool = cluster.pool({ name = "k", limit = 2, connect = connector(store.port) })
    kit.fails("timeout", fanout.timeout(0.1, pool.run, pool, error))
    holder:stop("KILL")

    assert.is_true(tonumber(store:command("PTTL", "fanout:{pool:k}:leases")) <= LEASE * 1000 + 1)
    assert(pool:map({ 1, 2 }, function()
      repeat
        fanout.sleep(0.005)
      until pool:stats().peak == 2
    end, { timeout = 2 * LEASE }))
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
      local holder = occupy(member({ limit = 1, lease = LEASE }))
      store:command("FLUSHALL")
      process.wait_for("the lease to return", function()
        return fanout.sleep(0.02) and leases() == 1
      end)
      assert.is_false(holder:done())
      give_slot_away()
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

  it("passes one key, as cluster clients demand, and works on a Redis Cluster", function()
    local dir = process.tmpdir()
    local node = redis.start({
      "--cluster-enabled",
      "yes",
      "--cluster-port",
      process.free_port(),
      "--dir",
      dir,
    })
    finally(function()
      node:stop()
      process.remove(dir)
    end)
    node:command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    process.wait_for("the cluster", function()
      return node:command("CLUSTER", "INFO"):find("cluster_state:ok")
    end)
    local function connect()
      local client = connector(node.port)()
      return {
        eval = function(_, script, keys, ...)
          assert.equal(1, keys)
          return client:eval(script, keys, ...)
        end,
      }
    end
    local gauge = kit.gauge()
    assert(fanout.each({ 1, 2 }, function()
      return member({ limit = 1, rate = 500, connect = connect }):map({ 0.01, 0.01 }, gauge.sleep)
    end))
    assert.same({ 4, 1 }, { #gauge.starts, gauge.peak })
  end)

  it(
    "grants, renews and releases on a Redis that is full",
    in_task(function()
      store:command("CONFIG", "SET", "maxmemory", 1)
      fanout.defer(function()
        store:command("CONFIG", "SET", "maxmemory", 0)
      end)
      kit.contains(store:command("SET", "key", 1), "OOM")
      assert.is_true(member({ limit = 1, rate = 100, lease = LEASE }):run(fanout.sleep, PAST_LEASE))
      assert.equal(0, leases())
    end)
  )

  it("opens no breaker when it is Redis that is down", function()
    local pool = member({ limit = 1, connect = kit.after(0, nil, "refused") })
    local breaker = fanout.breaker({ failures = 1 })
    assert.equal(name, kit.fails("unavailable", breaker:run(pool.run, pool, error)).pool)
    assert.equal("closed", breaker:state())
  end)

  it("takes inherited options and callable tables", function()
    local function callable(fn)
      return setmetatable({}, {
        __call = function(_, ...)
          return fn(...)
        end,
      })
    end
    local terms = { name = name, limit = 1, connect = callable(connector(store.port)) }
    local pool = cluster.pool(setmetatable({}, { __index = terms }))
    assert.equal("7", pool:run(callable(tostring), 7))
    local opts = setmetatable({}, { __index = { timeout = 0.05 } })
    kit.fails("timeout", pool:map({ 60 }, callable(fanout.sleep), opts))
  end)

  describe("beside a process of release 0.1", function()
    -- What such a process writes and reads, in commands of its own: a lease is a member of a sorted
    -- set with its expiry in microseconds, a waiter is a packed field of a hash, and so on.
    local function as_old_process(script)
      local prefix = "fanout:{pool:" .. name .. "}:"
      local preamble = [[
        local leases, waiters, turn = KEYS[1], KEYS[2], KEYS[3]
        local time = redis.call("TIME")
        local now = time[1] * 1e6 + time[2]
      ]]
      local keys = { prefix .. "leases", prefix .. "waiters", prefix .. "turn" }
      return tonumber(store:command("EVAL", preamble .. script, 3, kit.unpack(keys)))
    end

    it(
      "counts that process's leases, and writes its own so that it counts them",
      in_task(function()
        local pool = member({ limit = 2, lease = 100 })
        as_old_process([[return redis.call("ZADD", leases, now + 100e6, "0123456789abcdef")]])
        local holder, other = occupy(pool), member({ limit = 2 })
        kit.fails("timeout", fanout.timeout(0.2, other.run, other, error))
        local live = [[return redis.call("ZCOUNT", leases, now + 50e6, now + 100e6)]]
        assert.equal(2, as_old_process(live))
        as_old_process([[return redis.call("ZREM", leases, "0123456789abcdef")]])
        assert.equal("in", other:run(tostring, "in"))
        holder:abort()
      end)
    )

    it(
      "yields to its waiters, and is seen waiting",
      in_task(function()
        as_old_process([[
          local waiter = { since = now - 5e6, held = 0, seen = now + 100e6 }
          return redis.call("HSET", waiters, "old", cmsgpack.pack(waiter))
        ]])
        local pool = member({ limit = 1 })
        local waiting = fanout.spawn(pool.run, pool, tostring, "in")
        process.wait_for("the new process to wait", function()
          return fanout.sleep(0.02)
            and as_old_process([[
              local whole = 0
              for _, packed in ipairs(redis.call("HVALS", waiters)) do
                local waiter = cmsgpack.unpack(packed)
                whole = whole + (waiter.since <= now and waiter.held == 0 and waiter.seen and 1 or 0)
              end
              return whole
            ]])
              == 2
        end)
        as_old_process([[return redis.call("HDEL", waiters, "old")]])
        assert.equal("in", waiting:wait())
      end)
    )

    it("takes its turn after that process's, and moves the turn on", function()
      as_old_process([[return redis.call("HSET", turn, "next", now + 0.3e6)]])
      local given = as_old_process([[return redis.call("HGET", turn, "next")]])
      assert(member({ rate = 0.01 }):run(os.time))
      assert.is_true(as_old_process("return now") >= given)
      assert.is_true(as_old_process([[return redis.call("HGET", turn, "next")]]) >= given + 100e6)
    end)
  end)

  describe("and a stream that leaves its run", function()
    local upstream
    lazy_setup(function()
      upstream = server.start()
    end)
    lazy_teardown(function()
      upstream:stop()
    end)

    -- Under nginx a detached task keeps the lease, and it ends a moment after the stream.
    after_each(function()
      process.wait_for("the lease's keeper to end", function()
        return fanout.sleep(0.02) and fanout.stats().tasks == 0
      end)
    end)

    local function open(pool, reply)
      return assert(pool:run(http.get, upstream:url(reply), { stream = true }))
    end

    local function await_leases(count)
      process.wait_for("the leases", function()
        return fanout.sleep(0.02) and leases() == count
      end)
    end

    it("leaves it open outside a task, and frees the slot after its end", function()
      local pool = member({ limit = 1 })
      local res = open(pool, { body = "whole" })
      assert.same({ 1, 1 }, { leases(), pool:stats().active })
      assert.same({ "whole" }, { res:read(), (res:read()) })
      await_leases(0)
    end)

    it(
      "keeps the slot for longer than a lease, until it closes",
      in_task(function()
        local pool, other = member({ limit = 1, lease = LEASE }), member({ limit = 1 })
        local res = open(pool, { stall = "body" })
        kit.fails("timeout", fanout.timeout(PAST_LEASE, other.run, other, error))
        res:close()
        assert.equal("in", other:run(tostring, "in"))
        assert.equal("in", pool:run(tostring, "in"))
      end)
    )

    it("does not keep a run from ending when it is never closed", function()
      local pool = member({ limit = 1 })
      assert(fanout.run(open, pool, { stall = "body" }))
      assert.equal("in", pool:run(tostring, "in"))
      await_leases(0)
    end)

    it(
      "closes it if the lease is lost",
      in_task(function()
        local res = open(member({ limit = 1, lease = LEASE }), { stall = "body" })
        give_slot_away()
        local chunk, err
        repeat
          chunk, err = res:read()
        until not chunk
        kit.is_kind("aborted", err)
      end)
    )
  end)
end)

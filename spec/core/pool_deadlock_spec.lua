local fanout = require("fanout")
local kit = require("spec.support.kit")

local after = kit.after
local it_virtually = kit.on_virtual_time(it)

describe("a pool deadlock", function()
  local function reenter(pool)
    return function()
      return pool:run(pool.run, pool, kit.never)
    end
  end

  it_virtually(
    "is raised when the holder waits for a child that needs the slot, naming both sites",
    function()
      local pool, outer, inner = fanout.pool(1), nil, nil
      local function child()
        inner = kit.here(1)
        pool:run(kit.never)
      end
      local function holder()
        fanout.spawn(child):wait()
      end
      local err = kit.raises(function()
        outer = kit.here(1)
        pool:run(holder)
      end)
      kit.contains(kit.is_kind("deadlock", err).message, outer)
      kit.contains(err.message, inner)
      assert.same({ limit = 1, active = 0, queued = 0, peak = 1 }, pool:stats())
    end
  )

  it_virtually("is found at once, while unrelated work goes on", function()
    fanout.spawn(fanout.sleep, 100)
    kit.is_kind("deadlock", kit.raises(reenter(fanout.pool(1))))
    assert.equal(0, kit.elapsed())
  end)

  it_virtually("is raised in the newest request alone, and the others go on", function()
    local pool = fanout.pool(2)
    local results = pool:map({ 2, 1 }, function(seconds)
      fanout.sleep(seconds)
      local ok, result = pcall(pool.run, pool, after(1, "ran"))
      return ok and result or result.kind
    end)
    assert.same({ "deadlock", "ran" }, results)
  end)

  it_virtually("is raised for a batch inside a batch", function()
    local pool = fanout.pool(2)
    kit.is_kind(
      "deadlock",
      kit.raises(pool.map, pool, { 1, 2 }, function()
        fanout.sleep(1)
        return pool:map({ 1, 2 }, after(1))
      end)
    )
  end)

  it_virtually("is raised when the holder has returned and only its child is left", function()
    local pool = fanout.pool(1)
    kit.is_kind(
      "deadlock",
      kit.raises(pool.run, pool, function()
        fanout.spawn(pool.run, pool, kit.never)
        fanout.sleep(1)
      end)
    )
  end)

  it_virtually("is raised when a resize takes the last hope away", function()
    local pool = fanout.pool(2)
    fanout.spawn(pool.run, pool, after(5))
    fanout.spawn(function()
      fanout.sleep(1)
      pool:resize(1)
    end)
    kit.is_kind("deadlock", kit.raises(reenter(pool)))
  end)

  for _, name in ipairs({ "all", "all_settled", "race", "any", "each" }) do
    it_virtually("is raised through " .. name, function()
      local log = {}
      local work = { kit.hang(log, "other"), reenter(fanout.pool(1)) }
      local options = { on_failure = name == "each" and fanout.yield or nil }
      kit.is_kind("deadlock", kit.raises(fanout[name], work, options))
      assert.same({ "other" }, log)
    end)
  end

  it_virtually("is not raised while another holder can finish", function()
    local pool = fanout.pool(2)
    fanout.spawn(pool.run, pool, after(5))
    fanout.yield()
    assert.equal(5, pool:run(pool.run, pool, kit.elapsed))
  end)

  it_virtually("is not raised for a holder that only waits for its rate turn", function()
    local pool = fanout.pool({ limit = 2, rate = 1 })
    assert.equal(1, pool:run(pool.run, pool, kit.elapsed))
  end)

  it_virtually("is not raised when the holder races the request against other work", function()
    local pool = fanout.pool(1)
    assert.equal(
      "other",
      pool:run(fanout.race, {
        after(1, "other"),
        function()
          pool:run(kit.never)
        end,
      })
    )
  end)

  it_virtually("is not raised for a request with a deadline of its own", function()
    local pool = fanout.pool(1)
    kit.fails("timeout", pool:run(pool.map, pool, { 1 }, kit.never, { timeout = 1 }))
    kit.fails("timeout", pool:run(fanout.timeout, 1, pool.run, pool, kit.never))
  end)

  it_virtually("is not raised across two pools", function()
    local outer, inner = fanout.pool(1), fanout.pool(1)
    assert.same(
      { "a", "a" },
      outer:map({ 1, 2 }, function()
        return inner:run(after(1, "a"))
      end)
    )
  end)
end)

local fanout = require("fanout")
local kit = require("spec.support.kit")

local after, raise_after = kit.after, kit.raise_after
local it_virtually = kit.on_virtual_time(it)

describe("fanout.defer", function()
  -- Wraps `body` so that what its deferred function is told lands in `told`.
  local function observed(told, body)
    return function()
      fanout.defer(function(ok, err)
        told.ok, told.err = ok, err
      end)
      return body()
    end
  end

  it_virtually("runs last first, after the function and its children", function()
    local log = {}
    fanout.run(function()
      for index = 1, 3 do
        fanout.defer(function()
          fanout.sleep(index)
          log[#log + 1] = index .. " at " .. ("%d"):format(kit.elapsed())
        end)
      end
      fanout.spawn(fanout.sleep, 10)
    end)
    assert.same({ "3 at 13", "2 at 15", "1 at 16" }, log)
  end)

  it_virtually("is told of success", function()
    local told = {}
    assert.equal("value", fanout.run(observed(told, after(1, "value"))))
    assert.same({ ok = true }, told)
  end)

  it_virtually("is told of a returned or a raised failure", function()
    local returned, raised = {}, {}
    fanout.run(observed(returned, after(1, nil, "bad")))
    kit.raises(fanout.run, observed(raised, raise_after(1, "boom")))
    assert.same({ ok = false, err = "bad" }, returned)
    assert.same({ ok = false, err = "boom" }, raised)
  end)

  it_virtually("is told of a child's uncollected failure", function()
    local told = {}
    fanout.run(observed(told, function()
      fanout.spawn(after(1, nil, "child"))
    end))
    assert.same({ ok = false, err = "child" }, told)
  end)

  it_virtually("is told of cancellation", function()
    local told = {}
    fanout.timeout(1, observed(told, after(9)))
    assert.is_false(told.ok)
    kit.is_kind("cancelled", told.err)
  end)

  it_virtually(
    "finishes two waiting functions of a cancelled task, and nothing after the wait",
    function()
      local log = {}
      kit.fails(
        "timeout",
        fanout.timeout(1, function()
          fanout.defer(function()
            log[#log + 1] = fanout.all({ after(1, "first") })[1]
          end)
          kit.hang(log, "second", 1)()
        end)
      )
      assert.same({ "second", "first" }, log)
      assert.equal(3, kit.elapsed())
    end
  )

  it_virtually("fixes the outcome once it starts, and is shielded", function()
    local task = fanout.spawn(function()
      fanout.defer(after(3))
      return "kept"
    end)
    fanout.sleep(1)
    task:abort()
    assert.equal("kept", task:wait())
    assert.equal(3, kit.elapsed())
  end)

  it_virtually("keeps the value of a task whose deadline passes during its cleanup", function()
    assert.equal(
      "kept",
      fanout.timeout(1, function()
        fanout.defer(after(3))
        return "kept"
      end)
    )
  end)

  it_virtually("does not change the outcome by what it returns", function()
    assert.equal(
      "kept",
      fanout.run(function()
        fanout.defer(after(0, nil, "ignored"))
        return "kept"
      end)
    )
  end)

  it_virtually("fails a task that had succeeded by raising, and the others still run", function()
    local told, err = {}, {}
    assert.equal(
      err,
      kit.raises(
        fanout.run,
        observed(told, function()
          fanout.defer(raise_after(1, err))
          return "lost"
        end)
      )
    )
    assert.is_false(told.ok)
    assert.equal(err, told.err)
  end)

  it_virtually("raises the first of two errors and reports the second", function()
    assert.equal(
      "first",
      kit.raises(fanout.run, function()
        fanout.defer(raise_after(1, "second"))
        fanout.defer(raise_after(1, "first"))
      end)
    )
    assert.same({ "second" }, kit.reported())
  end)

  it_virtually("gives each function 5 s of its own", function()
    fanout.run(function()
      fanout.defer(after(4.9))
      fanout.defer(after(4.9))
    end)
    assert.equal(9.8, kit.elapsed())
  end)

  it_virtually("fails the task when one is cut off, and goes on to the next", function()
    local err
    kit.fails(
      "timeout",
      fanout.run(function()
        fanout.defer(after(1))
        fanout.defer(function()
          err = kit.raises(fanout.sleep, 100)
          fanout.sleep(100)
        end)
        return "lost"
      end)
    )
    kit.is_kind("cancelled", err)
    assert.same({ 6, 0 }, { kit.elapsed(), #kit.reported() })
  end)

  it_virtually("reports one that is cut off after a failure, which stands", function()
    local _, err = fanout.run(function()
      fanout.defer(after(100))
      return nil, "first"
    end)
    assert.equal("first", err)
    kit.is_kind("timeout", kit.reported()[1])
  end)

  it_virtually("allows as long as its timeout option says", function()
    local function clean_up_for(seconds, timeout)
      fanout.defer(after(seconds), { timeout = timeout })
      return "kept"
    end
    assert.equal("kept", fanout.run(clean_up_for, 60, 61))
    assert.equal("kept", fanout.run(clean_up_for, 1e6, math.huge))
    kit.contains(kit.fails("timeout", fanout.run(clean_up_for, 2, 1)), "after 1 s")
    kit.misuse(function()
      fanout.defer(print, { timout = 1 })
    end, "unknown option 'timout'")
  end)

  it_virtually("waits for children and cleanup that a deferred function adds", function()
    local log = {}
    fanout.run(fanout.defer, function()
      fanout.defer(function()
        log[#log + 1] = "deferred"
      end)
      fanout.spawn(function()
        fanout.sleep(1)
        log[#log + 1] = "child"
      end)
    end)
    table.sort(log)
    assert.same({ "child", "deferred" }, log)
  end)

  it("raises outside a task", function()
    kit.misuse(function()
      fanout.defer(kit.never)
    end, "defer")
  end)
end)

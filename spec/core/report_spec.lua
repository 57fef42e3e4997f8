local fanout = require("fanout")
local kit = require("spec.support.kit")

local after, raise_after = kit.after, kit.raise_after
local it_virtually = kit.on_virtual_time(it)

local function raise_when_cancelled(err)
  return function()
    pcall(fanout.sleep, 1000)
    error(err, 0)
  end
end

describe("fanout.on_error", function()
  it("returns the handler it replaces", function()
    local function handler() end
    local original = fanout.on_error(handler)
    assert.is_function(original)
    assert.equal(handler, fanout.on_error(original))
  end)

  it_virtually("gets the error untouched, with a traceback", function()
    local err, raised_at = {}, kit.here(3)
    local function loser()
      pcall(fanout.sleep, 10)
      error(err)
    end
    fanout.race({ loser, after(1, "won") })
    local reports = kit.reports()
    assert.equal(1, #reports)
    assert.equal(err, reports[1].err)
    kit.contains(reports[1].traceback, raised_at)
  end)
end)

describe("a raised error that cannot reach a caller is reported", function()
  it_virtually("from a loser that was being cancelled", function()
    assert.equal("won", fanout.race({ raise_when_cancelled("late"), after(1, "won") }))
    assert.same({ "late" }, kit.reported())
  end)

  it_virtually("from a task that was timing out", function()
    kit.fails("timeout", fanout.timeout(1, raise_when_cancelled("late")))
    assert.same({ "late" }, kit.reported())
  end)

  it_virtually("from a task that was aborted", function()
    local task = fanout.spawn(raise_when_cancelled("late"))
    fanout.sleep(1)
    task:abort()
    kit.fails("aborted", task:wait())
    assert.same({ "late" }, kit.reported())
  end)

  it_virtually("from the child of a task that had failed", function()
    assert.equal(
      "first",
      kit.raises(fanout.run, function()
        fanout.spawn(raise_when_cancelled("second"))
        raise_after(1, "first")()
      end)
    )
    assert.same({ "second" }, kit.reported())
  end)

  it_virtually("from a deferred function of a task that had failed", function()
    assert.same({ nil, "first" }, {
      fanout.run(function()
        fanout.defer(raise_after(0, "second"))
        return nil, "first"
      end),
    })
    assert.same({ "second" }, kit.reported())
  end)

  it_virtually("from a deferred function of a loser", function()
    assert.equal(
      "won",
      fanout.race({
        after(1, "won"),
        function()
          fanout.defer(raise_after(0, "cleanup"))
          fanout.sleep(10)
        end,
      })
    )
    assert.same({ "cleanup" }, kit.reported())
  end)

  it_virtually("when any or some held it and then succeeded", function()
    assert.equal("won", fanout.any({ raise_after(1, "any"), after(2, "won") }))
    assert.same({ "won" }, fanout.some(1, { raise_after(1, "some"), after(2, "won") }))
    assert.same({ "any", "some" }, kit.reported())
  end)

  it_virtually("when any held it and then timed out", function()
    kit.fails("timeout", fanout.any({ raise_after(1, "held"), after(9, 1) }, { timeout = 2 }))
    assert.same({ "held" }, kit.reported())
  end)

  for _, name in ipairs({ "any", "all_settled" }) do
    it_virtually("when " .. name .. " held it and its caller was cancelled", function()
      kit.fails("timeout", fanout.timeout(2, fanout[name], { raise_after(1, "held"), after(9, 1) }))
      assert.same({ "held" }, kit.reported())
    end)
  end

  it_virtually(
    "when all held it and its caller was cancelled during the losers' cleanup",
    function()
      kit.fails(
        "timeout",
        fanout.timeout(2, fanout.all, { raise_after(1, "held"), kit.hang({}, "slow", 3) })
      )
      assert.same({ "held" }, kit.reported())
    end
  )

  it_virtually("when an ordered each held it behind an entry that timed out", function()
    local work = { after(9, 1), raise_after(1, "held") }
    local ok, result, err = pcall(fanout.each, work, { ordered = true, timeout = 2 })
    local seen = kit.reported()
    if ok then
      kit.fails("timeout", result, err)
    else
      seen[#seen + 1] = result
    end
    assert.same({ "held" }, seen)
  end)

  it_virtually("when its waiter was cancelled in the turn that it was raised", function()
    local waiter
    waiter = fanout.spawn(fanout.run, function()
      fanout.sleep(1)
      waiter:abort()
      error("orphan", 0)
    end)
    kit.fails("aborted", waiter:wait())
    assert.same({ "orphan" }, kit.reported())
  end)
end)

describe("nothing is reported", function()
  it_virtually("for a returned failure that any passed over", function()
    assert.equal("won", fanout.any({ after(1, nil, "down"), after(2, "won") }))
    assert.same({}, kit.reported())
  end)

  it_virtually("for a raised engine error that any passed over", function()
    local refused = fanout.error("connect", "refused")
    assert.equal("won", fanout.any({ raise_after(1, refused), after(2, "won") }))
    assert.same({}, kit.reported())
  end)

  it_virtually("for errors handed back in an aggregate or as outcomes", function()
    kit.fails("aggregate", fanout.any({ raise_after(1, "a"), raise_after(2, "b") }))
    assert.equal("c", fanout.all_settled({ raise_after(1, "c") })[1].reason)
    assert.same({}, kit.reported())
  end)

  it_virtually("for a cancellation that was caught and raised again", function()
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        error(select(2, pcall(fanout.sleep, 5)))
      end)
    )
    assert.same({}, kit.reported())
  end)
end)

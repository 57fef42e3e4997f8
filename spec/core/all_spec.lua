local fanout = require("fanout")
local kit = require("spec.support.kit")

local after, raise_after = kit.after, kit.raise_after
local it_virtually = kit.on_virtual_time(it)

describe("fanout.all", function()
  it_virtually("runs entries together and lists first values in input order", function()
    local results = fanout.all({ after(3, "a", "extra"), after(1, "b"), after(2, "c") })
    assert.same({ "a", "b", "c" }, results)
    assert.equal(3, kit.elapsed())
  end)

  it_virtually("puts false for nil, so that the list has no holes", function()
    assert.same({ false, false, 3 }, fanout.all({ after(1), after(1, false), after(1, 3) }))
    assert.same({ name = false }, fanout.all({ name = after(1, nil) }))
  end)

  it("gives an empty table for no entries", function()
    assert.same({ {} }, { fanout.all({}) })
    assert.same({ {} }, { fanout.all({}, kit.never) })
  end)

  it_virtually("returns the first failure with its key, once the rest are cleaned up", function()
    local log, err = {}, {}
    local value, got, key = fanout.all({ kit.hang(log, "a", 2), after(1, false, err) })
    assert.is_nil(value)
    assert.equal(err, got)
    assert.same({ 2, 3, { "a" } }, { key, kit.elapsed(), log })
    assert.same({ nil, "bad", "b" }, { fanout.all({ a = after(1), b = after(1, nil, "bad") }) })
  end)

  it_virtually("raises a raised failure unchanged, once the rest are cleaned up", function()
    local log, err = {}, {}
    assert.equal(err, kit.raises(fanout.all, { kit.hang(log, "a", 2), raise_after(1, err) }))
    assert.same({ "a" }, log)
  end)

  it_virtually("starts nothing after an entry that fails without waiting", function()
    assert.same({ nil, "bad", 1 }, {
      fanout.all({
        function()
          return nil, "bad"
        end,
        kit.never,
      }),
    })
  end)

  it_virtually("cancels nine and never starts the eleventh when the first of 100 fails", function()
    local gauge, cancelled = kit.gauge(), 0
    local _, err, key = fanout.all(kit.range(100), function(index)
      fanout.defer(function(_, reason)
        cancelled = cancelled + (fanout.is_error(reason, "cancelled") and 1 or 0)
      end)
      gauge.sleep(index == 1 and 0.005 or 1)
      return nil, "failed"
    end, { limit = 10 })
    assert.same({ "failed", 1, 0.005 }, { err, key, kit.elapsed() })
    assert.same({ 9, 10, 0 }, { cancelled, #gauge.starts, gauge.active })
  end)

  for limit, seconds in pairs({ [16] = 120, [1] = 1920 }) do
    it_virtually(
      ("does 48,000 lookups of 40 ms in %d s at limit %d"):format(seconds, limit),
      function()
        local ids, active, peak = kit.range(48000), 0, 0
        local rows = fanout.all(ids, function(id)
          active = active + 1
          peak = math.max(peak, active)
          fanout.sleep(0.04)
          active = active - 1
          return id
        end, { limit = limit })
        assert.same({ seconds, limit }, { kit.elapsed(), peak })
        assert.is_true(table.concat(rows, " ") == table.concat(ids, " "))
      end
    )
  end
end)

describe("fanout.all_settled", function()
  it_virtually("gives every outcome by key, with a traceback for what was raised", function()
    local outcomes, err = fanout.all_settled({
      good = after(3, "value", "extra"),
      blank = after(1),
      returned = after(1, nil, "bad"),
      raised = raise_after(2, "boom"),
    })
    assert.is_nil(err)
    kit.contains(outcomes.raised.traceback, "kit.lua")
    outcomes.raised.traceback = nil
    assert.same({
      good = { status = "fulfilled", value = "value" },
      blank = { status = "fulfilled" },
      returned = { status = "rejected", reason = "bad" },
      raised = { status = "rejected", reason = "boom" },
    }, outcomes)
  end)

  it("gives an empty table for no entries", function()
    assert.same({ {} }, { fanout.all_settled({}) })
  end)

  for option, kind in pairs({ timeout = "timeout", signal = "aborted" }) do
    it_virtually("keeps what finished when stopped by its " .. option, function()
      local log, options = {}, { limit = 1 }
      options[option] = option == "timeout" and 3 or kit.abort_after(3)
      local work = { after(1, "a"), after(1, nil, "bad"), kit.hang(log, "cut"), kit.never }
      local outcomes, err = fanout.all_settled(work, options)
      kit.is_kind(kind, err)
      assert.same({ status = "fulfilled", value = "a" }, outcomes[1])
      assert.same({ status = "rejected", reason = "bad" }, outcomes[2])
      assert.same({ "rejected", "cut" }, { outcomes[3].status, log[1] })
      assert.equal(err, outcomes[3].reason)
      assert.are_not.equal(false, outcomes[3].started)
      assert.same({ status = "rejected", reason = err, started = false }, outcomes[4])
    end)
  end

  it("marks every entry as not started under a signal that had aborted", function()
    local work = { a = kit.never, b = kit.never }
    local outcomes, err = fanout.all_settled(work, { signal = fanout.signal.aborted() })
    local skipped = { status = "rejected", reason = kit.is_kind("aborted", err), started = false }
    assert.same({ a = skipped, b = skipped }, outcomes)
  end)

  it_virtually("lets what is in flight finish on a graceful stop", function()
    local options = { limit = 1, stop = kit.abort_after(1) }
    local outcomes, err = fanout.all_settled({ after(2, "a"), kit.never }, options)
    assert.same({
      { status = "fulfilled", value = "a" },
      { status = "rejected", reason = kit.is_kind("aborted", err), started = false },
    }, outcomes)
  end)
end)

local fanout = require("fanout")
local kit = require("spec.support.kit")

local it_virtually = kit.on_virtual_time(it)

describe("an engine error", function()
  it("is a table with a kind, a message and the fields given", function()
    local err = fanout.error("status", "not found", { status = 404 })
    assert.is_table(err)
    assert.same({ "status", "not found", 404 }, { err.kind, err.message, err.status })
  end)

  it("converts to a string and concatenates on either side", function()
    local err = fanout.error("invalid", "bad input")
    kit.contains(tostring(err), "bad input")
    assert.equal("got " .. tostring(err), "got " .. err)
    assert.equal(tostring(err) .. "!", err .. "!")
    assert.equal(tostring(err) .. tostring(err), err .. err)
    assert.equal(tostring(err) .. "1", err .. 1)
  end)

  it("does not change or share the table of fields", function()
    local fields = { code = "ENOENT" }
    local first, second = fanout.error("io", "one", fields), fanout.error("io", "two", fields)
    assert.same({ "one", "two" }, { first.message, second.message })
    assert.same({ code = "ENOENT" }, fields)
    assert.is_nil(getmetatable(fields))
  end)

  it("is recognised, by kind if one is given", function()
    local err = fanout.error("timeout", "late")
    assert.is_true(fanout.is_error(err))
    assert.is_true(fanout.is_error(err, "timeout"))
    assert.is_false(fanout.is_error(err, "aborted"))
  end)

  it("is told apart from other values, lookalikes included", function()
    assert.is_false(fanout.is_error(nil))
    for _, value in ipairs({ "timeout", 1, true, print, { kind = "timeout", message = "late" } }) do
      assert.is_false(fanout.is_error(value))
      assert.is_false(fanout.is_error(value, "timeout"))
    end
  end)
end)

-- Every way to run a function as a task and get its outcome back.
local carriers = {
  run = fanout.run,
  timeout = function(fn)
    return fanout.timeout(10, fn)
  end,
  with = function(fn)
    return fanout.with(fanout.controller().signal, fn)
  end,
  wait = function(fn)
    return fanout.spawn(fn):wait()
  end,
  detach = function(fn)
    return fanout.detach(fn):wait()
  end,
  shield = fanout.shield,
  ["pool:run"] = function(fn)
    return fanout.pool(1):run(fn)
  end,
  race = function(fn)
    return fanout.race({ fn })
  end,
}

for name, carry in pairs(carriers) do
  describe("through " .. name, function()
    it_virtually("every value comes back, nils included", function()
      assert.same(kit.pack(1, nil, "c", nil), kit.pack(carry(kit.after(1, 1, nil, "c", nil))))
      assert.equal(0, select("#", carry(kit.after(1))))
    end)

    it_virtually("a raised value is raised again unchanged", function()
      for _, err in ipairs({ "plain text", {}, 42, false, fanout.error("timeout", "mine") }) do
        assert.equal(err, kit.raises(carry, kit.raise_after(1, err)))
      end
      -- Lua 5.5 turns a raised nil into a message.
      assert.equal(kit.raises(error), kit.raises(carry, kit.raise_after(1, nil)))
    end)

    it_virtually("a returned failure is returned unchanged", function()
      local err = {}
      local value, got = carry(kit.after(1, nil, err))
      assert.is_nil(value)
      assert.equal(err, got)
      assert.same({ false, "no" }, { carry(kit.after(1, false, "no")) })
    end)
  end)
end

describe("a failure", function()
  local function status_of(...)
    return fanout.all_settled({ kit.after(0, ...) })[1].status
  end

  it_virtually("is nil or false followed by anything but nil", function()
    assert.equal("rejected", status_of(nil, "err"))
    assert.equal("rejected", status_of(false, "err"))
    assert.equal("rejected", status_of(nil, false))
  end)

  it_virtually("is not a lone nil or false, nor a value with more after it", function()
    assert.equal("fulfilled", status_of())
    assert.equal("fulfilled", status_of(false))
    assert.equal("fulfilled", status_of(nil, nil, "err"))
    assert.equal("fulfilled", status_of(0, "err"))
  end)

  it_virtually("is not seen when the task drops it", function()
    assert.same(
      { false },
      fanout.all({
        function()
          fanout.timeout(1, fanout.sleep, 2)
        end,
      })
    )
  end)
end)

describe("fanout.traceback", function()
  it_virtually("says where the failure was raised and who started that task", function()
    local err, raised_at = {}, kit.here(2)
    local function fail()
      error(err)
    end
    local task, started_at = fanout.spawn(fail), kit.here()
    assert.equal(err, kit.raises(task.wait, task))
    kit.contains(fanout.traceback(err), raised_at)
    kit.contains(fanout.traceback(err), started_at)
  end)

  it_virtually("keeps the origin of a failure that crossed several tasks", function()
    local err, raised_at = {}, kit.here(2)
    local function fail()
      error(err)
    end
    kit.raises(fanout.run, fanout.timeout, 5, fanout.all, { fail })
    kit.contains(fanout.traceback(err), raised_at)
  end)

  it("gives nothing for a value that was never raised", function()
    kit.raises(fanout.run, error, {})
    assert.is_nil(fanout.traceback({}))
  end)
end)

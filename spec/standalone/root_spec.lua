local fanout = require("fanout")
local kit = require("spec.support.kit")

local after = kit.after

describe("the root", function()
  it("waits for detached tasks, and for those that they detach", function()
    local finished = false
    assert.equal(
      "value",
      fanout.run(function()
        fanout.detach(function()
          fanout.sleep(0.001)
          fanout.detach(function()
            finished = fanout.sleep(0.001)
          end)
        end)
        return "value"
      end)
    )
    assert.is_true(finished)
  end)

  it("cancels detached tasks when it fails", function()
    local log = {}
    local function detach_then(fail)
      fanout.detach(kit.hang(log, "cleaned", 1))
      return fail()
    end
    assert.equal("boom", kit.raises(kit.run, detach_then, kit.raise_after(1, "boom")))
    assert.same({ nil, "bad" }, { kit.run(detach_then, after(1, nil, "bad")) })
    assert.same({ "cleaned", "cleaned" }, log)
  end)

  it("does not report a detached task's failure that was collected late", function()
    kit.run(function()
      local task = fanout.detach(after(1, nil, "bad"))
      fanout.sleep(2)
      assert.same({ nil, "bad" }, { task:wait() })
    end)
    assert.same({}, kit.reported())
  end)

  it("runs a task detached outside any task", function()
    assert.equal("ran", fanout.detach(after(0.001, "ran")):wait())
  end)

  it("pulls io.lines as an iterator", function()
    local path = os.tmpname()
    finally(function()
      os.remove(path)
    end)
    local file = assert(io.open(path, "w"))
    file:write("one\ntwo\n")
    file:close()
    local results = fanout.all(io.lines(path), function(line)
      return line:upper()
    end)
    assert.same({ "ONE", "TWO" }, results)
  end)

  it("passes a failed assertion of a nested task through untouched", function()
    local failure
    local err = kit.raises(fanout.all, {
      function()
        failure = kit.raises(assert.equal, 1, 2)
        error(failure, 0)
      end,
    })
    assert.is_true(rawequal(failure, err))
  end)
end)

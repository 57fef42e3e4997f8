local fanout = require("fanout")
local kit = require("spec.support.kit")

local virtual, after = kit.virtual, kit.after

describe("fanout.detach", function()
  it("passes arguments, and outlives its caller", virtual(function()
    local task = fanout.run(fanout.detach, function(...)
      fanout.sleep(2)
      return ...
    end, "a", "b")
    assert.same({ 0, false }, { kit.elapsed(), task:done() })
    assert.same({ "a", "b" }, { task:wait() })
  end))

  it("survives a caller that is cancelled", virtual(function()
    local task
    kit.fails("timeout", fanout.timeout(1, function()
      task = fanout.detach(after(3, "alive"))
      task:wait()
    end))
    assert.equal("alive", task:wait())
  end))

  it("can be started by a task that is already cancelled", virtual(function()
    local task
    fanout.timeout(1, function()
      pcall(fanout.sleep, 100)
      task = fanout.detach(after(1, "alive"))
    end)
    assert.equal("alive", task:wait())
  end))

  it("lets anyone wait for it, and only be watched by a combinator", virtual(function()
    local task = fanout.detach(after(2, "shared"))
    assert.equal("quick", fanout.race({ task, after(1, "quick") }))
    assert.same({ "shared", "shared" }, fanout.all({ 1, 2 }, function()
      return task:wait()
    end))
  end))

  it("can be aborted, which is not reported", virtual(function()
    local log = {}
    local task = fanout.detach(kit.hang(log, "cleaned"))
    fanout.sleep(1)
    task:abort()
    kit.fails("aborted", task:wait())
    assert.same({ "cleaned" }, log)
  end))

  it("reports an uncollected failure, raised or returned, and spares the caller", function()
    assert.equal("fine", kit.run(function()
      fanout.detach(kit.raise_after(1, "raised"))
      fanout.detach(after(2, nil, "returned"))
      return after(3, "fine")()
    end))
    assert.same({ "raised", "returned" }, kit.reported())
  end)
end)

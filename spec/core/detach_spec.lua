local fanout = require("fanout")
local kit = require("spec.support.kit")

local after = kit.after
local it_virtually = kit.on_virtual_time(it)

describe("fanout.detach", function()
  it_virtually("passes arguments, and outlives its caller", function()
    local task = fanout.run(fanout.detach, function(...)
      fanout.sleep(2)
      return ...
    end, "a", "b")
    assert.same({ 0, false }, { kit.elapsed(), task:done() })
    assert.same({ "a", "b" }, { task:wait() })
  end)

  it_virtually("survives a caller that is cancelled", function()
    local task
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        task = fanout.detach(after(3, "alive"))
        task:wait()
      end)
    )
    assert.equal("alive", task:wait())
  end)

  it_virtually("can be started by a task that is already cancelled", function()
    local task
    fanout.timeout(1, function()
      pcall(fanout.sleep, 100)
      task = fanout.detach(after(1, "alive"))
    end)
    assert.equal("alive", task:wait())
  end)

  it_virtually("lets anyone wait for it, and only be watched by a combinator", function()
    local task = fanout.detach(after(2, "shared"))
    assert.equal("quick", fanout.race({ task, after(1, "quick") }))
    assert.same(
      { "shared", "shared" },
      fanout.all({ 1, 2 }, function()
        return task:wait()
      end)
    )
  end)

  it_virtually("can be aborted, which is not reported", function()
    local log = {}
    local task = fanout.detach(kit.hang(log, "cleaned"))
    fanout.sleep(1)
    task:abort()
    kit.fails("aborted", task:wait())
    assert.same({ "cleaned" }, log)
  end)

  it("reports an uncollected failure, raised or returned, and spares the caller", function()
    assert.equal(
      "fine",
      kit.run(function()
        fanout.detach(kit.raise_after(1, "raised"))
        fanout.detach(after(2, nil, "returned"))
        return after(3, "fine")()
      end)
    )
    assert.same({ "raised", "returned" }, kit.reported())
  end)
end)

describe("a detached task's returned failure", function()
  it("is reported after 5 s uncollected, though the run goes on", function()
    kit.run(function()
      fanout.detach(kit.after(0, nil, "refused"))
      fanout.sleep(4.9)
      assert.same({}, kit.reported())
      fanout.sleep(0.2)
      assert.same({ "refused" }, kit.reported())
    end)
  end)
end)

local fanout = require("fanout")
local kit = require("spec.support.kit")

local after, raise_after = kit.after, kit.raise_after
local it_virtually = kit.on_virtual_time(it)

describe("fanout.run", function()
  it("passes its arguments on, nils included", function()
    assert.same(kit.pack(nil, 2, nil), fanout.run(kit.pack, nil, 2, nil))
  end)

  it("carries hundreds of arguments and results", function()
    local list = kit.range(500)
    assert.same(list, {
      fanout.run(function(...)
        fanout.yield()
        return ...
      end, kit.unpack(list)),
    })
  end)

  it_virtually("waits for children and grandchildren", function()
    assert.equal(
      "early",
      fanout.run(function()
        fanout.spawn(function()
          fanout.spawn(fanout.sleep, 3)
        end)
        return "early"
      end)
    )
    assert.equal(3, kit.elapsed())
  end)

  it_virtually("nests, and waits only for its own children", function()
    fanout.spawn(fanout.sleep, 5)
    assert.equal("inner", fanout.run(fanout.run, after(1, "inner")))
    assert.equal(1, kit.elapsed())
  end)

  it_virtually("nests 1,000 deep", function()
    local function descend(depth)
      if depth == 0 then
        return fanout.sleep(1) and 0
      end
      return select(2, pcall(fanout.run, descend, depth - 1)) + 1
    end
    assert.equal(1000, descend(1000))
  end)
end)

describe("a waiting call outside any task", function()
  it("opens a root for its own duration", function()
    assert.is_true(fanout.sleep(0.001))
    assert.same({ 1, 2 }, fanout.all({ after(0.001, 1), after(0, 2) }))
    assert.equal(0, fanout.stats().tasks)
    kit.fails("timeout", fanout.timeout(0.001, fanout.sleep, 60))
    assert.equal("ran", fanout.pool(1):run(after(0, "ran")))
    assert.equal("held", fanout.shield(after(0, "held")))
    fanout.yield()
  end)
end)

describe("fanout.spawn", function()
  it_virtually("queues the child and returns it as userdata", function()
    local arguments
    local task = fanout.spawn(function(...)
      arguments = kit.pack(...)
    end, "a", nil)
    assert.equal("userdata", type(task))
    assert.is_nil(arguments)
    task:wait()
    assert.same(kit.pack("a", nil), arguments)
  end)

  it("raises outside a task", function()
    kit.misuse(function()
      fanout.spawn(kit.never)
    end, "spawn")
  end)

  it_virtually("runs a child whose handle was collected", function()
    local finished = false
    fanout.run(function()
      fanout.spawn(function()
        fanout.sleep(2)
        finished = true
      end)
      fanout.sleep(1)
      kit.memory()
    end)
    assert.is_true(finished)
  end)

  it_virtually("does not keep children that ended well", function()
    local function churn()
      for _ = 1, 5000 do
        fanout.spawn(string.rep, "x", 100)
        fanout.yield()
      end
      return kit.memory()
    end
    local before = churn()
    assert.is_true(churn() - before < 100)
  end)
end)

describe("task:wait", function()
  it_virtually("gives the same values to every waiter, however late", function()
    local task = fanout.spawn(after(1, "a", "b"))
    local other = fanout.spawn(task.wait, task)
    assert.same({ "a", "b" }, { task:wait() })
    assert.same({ "a", "b" }, { other:wait() })
    fanout.sleep(1)
    assert.same({ "a", "b" }, { task:wait() })
  end)

  it("works after the run has ended", function()
    assert.equal("kept", kit.run(fanout.spawn, after(1, "kept")):wait())
  end)

  it_virtually("ends the wait but not the task on a timeout", function()
    local task = fanout.spawn(after(3, "late"))
    kit.fails("timeout", task:wait({ timeout = 1 }))
    assert.equal(1, kit.elapsed())
    assert.equal("late", task:wait({ timeout = 100 }))
    assert.same({ 3, 0 }, { kit.elapsed(), fanout.stats().timers })
  end)

  it_virtually("ends the wait but not the task on a signal", function()
    local task = fanout.spawn(after(3, "late"))
    local err = kit.fails("aborted", task:wait({ signal = kit.abort_after(1, "bored") }))
    assert.same({ "bored", 1 }, { err.reason, kit.elapsed() })
    kit.fails("aborted", task:wait({ signal = fanout.signal.aborted() }))
    assert.equal("late", task:wait())
  end)

  it_virtually("leaves the task alone when a waiter is cancelled", function()
    local task = fanout.spawn(after(3, "late"))
    kit.fails("timeout", fanout.timeout(1, task.wait, task))
    assert.equal("late", task:wait())
  end)
end)

describe("task:abort", function()
  it_virtually("makes wait return aborted after the cleanup, and spares the parent", function()
    local log = {}
    local task = fanout.spawn(kit.hang(log, "cleaned", 2))
    fanout.sleep(1)
    task:abort("enough")
    task:abort("again")
    assert.equal("enough", kit.fails("aborted", task:wait()).reason)
    assert.same({ "cleaned" }, log)
    assert.equal(3, kit.elapsed())
    assert.is_true(fanout.sleep(1))
  end)

  it_virtually("is no failure of the parent even if nobody waits", function()
    assert.equal(
      "fine",
      fanout.run(function()
        local task = fanout.spawn(fanout.sleep, 10)
        fanout.yield()
        task:abort()
        return "fine"
      end)
    )
    assert.equal(0, kit.elapsed())
  end)

  it_virtually("keeps a task that has not started from ever running", function()
    local task = fanout.spawn(kit.never)
    task:abort()
    kit.fails("aborted", task:wait())
  end)

  it_virtually("changes nothing once the task has ended", function()
    local task = fanout.spawn(after(1, "kept"))
    fanout.sleep(2)
    task:abort()
    assert.equal("kept", task:wait())
  end)

  it_virtually("takes effect at the next wait when a task aborts itself", function()
    local task, went_on
    task = fanout.spawn(function()
      task:abort()
      went_on = true
      fanout.sleep(1)
      kit.never()
    end)
    kit.fails("aborted", task:wait())
    assert.is_true(went_on)
  end)
end)

describe("task:done", function()
  it_virtually("turns true once the function, its children and its cleanup have ended", function()
    local task = fanout.spawn(function()
      fanout.spawn(fanout.sleep, 2)
      fanout.defer(after(2))
    end)
    local seen = { task:done() }
    for _, seconds in ipairs({ 1, 2, 2 }) do
      fanout.sleep(seconds)
      seen[#seen + 1] = task:done()
    end
    assert.same({ false, false, false, true }, seen)
  end)
end)

describe("a task that fails", function()
  it_virtually("cancels its children when it raises", function()
    local log = {}
    assert.equal(
      "boom",
      kit.raises(fanout.run, function()
        fanout.spawn(kit.hang(log, "child"))
        raise_after(1, "boom")()
      end)
    )
    assert.same({ "child" }, log)
  end)

  it_virtually("cancels its children when it returns a failure", function()
    local log = {}
    assert.same({ nil, "bad" }, {
      fanout.run(function()
        fanout.spawn(kit.hang(log, "child"))
        fanout.sleep(1)
        fanout.spawn(kit.never)
        return nil, "bad"
      end),
    })
    assert.same({ "child" }, log)
  end)
end)

describe("a child that raises", function()
  it_virtually("fails its parent at once if nobody waits for it", function()
    local log, err = {}, {}
    assert.equal(
      err,
      kit.raises(fanout.run, function()
        fanout.spawn(raise_after(1, err))
        fanout.spawn(kit.hang(log, "sibling"))
        kit.hang(log, "parent")()
      end)
    )
    assert.same({ "sibling", "parent" }, log)
    assert.equal(1, kit.elapsed())
  end)

  it_virtually("fails a parent whose function has already returned", function()
    assert.equal(
      "boom",
      kit.raises(fanout.run, function()
        fanout.spawn(raise_after(1, "boom"))
        return "fine"
      end)
    )
  end)

  it_virtually("fails a parent that had given up waiting for it", function()
    assert.equal(
      "boom",
      kit.raises(fanout.run, function()
        fanout.spawn(raise_after(2, "boom")):wait({ timeout = 1 })
        fanout.sleep(10)
      end)
    )
    assert.equal(2, kit.elapsed())
  end)

  it_virtually("raises in its waiter instead, which may catch it", function()
    local task = fanout.spawn(raise_after(1, "boom"))
    assert.equal("boom", kit.raises(task.wait, task))
    assert.equal("boom", kit.raises(task.wait, task))
    assert.is_true(fanout.sleep(1))
  end)
end)

describe("a child's returned failure", function()
  it_virtually("is kept for wait, and does not disturb the parent", function()
    local task = fanout.spawn(after(1, nil, "bad"))
    fanout.sleep(5)
    assert.same({ nil, "bad" }, { task:wait() })
  end)

  it_virtually("becomes the parent's failure if nobody collects it", function()
    local err = {}
    local value, got = fanout.run(function()
      fanout.spawn(after(1, nil, err))
      fanout.sleep(2)
      kit.memory()
      fanout.sleep(3)
      return "fine"
    end)
    assert.is_nil(value)
    assert.equal(err, got)
    assert.equal(5, kit.elapsed())
  end)

  it_virtually("does not replace the parent's own failure", function()
    assert.same({ nil, "own" }, {
      fanout.run(function()
        fanout.spawn(after(1, nil, "child"))
        return after(2, nil, "own")()
      end),
    })
  end)
end)

describe("a task of its own is made for", function()
  local makers = {
    run = fanout.run,
    timeout = function(fn)
      fanout.timeout(10, fn)
    end,
    with = function(fn)
      fanout.with(fanout.controller().signal, fn)
    end,
    ["pool:run"] = function(fn)
      fanout.pool(1):run(fn)
    end,
    ["an entry"] = function(fn)
      fanout.all({ fn })
    end,
  }
  for name, make in pairs(makers) do
    it_virtually(name, function()
      local cleaned_at
      make(function()
        fanout.spawn(fanout.sleep, 2)
        fanout.defer(function()
          cleaned_at = kit.elapsed()
        end)
      end)
      assert.equal(2, cleaned_at)
    end)
  end
end)

describe("fanout.stats", function()
  it_virtually("counts live tasks, timers and listeners", function()
    local before = fanout.stats()
    local remove = fanout.controller().signal:on_abort(kit.never)
    fanout.spawn(fanout.sleep, 1)
    fanout.spawn(fanout.sleep, 1)
    fanout.yield()
    assert.same(
      { tasks = before.tasks + 2, timers = 2, transfers = 0, listeners = 1 },
      fanout.stats()
    )
    remove()
    fanout.sleep(2)
    assert.same(before, fanout.stats())
  end)

  it("counts listeners and timeout signals only during a run", function()
    local inside, remove = fanout.run(function()
      local remove = fanout.signal.timeout(1000):on_abort(kit.never)
      return fanout.stats(), remove
    end)
    local remove_other = fanout.signal.timeout(1000):on_abort(kit.never)
    local outside = fanout.stats()
    remove()
    remove_other()
    assert.same({ 1, 1 }, { inside.listeners, inside.timers })
    assert.same({ tasks = 0, timers = 0, transfers = 0, listeners = 0 }, outside)
  end)
end)

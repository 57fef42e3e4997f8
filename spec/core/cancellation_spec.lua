local fanout = require("fanout")
local kit = require("spec.support.kit")

local after = kit.after
local it_virtually = kit.on_virtual_time(it)

describe("cancellation", function()
  local function settled_future()
    local future = fanout.future()
    future:resolve(true)
    return future
  end

  -- Every kind of wait, as a call that would block and as one whose answer is at hand.
  local blocking = {
    sleep = after(100),
    run = function()
      fanout.run(after(100))
    end,
    timeout = function()
      fanout.timeout(50, after(100))
    end,
    with = function()
      fanout.with(fanout.controller().signal, after(100))
    end,
    ["task:wait"] = function()
      fanout.spawn(after(100)):wait()
    end,
    ["future:wait"] = function()
      fanout.future():wait()
    end,
    ["signal:wait"] = function()
      fanout.controller().signal:wait()
    end,
    ["pool:run"] = function()
      fanout.pool(1):run(after(100))
    end,
  }
  for _, name in ipairs({ "all", "all_settled", "race", "any", "each" }) do
    blocking[name] = function()
      fanout[name]({ after(100) })
    end
  end
  local immediate = {
    yield = fanout.yield,
    ["sleep(0)"] = after(0),
    ["a settled future"] = function()
      settled_future():wait()
    end,
    ["an aborted signal"] = function()
      fanout.signal.aborted():wait()
    end,
    ["an empty all"] = function()
      fanout.all({})
    end,
    ["a new run"] = function()
      fanout.run(kit.never)
    end,
    ["a free pool"] = function()
      fanout.pool(1):run(kit.never)
    end,
  }

  for name, wait in pairs(blocking) do
    it_virtually("is raised by " .. name .. ", now and every later time", function()
      local first, second
      kit.fails(
        "timeout",
        fanout.timeout(1, function()
          first, second = kit.raises(wait), kit.raises(wait)
        end)
      )
      kit.is_kind("cancelled", first)
      kit.is_kind("cancelled", second)
      assert.equal(1, kit.elapsed())
    end)
  end

  for name, wait in pairs(immediate) do
    it_virtually("sticks after a pcall, even for " .. name, function()
      local err
      kit.fails(
        "timeout",
        fanout.timeout(1, function()
          pcall(fanout.sleep, 100)
          err = kit.raises(wait)
        end)
      )
      kit.is_kind("cancelled", err)
    end)
  end

  it_virtually("carries the reason down the whole tree", function()
    local err
    local task = fanout.spawn(fanout.all, {
      function()
        err = kit.raises(fanout.sleep, 100)
      end,
    })
    fanout.sleep(1)
    task:abort("shutdown")
    task:wait()
    assert.equal("shutdown", kit.is_kind("cancelled", err).reason)
  end)

  it_virtually("unwinds a tree 1,000 deep, innermost first", function()
    local log = {}
    local function descend(depth)
      fanout.defer(function()
        log[#log + 1] = depth
      end)
      return depth == 1 and fanout.sleep(100) or fanout.run(descend, depth - 1)
    end
    kit.fails("timeout", fanout.timeout(1, descend, 1000))
    assert.same(kit.range(1000), log)
  end)

  it_virtually("discards the value of a task that caught it", function()
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        pcall(fanout.sleep, 100)
        return "too late"
      end)
    )
  end)

  it_virtually("keeps a child spawned afterwards from running", function()
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        pcall(fanout.sleep, 100)
        fanout.spawn(kit.never)
      end)
    )
  end)

  it_virtually("beats a completion in the same turn, whichever came first", function()
    for _, resolve_first in ipairs({ true, false }) do
      local future, err = fanout.future(), nil
      local task = fanout.spawn(function()
        err = kit.raises(future.wait, future)
      end)
      fanout.sleep(1)
      if resolve_first then
        future:resolve("value")
      end
      task:abort()
      future:resolve("value")
      kit.fails("aborted", task:wait())
      kit.is_kind("cancelled", err)
    end
  end)

  it_virtually("beats a sleep that ends at the deadline", function()
    kit.fails("timeout", fanout.timeout(1, after(1, "tie")))
  end)

  it_virtually("abandons a task that swallows it 1,000 times, cleans up and reports it", function()
    local swallowed, cleaned = 0, 0
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        fanout.defer(function()
          fanout.sleep(1)
          cleaned = cleaned + 1
        end)
        while swallowed < 5000 do
          pcall(fanout.sleep, 100)
          swallowed = swallowed + 1
        end
      end)
    )
    assert.is_true(swallowed >= 999 and swallowed <= 1001, swallowed .. " were swallowed")
    assert.same({ 1, 1 }, { cleaned, #kit.reported() })
  end)

  it_virtually("lets a task swallow it 990 times and end by itself", function()
    local finished = false
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        for _ = 1, 990 do
          pcall(fanout.sleep, 100)
        end
        finished = true
      end)
    )
    assert.is_true(finished)
  end)
end)

describe("fanout.pcall", function()
  it_virtually("is pcall for values and errors, across waits", function()
    assert.same(kit.pack(true, 1, nil), kit.pack(fanout.pcall(after(1, 1, nil))))
    assert.same({ true, nil, "bad" }, { fanout.pcall(after(1, nil, "bad")) })
    assert.same({ false, "boom" }, { fanout.pcall(error, "boom", 0) })
    local err = fanout.error("timeout", "mine")
    assert.equal(err, select(2, fanout.pcall(kit.raise_after(1, err))))
  end)

  it("works outside a task", function()
    assert.same({ true, true }, { fanout.pcall(fanout.sleep, 0) })
  end)

  it_virtually("lets cancellation through", function()
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        fanout.pcall(fanout.sleep, 100)
        kit.never()
      end)
    )
  end)
end)

describe("fanout.shield", function()
  it_virtually("holds cancellation, returns normally, and the next wait raises", function()
    local value, err
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        value = fanout.shield(function(argument)
          fanout.sleep(2)
          fanout.sleep(1)
          return argument
        end, "kept")
        err = kit.raises(fanout.sleep, 1)
      end)
    )
    kit.is_kind("cancelled", err)
    assert.same({ "kept", 3 }, { value, kit.elapsed() })
  end)

  it_virtually("lets a task that is already cancelled wait and start work", function()
    local results
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        pcall(fanout.sleep, 100)
        results = fanout.shield(fanout.all, { after(1, "a"), after(2, "b") })
      end)
    )
    assert.same({ "a", "b" }, results)
  end)

  it_virtually("covers the work that it waits for", function()
    local results = {}
    kit.fails(
      "timeout",
      fanout.timeout(1, fanout.shield, function()
        results[1] = fanout.all({ after(2, "entry") })[1]
        results[2] = fanout.spawn(after(1, "child")):wait()
      end)
    )
    assert.same({ "entry", "child" }, results)
  end)

  it_virtually("does not hold a deadline set inside it", function()
    kit.fails("timeout", fanout.shield(fanout.timeout, 1, fanout.sleep, 100))
    assert.equal(1, kit.elapsed())
  end)

  it_virtually("holds until the outermost one ends", function()
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        fanout.shield(function()
          fanout.shield(fanout.sleep, 2)
          fanout.sleep(2)
        end)
        fanout.sleep(100)
      end)
    )
    assert.equal(4, kit.elapsed())
  end)

  it_virtually("ends when its function raises", function()
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        pcall(fanout.shield, kit.raise_after(2, "boom"))
        fanout.sleep(100)
      end)
    )
    assert.equal(2, kit.elapsed())
  end)

  it_virtually("is not a task: children and cleanup belong to its caller", function()
    local log = {}
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        fanout.shield(function()
          fanout.spawn(kit.hang(log, "child"))
          fanout.defer(function()
            log[#log + 1] = "deferred"
          end)
        end)
        log[#log + 1] = "returned"
      end)
    )
    assert.same({ "returned", "child", "deferred" }, log)
  end)
end)

describe("a cancelled task that raises", function()
  local function raise_with(message)
    return kit.run(fanout.timeout, 1, function()
      local _, err = pcall(fanout.sleep, 2)
      error(message or "step 2: " .. err)
    end)
  end

  it("is not reported for a message that wraps its cancellation", function()
    kit.fails("timeout", raise_with())
    assert.same({}, kit.reported())
  end)

  it("is reported for any other message", function()
    kit.fails("timeout", raise_with("a bug"))
    kit.contains(kit.reported()[1], "a bug")
  end)
end)

local fanout = require("fanout")
local kit = require("spec.support.kit")

local after = kit.after
local it_virtually = kit.on_virtual_time(it)

describe("a wait where Lua cannot yield", function()
  -- Each runs `wait` in an awkward place.
  local places = {
    ["table.sort"] = function(wait)
      table.sort({ 2, 1 }, function(a, b)
        wait()
        return a < b
      end)
    end,
    ["string.gsub"] = function(wait)
      local _ = ("a"):gsub(".", wait)
    end,
    require = function(wait)
      package.preload.waiting_module = wait
      pcall(require, "waiting_module")
      package.preload.waiting_module, package.loaded.waiting_module = nil, nil
    end,
    ["an xpcall handler"] = function(wait)
      xpcall(error, wait)
    end,
    ["a finalizer"] = function(wait)
      local function drop()
        local proxy = rawget(_G, "newproxy")
        getmetatable(proxy and proxy(true) or setmetatable({}, { __gc = wait })).__gc = wait
      end
      drop()
      kit.memory()
    end,
    ["coroutine.wrap"] = function(wait)
      assert.equal(
        "own value",
        coroutine.wrap(function()
          wait()
          coroutine.yield("own value")
        end)()
      )
    end,
  }
  local waits = {
    sleep = function()
      return fanout.sleep(0.001)
    end,
    ["a combinator"] = function()
      return fanout.pool(1):map({ 0.001 }, fanout.sleep, { timeout = 60 })[1]
    end,
  }

  for place_name, place in pairs(places) do
    for wait_name, wait in pairs(waits) do
      it(("works or raises a clear error: %s in %s"):format(wait_name, place_name), function()
        local function try()
          local ok, result
          place(function()
            ok, result = pcall(wait)
          end)
          if ok then
            assert.is_true(result)
          else
            kit.contains(result, "wait")
          end
          assert.equal(0, fanout.stats().timers)
          return fanout.sleep(0)
        end
        assert.is_true(try())
        assert.is_true(fanout.run(try))
      end)
    end
  end
end)

describe("the user's own coroutines", function()
  it("can wait outside any task", function()
    local next_value = coroutine.wrap(function()
      coroutine.yield(fanout.run(after(0.001, "a")))
      coroutine.yield(fanout.race({ after(0.001, "b") }))
    end)
    assert.same({ "a", "b" }, { next_value(), (next_value()) })
  end)

  it_virtually("can be an iterator", function()
    local items = coroutine.wrap(function()
      coroutine.yield(2)
      coroutine.yield(1)
    end)
    assert.same({ 2, 1 }, fanout.all(items, kit.gauge().sleep))
  end)

  it_virtually("can spawn and defer for the task that resumed them", function()
    fanout.run(function()
      coroutine.wrap(function()
        fanout.spawn(after(1))
        fanout.defer(after(2))
      end)()
    end)
    assert.equal(3, kit.elapsed())
  end)

  it_virtually("cannot lose a task by yielding it", function()
    local log = {}
    local ok, result = pcall(fanout.run, function()
      fanout.defer(function()
        log[1] = "cleaned"
      end)
      coroutine.yield("stray")
      return "finished"
    end)
    kit.contains(result, ok and "finished" or "yield")
    assert.same({ "cleaned" }, log)
  end)

  it_virtually("cannot end a task's wait early by resuming it", function()
    local thread
    local task = fanout.spawn(function()
      thread = coroutine.running()
      fanout.sleep(5)
      return kit.elapsed()
    end)
    fanout.sleep(1)
    coroutine.resume(thread, "forged")
    local ok, result = pcall(task.wait, task)
    if ok then
      assert.equal(5, result)
    else
      kit.contains(result, "resume")
    end
  end)
end)

describe("a stack overflow in a task", function()
  it("is an ordinary error every time, and the cleanup runs", function()
    local cleaned = 0
    local function recurse()
      return 1 + recurse()
    end
    if jit then
      jit.off(recurse) -- An overflow in compiled code sometimes reaches no message handler.
    end
    local function overflow()
      fanout.defer(function()
        cleaned = cleaned + 1
      end)
      recurse()
    end
    for round = 1, 2 do
      kit.contains(kit.raises(fanout.run, overflow), "overflow")
      assert.equal(round, cleaned)
    end
  end)
end)

if _VERSION ~= "Lua 5.1" then
  describe("a <close> variable", function()
    -- Calls `body` with `on_close` as a closing value. LuaJIT could not parse this as source.
    local guarded = assert(load([[
      local on_close, body = ...
      local _ <close> = setmetatable({}, { __close = on_close })
      return body()
    ]]))

    it_virtually("closes during cancellation, before the deferred functions", function()
      local log = {}
      kit.fails(
        "timeout",
        fanout.timeout(1, guarded, function(_, err)
          log[#log + 1] = err.kind
        end, kit.hang(log, "deferred"))
      )
      assert.same({ "cancelled", "deferred" }, log)
    end)

    it_virtually("may wait while an error unwinds", function()
      assert.equal("boom", kit.raises(fanout.run, guarded, after(2), kit.raise_after(1, "boom")))
      assert.equal(3, kit.elapsed())
    end)

    it_virtually("may wait under a shield during cancellation", function()
      kit.fails(
        "timeout",
        fanout.timeout(1, guarded, function()
          fanout.shield(fanout.sleep, 2)
        end, after(100))
      )
      assert.equal(3, kit.elapsed())
    end)

    it_virtually("has its error reported during cancellation", function()
      kit.fails(
        "timeout",
        fanout.timeout(1, guarded, function()
          error("closing", 0)
        end, after(100))
      )
      assert.same({ "closing" }, kit.reported())
    end)
  end)
end

describe("a coroutine that is left suspended inside a shield", function()
  it("does not shield its task", function()
    kit.run(function()
      kit.fails(
        "timeout",
        fanout.timeout(1, function()
          coroutine.wrap(function()
            fanout.shield(coroutine.yield)
          end)()
          fanout.sleep(9)
        end)
      )
      assert.equal(1, kit.elapsed())
    end)
  end)
end)

describe("a hook that spawns at every instruction of a race #uninstrumented", function()
  it("does not keep the loser from being cancelled", function()
    kit.run(function()
      local function spawn_one()
        pcall(fanout.spawn, fanout.sleep, 20)
      end
      local owner = coroutine.running()
      local entries = { kit.after(9), kit.after(1, "won") }
      debug.sethook(function()
        if coroutine.running() == owner then
          spawn_one()
        end
      end, "", 1)
      local winner = fanout.race(entries)
      debug.sethook()
      assert.same({ "won", 1 }, { winner, kit.elapsed() })
    end)
  end)
end)

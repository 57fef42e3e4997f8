local fanout = require("fanout")
local kit = require("spec.support.kit")

local after, raise_after = kit.after, kit.raise_after
local it_virtually = kit.on_virtual_time(it)

describe("items", function()
  it("are passed with their keys, and results have the same keys", function()
    local function join(item, key)
      return key .. "=" .. tostring(item)
    end
    assert.same({ "1=a", "2=false", "3=c" }, fanout.all({ "a", false, "c" }, join))
    assert.same({ x = "x=1", y = "y=2" }, fanout.all({ x = 1, y = 2 }, join))
    assert.same({ "1=a", x = "x=b" }, fanout.all({ "a", x = "b" }, join))
    assert.same({ [1] = "1=a", [50] = "50=b" }, fanout.all({ [1] = "a", [50] = "b" }, join))
  end)

  it("are handed to the function even when they are functions or futures", function()
    assert.same({ "function", "userdata" }, fanout.all({ kit.never, fanout.future() }, type))
  end)

  it("start in the order of their names", function()
    local started = {}
    fanout.all({ pear = 1, fig = 1, apple = 1, lime = 1, apples = 1, date = 1 }, function(_, name)
      started[#started + 1] = name
    end, { limit = 2 })
    assert.same({ "apple", "apples", "date", "fig", "lime", "pear" }, started)
  end)

  it("are left as they were", function()
    local items, options = { 1, 2 }, { limit = 1 }
    assert.are_not.equal(items, fanout.all(items, tostring, options))
    assert.same({ { 1, 2 }, { limit = 1 } }, { items, options })
  end)
end)

describe("an iterator", function()
  -- Counts to `last`, taking `seconds` for each step, and logs when it was pulled.
  local function counter(last, pulls, seconds)
    return function()
      pulls[#pulls + 1] = kit.elapsed()
      if seconds then
        fanout.sleep(seconds)
      end
      return #pulls <= last and #pulls or nil
    end
  end

  it("has the keys 1, 2, 3", function()
    assert.same(
      { "a1", "b2", "c3" },
      fanout.all(("abc"):gmatch("."), function(item, key)
        return item .. key
      end)
    )
  end)

  it("may be empty, or give false as an item", function()
    assert.same({}, fanout.all(function() end, kit.never))
    local items = { false, false }
    assert.equal(
      2,
      fanout.each(function()
        return table.remove(items)
      end, tostring)
    )
  end)

  it_virtually("is pulled only when an entry can start, and not after its end", function()
    local pulls = {}
    assert.equal(4, fanout.each(counter(4, pulls), after(1), { limit = 2 }))
    assert.same({ 0, 0, 1, 1, 2 }, pulls)
  end)

  it_virtually("is pulled only when the stagger allows", function()
    local pulls = {}
    assert.equal("a", fanout.any(counter(math.huge, pulls), after(5, "a"), { stagger = 2 }))
    assert.same({ 0, 2, 4 }, pulls)
  end)

  it_virtually("is pulled once to join a pool's queue", function()
    local pulls = {}
    fanout.each(counter(3, pulls), after(1), { limit = fanout.pool(1) })
    assert.same({ 0, 0, 1, 2 }, pulls)
  end)

  it_virtually("may wait while entries run on", function()
    local ended = {}
    fanout.each(counter(2, {}, 10), after(1), {
      on_result = function()
        ended[#ended + 1] = kit.elapsed()
      end,
    })
    assert.same({ { 11, 21 }, 30 }, { ended, kit.elapsed() })
  end)

  it_virtually("is cancelled in its wait when the call is decided", function()
    assert.equal("a", fanout.any(counter(9, {}, 10), after(1, "a")))
    assert.equal(11, kit.elapsed())
    assert.same({ nil, "bad", 1 }, { fanout.all(counter(9, {}, 10), after(1, nil, "bad")) })
    kit.fails("timeout", fanout.each(counter(9, {}, 10), kit.never, { timeout = 1 }))
    assert.equal(23, kit.elapsed())
  end)

  for _, name in ipairs({ "all", "race", "any", "each" }) do
    it_virtually("fails " .. name .. " by raising or by returning a failure", function()
      local log = {}
      local function one_then(fail)
        local steps = { fail, after(0, "item") }
        return function()
          return table.remove(steps)()
        end
      end
      local work = kit.hang(log, "cut")
      assert.equal("boom", kit.raises(fanout[name], one_then(raise_after(1, "boom")), work))
      local value, err = fanout[name](one_then(after(1, nil, "unreadable")), work)
      assert.same({ nil, "unreadable", { "cut", "cut" } }, { value, err, log })
    end)
  end

  it_virtually("fails all_settled with its error", function()
    assert.equal(
      "unreadable",
      (select(2, fanout.all_settled(after(1, nil, "unreadable"), kit.never)))
    )
    assert.equal("boom", kit.raises(fanout.all_settled, raise_after(1, "boom"), kit.never))
  end)

  it_virtually("is not pulled after a stop, but an item already pulled still runs", function()
    local pulls, ran = {}, {}
    kit.fails(
      "aborted",
      fanout.each(counter(9, pulls), function(item)
        ran[#ran + 1] = item
        fanout.sleep(2)
      end, { limit = fanout.pool(1), stop = kit.abort_after(1) })
    )
    assert.same({ { 1, 2 }, 2 }, { ran, #pulls })
  end)

  it_virtually("does not lose an item that it hands over after the stop came", function()
    local ran = {}
    kit.fails(
      "aborted",
      fanout.each(counter(9, {}, 2), function(item)
        ran[#ran + 1] = item
        fanout.sleep(5)
      end, { stop = kit.abort_after(3) })
    )
    assert.same({ 1, 2 }, ran)
  end)

  it_virtually("does not lose the item that it was fetching when the stop came", function()
    local ran = {}
    kit.fails(
      "aborted",
      fanout.each(counter(9, {}, 2), function(item)
        ran[#ran + 1] = item
      end, { stop = kit.abort_after(3) })
    )
    assert.same({ 1, 2 }, ran)
  end)
end)

describe("tasks and futures as entries", function()
  it_virtually("mix with functions, settled or not", function()
    local early, late, ended = fanout.future(), fanout.future(), fanout.spawn(after(0, "ended"))
    early:resolve("early")
    ended:wait()
    local task = fanout.spawn(function()
      fanout.sleep(2)
      late:resolve("late")
      return "task"
    end)
    assert.same(
      { "early", "late", "ended", "task", "task", "function" },
      fanout.all({ early, late, ended, task, task, after(1, "function") })
    )
  end)

  it_virtually("take no slot", function()
    for _, limit in ipairs({ 1, fanout.pool(1) }) do
      local future = fanout.future()
      local results = fanout.all({
        future,
        fanout.spawn(future.wait, future),
        function()
          future:resolve("a")
          return "b"
        end,
      }, { limit = limit, timeout = 10 })
      assert.same({ "a", "a", "b" }, results)
    end
  end)

  it_virtually("are watched even while the limit holds functions back", function()
    local work = { after(10, "slow"), kit.never, fanout.spawn(after(1, "task")) }
    assert.equal("task", fanout.race(work, { limit = 1 }))
  end)

  it_virtually("fail the call as a function would, and count as collected", function()
    local future = fanout.future()
    future:reject("rejected")
    assert.same({ nil, "rejected", 1 }, { fanout.all({ future }) })
    assert.same({ nil, "bad", 1 }, { fanout.all({ fanout.spawn(after(1, nil, "bad")) }) })
    assert.equal("boom", kit.raises(fanout.all, { fanout.spawn(raise_after(1, "boom")) }))
    assert.equal("boom", fanout.all_settled({ fanout.spawn(raise_after(1, "boom")) })[1].reason)
  end)

  it_virtually("fail with aborted when someone aborts them", function()
    local task = fanout.spawn(after(100))
    kit.abort_after(1):on_abort(function()
      task:abort()
    end)
    kit.fails("aborted", fanout.all({ task }))
  end)

  it_virtually("are cancelled and waited for when they are the caller's losing children", function()
    local log = {}
    local child = fanout.spawn(kit.hang(log, "child", 2))
    assert.equal("won", fanout.race({ child, after(1, "won") }))
    assert.same({ { "child" }, true, 3 }, { log, child:done(), kit.elapsed() })
  end)

  it_virtually("are only watched when they are futures or someone else's tasks", function()
    local future, sibling = fanout.future(), fanout.spawn(after(5, "unharmed"))
    assert.equal("won", fanout.run(fanout.race, { future, sibling, after(1, "won") }))
    assert.equal(1, kit.elapsed())
    future:resolve("still open")
    assert.same({ "still open", "unharmed" }, { future:wait(), (sibling:wait()) })
  end)
end)

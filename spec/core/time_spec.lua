local fanout = require("fanout")
local kit = require("spec.support.kit")

local testing = require("fanout.testing")

local after = kit.after
local it_virtually = kit.on_virtual_time(it)

describe("fanout.sleep", function()
  it_virtually("waits for fractions of a second and returns true", function()
    assert.is_true(fanout.sleep(0.0125))
    assert.equal(0.0125, kit.elapsed())
  end)

  it_virtually("takes a negative time as 0", function()
    assert.is_true(fanout.sleep(-5))
    assert.is_true(fanout.sleep(-math.huge))
    assert.equal(0, kit.elapsed())
  end)

  it_virtually("takes math.huge, and any other vast time, as never", function()
    for _, seconds in ipairs({ math.huge, 1e300, 2 ^ 63, 1e10 }) do
      kit.fails("timeout", fanout.timeout(100, fanout.sleep, seconds))
    end
  end)

  it("never wakes early on the real clock", function()
    fanout.each(kit.range(40), function(index)
      local spin_until = fanout.now() + 0.0002
      repeat
      until fanout.now() >= spin_until
      local seconds, began = index * 0.00033, fanout.now()
      fanout.sleep(seconds)
      assert.is_true(fanout.now() - began >= seconds - 1e-8)
    end)
  end)
end)

describe("order", function()
  it_virtually("of ready tasks is first in, first out", function()
    local log = {}
    fanout.each({ "a", "b", "c" }, function(name)
      for round = 1, 2 do
        log[#log + 1] = name .. round
        fanout.yield()
      end
    end)
    assert.same({ "a1", "b1", "c1", "a2", "b2", "c2" }, log)
    assert.equal(0, kit.elapsed())
  end)

  it_virtually("of timers is by deadline, then as they were set", function()
    local woke, expected = {}, {}
    fanout.all(kit.range(300), function(index)
      fanout.sleep(3 - index % 3)
      woke[#woke + 1] = index
    end, { limit = math.huge })
    for _, first in ipairs({ 2, 1, 3 }) do
      for index = first, 300, 3 do
        expected[#expected + 1] = index
      end
    end
    assert.same(expected, woke)
  end)

  for name, pause in pairs({ yields = fanout.yield, ["sleeps for 0"] = after(0) }) do
    it("lets a timer fire while a task " .. name .. " in a loop", function()
      kit.fails(
        "timeout",
        fanout.timeout(0.005, function()
          local give_up = fanout.now() + 10
          repeat
            pause()
          until fanout.now() > give_up
          return "starved"
        end)
      )
    end)
  end
end)

describe("fanout.timeout", function()
  it_virtually("returns the values of work that is in time, and drops its timer", function()
    assert.same(kit.pack("a", nil), fanout.timeout(5, kit.pack, "a", nil))
    assert.equal("b", fanout.timeout(5, after(1, "b")))
    assert.same({ 1, 0 }, { kit.elapsed(), fanout.stats().timers })
  end)

  it_virtually("cancels late work, and says how long it had and what it was", function()
    local log = {}
    local err = kit.fails("timeout", fanout.timeout(2.5, kit.hang(log, "cleaned")))
    kit.contains(err.message, "2.5")
    assert.same({ "cleaned" }, log)
    assert.equal(2.5, kit.elapsed())
    kit.contains(kit.fails("timeout", fanout.any({ after(9) }, { timeout = 1 })).message, "any")
  end)

  it_virtually("returns late when the cleanup takes time", function()
    kit.fails("timeout", fanout.timeout(1, kit.hang({}, "slow", 2)))
    assert.equal(3, kit.elapsed())
  end)

  it_virtually("covers the children of its function", function()
    kit.fails("timeout", fanout.timeout(1, fanout.spawn, fanout.sleep, 5))
    assert.equal(1, kit.elapsed())
  end)

  it_virtually("has no deadline at math.huge, and an immediate one below 0", function()
    kit.fails("timeout", fanout.timeout(-1, fanout.sleep, 1))
    assert.equal(0, kit.elapsed())
    assert.is_true(fanout.timeout(math.huge, fanout.sleep, 1000))
  end)

  it("cannot time out code that never waits", function()
    assert.equal(
      "finished",
      fanout.timeout(0.001, function()
        local spin_until = fanout.now() + 0.005
        repeat
        until fanout.now() > spin_until
        return "finished"
      end)
    )
  end)

  it_virtually("returns to the call whose deadline passed", function()
    assert.equal(
      "handled",
      fanout.timeout(5, function()
        kit.fails("timeout", fanout.timeout(1, fanout.sleep, 9))
        return "handled"
      end)
    )
    local inner
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        inner = kit.raises(fanout.timeout, 5, fanout.sleep, 9)
      end)
    )
    kit.is_kind("cancelled", inner)
  end)

  it_virtually("leaves no timer after 100,000 long deadlines that were not needed", function()
    for _ = 1, 100000 do
      fanout.timeout(3600, fanout.yield)
    end
    assert.same({ 0, 0 }, { kit.elapsed(), fanout.stats().timers })
  end)
end)

describe("the virtual clock", function()
  it("runs a function as fanout.run does", function()
    assert.same(kit.pack(1, nil), testing.run(kit.pack, 1, nil))
    assert.same({ nil, "bad" }, { testing.run(after(1, nil, "bad")) })
    assert.equal("boom", kit.raises(testing.run, kit.raise_after(1, "boom")))
  end)

  it_virtually("stands still while tasks run", function()
    local began, spin_until = fanout.now(), os.clock() + 0.005
    repeat
      fanout.yield()
    until os.clock() > spin_until
    assert.equal(began, fanout.now())
  end)

  it_virtually("jumps to the next deadline without a real wait", function()
    local began = os.time()
    fanout.sleep(3600)
    kit.fails("timeout", fanout.signal.timeout(3600):wait())
    assert.equal(7200, kit.elapsed())
    assert.is_true(os.time() - began < 60)
  end)

  it("never goes back, even between runs", function()
    local before = fanout.now()
    local inside = testing.run(function()
      fanout.sleep(500)
      return fanout.now()
    end)
    local between = fanout.now()
    assert.is_true(inside >= before + 499.999)
    assert.is_true(between >= inside)
    assert.is_true(testing.run(fanout.now) >= between)
  end)

  it_virtually("stays virtual after a nested virtual run", function()
    testing.run(fanout.sleep, 100)
    fanout.sleep(100)
    assert.equal(200, kit.elapsed())
  end)

  it("gives way to the real clock after a run that raised", function()
    kit.raises(testing.run, kit.raise_after(1, "boom"))
    local began, spin_until = fanout.now(), os.clock() + 0.002
    repeat
    until os.clock() > spin_until
    assert.is_true(fanout.now() > began)
  end)
end)

describe("a combinator's timeout", function()
  it(
    "names the entries that were still running",
    kit.virtual(function()
      local parts = { cart = kit.after(9), user = kit.after(0), ads = fanout.future() }
      local err = kit.fails("timeout", fanout.all(parts, { timeout = 1 }))
      assert.same({ "ads", "cart" }, err.running)
      kit.contains(err, "timed out after 1 s; still running: ads, cart")
      assert.equal(1, err.timeout)
      err =
        kit.fails("timeout", fanout.each(kit.range(20), kit.after(9), { timeout = 1, limit = 8 }))
      kit.contains(err, "still running: 1, 2, 3, 4, 5 and 3 more")
    end)
  )
end)

describe("a deadline that passes while another task holds the thread", function()
  local function hold_thread()
    fanout.yield()
    local finish = fanout.now() + 0.25
    repeat
    until fanout.now() > finish
  end

  it("does not undo an answer that was due before it", function()
    local function ask()
      return fanout.timeout(0.2, kit.after(0.01, "answer"))
    end
    assert.equal("answer", assert(fanout.all({ ask, hold_thread }))[1])
  end)

  it("still ends work that was due after it", function()
    local function ask()
      return fanout.timeout(0.01, kit.after(0.03, "answer"))
    end
    kit.fails("timeout", fanout.all({ ask, hold_thread }))
  end)
end)

describe("fanout.epoch", function()
  it("is when the virtual run began, and the start of Unix time outside one", function()
    assert.equal(
      2,
      kit.run(function()
        fanout.sleep(2)
        return fanout.now() - fanout.epoch()
      end)
    )
    assert.near(os.time(), fanout.now() - fanout.epoch(), 2)
  end)
end)

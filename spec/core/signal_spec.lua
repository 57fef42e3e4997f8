local fanout = require("fanout")
local kit = require("spec.support.kit")

local after = kit.after
local it_virtually = kit.on_virtual_time(it)
local signal = fanout.signal

describe("a controller", function()
  it("and its signal are userdata", function()
    local controller = fanout.controller()
    assert.same({ "userdata", "userdata" }, { type(controller), type(controller.signal) })
    assert.equal(controller.signal, controller.signal)
    assert.same({ false }, { controller.signal.aborted, controller.signal.reason })
  end)

  it("counts only the first abort", function()
    local controller, reason = fanout.controller(), {}
    controller:abort(reason)
    controller:abort("second")
    assert.is_true(controller.signal.aborted)
    assert.equal(reason, controller.signal.reason)
  end)

  it("has an aborted error as its default reason", function()
    local controller = fanout.controller()
    controller:abort()
    assert.equal(kit.is_kind("aborted", controller.signal.reason), controller.signal.reason)
  end)

  it("has a signal that is read-only", function()
    local live = fanout.controller().signal
    for _, field in ipairs({ "aborted", "reason" }) do
      kit.raises(function()
        live[field] = true
      end)
    end
    assert.same({ false }, { live.aborted, live.reason })
  end)
end)

describe("a listener", function()
  it("is called once with the reason, in the order added, before abort returns", function()
    local controller, log = fanout.controller(), {}
    for index = 1, 3 do
      controller.signal:on_abort(function(reason)
        log[#log + 1] = reason .. index
      end)
    end
    controller:abort("x")
    assert.same({ "x1", "x2", "x3" }, log)
    controller:abort("y")
    assert.equal(3, #log)
  end)

  it("is called at once on a signal that has aborted", function()
    local heard
    local remove = signal.aborted("early"):on_abort(function(reason)
      heard = reason
    end)
    assert.equal("early", heard)
    remove()
  end)

  it("can be removed, twice over, and by an earlier listener", function()
    local controller, calls, remove_last = fanout.controller(), 0, nil
    local function count()
      calls = calls + 1
    end
    local remove = controller.signal:on_abort(count)
    controller.signal:on_abort(count)
    controller.signal:on_abort(function()
      remove_last()
    end)
    remove_last = controller.signal:on_abort(kit.never)
    remove()
    remove()
    controller:abort()
    assert.equal(1, calls)
  end)

  it("that raises is reported once, and the other two run", function()
    local controller, calls = fanout.controller(), 0
    controller.signal:on_abort(function()
      error("boom", 0)
    end)
    for _ = 1, 2 do
      controller.signal:on_abort(function()
        calls = calls + 1
      end)
    end
    controller:abort()
    assert.same({ 2, { "boom" } }, { calls, kit.reported() })
  end)

  it("cannot wait, inside a task or outside", function()
    local function abort()
      local controller = fanout.controller()
      controller.signal:on_abort(function()
        fanout.sleep(0)
      end)
      controller:abort()
      local errors = kit.reported()
      assert.equal(1, #errors)
      kit.contains(errors[1], "wait")
    end
    abort()
    fanout.run(abort)
  end)

  it("finds every derived signal marked already", function()
    local controller, seen = fanout.controller(), nil
    local grandchild
    controller.signal:on_abort(function()
      seen = grandchild.aborted
    end)
    grandchild = signal.any({ signal.any({ controller.signal }) })
    controller:abort()
    assert.is_true(seen)
  end)

  it("may abort another controller, whose listeners run before that abort returns", function()
    local first, second, log = fanout.controller(), fanout.controller(), {}
    first.signal:on_abort(function()
      first:abort("again")
      second:abort()
      log[#log + 1] = "returned"
    end)
    second.signal:on_abort(function()
      log[#log + 1] = "second"
    end)
    first:abort()
    assert.same({ "second", "returned" }, log)
  end)

  it("does not keep alive a controller that only it refers to", function()
    local weak = setmetatable({}, { __mode = "v" })
    local function make()
      local owner = { controller = fanout.controller() }
      owner.controller.signal:on_abort(function()
        owner.stopped = true
      end)
      weak[1] = owner
    end
    make()
    kit.memory()
    assert.is_nil(weak[1])
  end)
end)

describe("signal.timeout", function()
  it_virtually("aborts on time with a timeout error, and calls its listeners", function()
    local deadline, heard_at = signal.timeout(2), nil
    deadline:on_abort(function()
      heard_at = kit.elapsed()
    end)
    fanout.sleep(1.999)
    assert.is_false(deadline.aborted)
    fanout.sleep(5)
    kit.is_kind("timeout", deadline.reason)
    assert.equal(2, heard_at)
  end)

  it("is seen to abort outside any run", function()
    local deadline, spin_until = signal.timeout(0.001), fanout.now() + 0.002
    repeat
    until fanout.now() > spin_until
    assert.is_true(deadline.aborted)
    kit.fails("timeout", fanout.with(deadline, kit.never))
  end)

  it("keeps a run alive only while a task waits on it", function()
    local deadline = kit.run(signal.timeout, 1000)
    assert.is_false(deadline.aborted)
    kit.fails("timeout", kit.run(deadline.wait, deadline))
  end)

  it_virtually("still fires when only its listener is left", function()
    local heard_at
    signal.timeout(1):on_abort(function()
      heard_at = kit.elapsed()
    end)
    kit.memory()
    fanout.sleep(2)
    assert.equal(1, heard_at)
  end)
end)

describe("signal.any", function()
  it("aborts with the reason of the first input to abort", function()
    local a, b = fanout.controller(), fanout.controller()
    local either = signal.any({ a.signal, b.signal, b.signal })
    assert.is_false(either.aborted)
    b:abort("b")
    assert.is_false(a.signal.aborted)
    a:abort("a")
    assert.same({ true, "b" }, { either.aborted, either.reason })
  end)

  it("starts aborted if an input is, and never aborts with none", function()
    local inputs = { fanout.controller().signal, signal.aborted("one"), signal.aborted("two") }
    assert.equal("one", signal.any(inputs).reason)
    assert.is_false(signal.any({}).aborted)
  end)

  it_virtually("keeps a timeout signal that nothing else holds", function()
    local derived = signal.any({ signal.any({ signal.timeout(0.05) }) })
    kit.memory()
    kit.fails("timeout", derived:wait())
    assert.equal(0.05, kit.elapsed())
  end)

  it("still calls the listener of a derived signal that was dropped", function()
    local controller, heard = fanout.controller(), nil
    signal.any({ signal.any({ controller.signal }) }):on_abort(function(reason)
      heard = reason
    end)
    kit.memory()
    controller:abort("heard")
    assert.equal("heard", heard)
  end)

  it("does not pile up 100,000 dropped signals on a long-lived one", function()
    local controller = fanout.controller()
    local function derive(count)
      for index = 1, count do
        local derived = signal.any({ controller.signal })
        if index % 2 == 0 then
          derived:on_abort(kit.never)()
        end
        if index % 5000 == 0 then
          kit.memory()
        end
      end
      return kit.memory()
    end
    local before = derive(10000)
    assert.is_true(derive(100000) - before < 500)
    controller:abort()
  end)

  it("carries an abort down a chain of 20,000", function()
    local controller = fanout.controller()
    local last = controller.signal
    for _ = 1, 20000 do
      last = signal.any({ last })
    end
    controller:abort("far")
    assert.equal("far", last.reason)
  end)
end)

describe("signal.aborted", function()
  it("is aborted, with the reason given or the default", function()
    assert.same({ true, "why" }, { signal.aborted("why").aborted, signal.aborted("why").reason })
    kit.is_kind("aborted", signal.aborted().reason)
  end)
end)

describe("signal.current", function()
  it_virtually("aborts when its task is cancelled, before the cleanup", function()
    local log = {}
    fanout.timeout(1, fanout.run, function()
      signal.current():on_abort(function()
        log[#log + 1] = kit.elapsed()
      end)
      kit.hang(log, "cleaned")()
    end)
    assert.same({ 1, "cleaned" }, log)
  end)

  it_virtually("is aborted already in a cancelled task", function()
    local aborted
    fanout.timeout(1, function()
      pcall(fanout.sleep, 100)
      aborted = signal.current().aborted
    end)
    assert.is_true(aborted)
  end)

  it_virtually("does not abort when its task succeeds", function()
    assert.is_false(fanout.run(signal.current).aborted)
  end)

  it_virtually("stops work in another tree", function()
    local other
    fanout.with(kit.abort_after(1), function()
      other = fanout.detach(fanout.with, signal.current(), after(100))
      fanout.sleep(100)
    end)
    kit.fails("aborted", other:wait())
    assert.equal(1, kit.elapsed())
  end)
end)

describe("fanout.with", function()
  it_virtually("passes arguments and leaves nothing on the signal", function()
    local before, controller = fanout.stats(), fanout.controller()
    assert.same(kit.pack("a", nil), fanout.with(controller.signal, kit.pack, "a", nil))
    assert.same(before, fanout.stats())
  end)

  it_virtually("cancels its task on abort and returns after the cleanup", function()
    local log = {}
    kit.fails("aborted", fanout.with(kit.abort_after(1), kit.hang(log, "cleaned", 2)))
    assert.same({ { "cleaned" }, 3 }, { log, kit.elapsed() })
  end)

  it_virtually("can be aborted from inside", function()
    local controller = fanout.controller()
    kit.fails(
      "aborted",
      fanout.with(controller.signal, function()
        controller:abort()
        return "discarded"
      end)
    )
  end)
end)

for name, stop in pairs({
  ["signal:wait"] = function(given)
    return given:wait()
  end,
  ["fanout.with"] = function(given)
    return fanout.with(given, given.aborted and kit.never or after(100))
  end,
  ["a combinator"] = function(given)
    return fanout.all({ after(100) }, { signal = given })
  end,
  ["future:wait"] = function(given)
    return fanout.future():wait({ signal = given })
  end,
}) do
  describe(name .. " stopped by a signal", function()
    -- Checks the outcome for a signal that aborts during the call, and for one that had before.
    local function outcomes(reason, check)
      check(stop(kit.abort_after(1, reason)))
      check(stop(signal.aborted(reason)))
    end

    it_virtually("returns an engine error that is the reason as it is", function()
      local reason = fanout.error("unavailable", "draining")
      outcomes(reason, function(...)
        assert.equal(reason, kit.fails("unavailable", ...))
      end)
    end)

    it_virtually("wraps any other reason, cancelled and deadlock included, as aborted", function()
      local reasons = { "text", {}, fanout.error("cancelled", "c"), fanout.error("deadlock", "d") }
      for _, reason in ipairs(reasons) do
        outcomes(reason, function(...)
          assert.equal(reason, kit.fails("aborted", ...).reason)
        end)
      end
    end)
  end)
end

describe("the current task's signal", function()
  it("aborts when a child fails the task after its function has returned", function()
    local current
    kit.raises(kit.run, function()
      current = fanout.signal.current()
      fanout.spawn(kit.raise_after(1, "child"))
    end)
    assert.is_true(current.aborted)
  end)
end)

local fanout = require("fanout")
local kit = require("spec.support.kit")

local after = kit.after
local it_virtually = kit.on_virtual_time(it)

local function wait_forever()
  fanout.future():wait()
end

describe("when nothing can wake any task", function()
  for name, wait in pairs({
    ["a future"] = wait_forever,
    ["a signal"] = function()
      fanout.controller().signal:wait()
    end,
    ["a combinator over futures"] = function()
      fanout.any({ fanout.future(), fanout.future() })
    end,
    ["a future with a signal that has no deadline"] = function()
      fanout.future():wait({ signal = fanout.controller().signal, timeout = math.huge })
    end,
  }) do
    it("a wait on " .. name .. " raises deadlock, in a task or outside", function()
      kit.is_kind("deadlock", kit.raises(wait))
      kit.is_kind("deadlock", kit.raises(fanout.run, wait))
      kit.is_kind("deadlock", kit.raises(kit.run, wait))
    end)
  end

  it_virtually("the message names the call sites", function()
    local first, second, sites = nil, nil, {}
    local err = kit.raises(fanout.run, function()
      first = fanout.spawn(function()
        sites[1] = kit.here(1)
        second:wait()
      end)
      second = fanout.spawn(function()
        sites[2] = kit.here(1)
        first:wait()
      end)
    end)
    kit.contains(kit.is_kind("deadlock", err).message, sites[1])
    kit.contains(err.message, sites[2])
  end)

  it_virtually("the newest wait raises, and may rescue the others", function()
    local future = fanout.future()
    assert.same(
      { "rescued", "deadlock" },
      fanout.all({
        function()
          return future:wait()
        end,
        function()
          fanout.sleep(1)
          local err = kit.raises(wait_forever)
          future:resolve("rescued")
          return err.kind
        end,
      })
    )
  end)

  it_virtually("a task that waits for itself raises", function()
    local task
    task = fanout.spawn(function()
      task:wait()
    end)
    kit.is_kind("deadlock", kit.raises(task.wait, task))
  end)

  it_virtually("two pools taken in opposite orders raise", function()
    local a, b = fanout.pool(1), fanout.pool(1)
    kit.is_kind(
      "deadlock",
      kit.raises(fanout.all, { { a, b }, { b, a } }, function(pools)
        return pools[1]:run(function()
          fanout.sleep(1)
          return pools[2]:run(after(1))
        end)
      end)
    )
  end)

  for _, name in ipairs({ "all", "all_settled", "race", "any", "each" }) do
    it("the error is raised through " .. name, function()
      local options = { on_failure = name == "each" and fanout.yield or nil }
      kit.is_kind("deadlock", kit.raises(fanout[name], { wait_forever, wait_forever }, options))
    end)
  end

  it_virtually("a timeout signal that nobody waits on does not put it off", function()
    local unrelated = fanout.signal.timeout(1000)
    kit.is_kind("deadlock", kit.raises(wait_forever))
    assert.is_false(unrelated.aborted)
  end)

  it_virtually("a shielded wait in a cancelled task raises too", function()
    local err
    kit.fails(
      "timeout",
      fanout.timeout(1, function()
        err = kit.raises(fanout.shield, wait_forever)
      end)
    )
    kit.is_kind("deadlock", err)
  end)
end)

describe("it is no deadlock", function()
  it_virtually("while another task can still wake", function()
    fanout.spawn(after(50))
    kit.is_kind("deadlock", kit.raises(wait_forever))
    assert.equal(50, kit.elapsed())
  end)

  it_virtually("when the wait has a deadline of its own", function()
    local future = fanout.future()
    kit.fails("timeout", future:wait({ timeout = 1 }))
    kit.fails("timeout", future:wait({ signal = fanout.signal.any({ fanout.signal.timeout(1) }) }))
    kit.fails("timeout", fanout.timeout(1, wait_forever))
    kit.fails("timeout", fanout.with(fanout.signal.timeout(1), wait_forever))
    kit.fails("timeout", fanout.all({ future }, { timeout = 1 }))
    assert.equal(5, kit.elapsed())
  end)
end)

local fanout = require("fanout")
local kit = require("spec.support.kit")

local after = kit.after
local it_virtually = kit.on_virtual_time(it)

-- Each has the engine call `callback` once, at a moment when other work is in flight.
local places = {
  ["a listener run by abort"] = function(callback)
    kit.abort_after(1):on_abort(callback)
    fanout.all({ after(2), after(3) })
  end,
  ["a listener run by a timer"] = function(callback)
    fanout.signal.timeout(1):on_abort(callback)
    fanout.race({ after(2), after(3) })
  end,
  ["a listener run by a cancellation"] = function(callback)
    fanout.timeout(1, function()
      fanout.signal.current():on_abort(callback)
      fanout.all({ after(2), after(3) })
    end)
  end,
  on_progress = function(callback)
    fanout.race({ after(1), after(3) }, { on_progress = callback })
  end,
  ["the on_error handler"] = function(callback)
    local original
    original = fanout.on_error(function()
      fanout.on_error(original)
      callback()
    end)
    fanout.any({ kit.raise_after(1, "boom"), after(2, "won"), after(3) })
  end,
  ["an error's __tostring"] = function(callback)
    local err = setmetatable({}, {
      __tostring = function()
        callback()
        return "awkward"
      end,
    })
    fanout.any({ after(1, nil, err) })
  end,
}

for name, place in pairs(places) do
  describe("from " .. name, function()
    -- `start(work)` must either arrange for `work` to run once, or raise a message.
    local function check(start)
      local runs, accepted, refusal = 0, nil, nil
      fanout.run(place, function()
        accepted, refusal = pcall(start, function()
          runs = runs + 1
        end)
      end)
      fanout.sleep(10)
      assert.is_boolean(accepted)
      assert.equal(accepted and 1 or 0, runs)
      if not accepted then
        kit.contains(refusal, "fanout.")
      end
    end

    for _, call in ipairs({ "spawn", "detach", "defer", "shield", "run" }) do
      it_virtually(call .. " runs its function or is refused", function()
        check(fanout[call])
      end)
    end

    it_virtually("calls that do not wait take effect", function()
      local future, controller, pool = fanout.future(), fanout.controller(), fanout.pool(1)
      local holder = fanout.spawn(pool.run, pool, after(100))
      local waiters = {
        fanout.spawn(future.wait, future),
        fanout.spawn(fanout.with, controller.signal, after(100)),
        fanout.spawn(pool.run, pool, after(0, "admitted")),
      }
      fanout.run(place, function()
        future:resolve(fanout.dump())
        controller:abort()
        pool:resize(2)
        holder:abort()
        collectgarbage()
      end)
      local outcomes = fanout.all_settled(waiters, { timeout = 10 })
      assert.is_string(outcomes[1].value)
      kit.is_kind("aborted", outcomes[2].reason)
      assert.equal("admitted", outcomes[3].value)
      kit.fails("aborted", holder:wait())
    end)

    it_virtually("aborting the task that it interrupts ends that task", function()
      local task
      task = fanout.spawn(function()
        place(function()
          task:abort()
        end)
        fanout.sleep(100)
      end)
      kit.fails("aborted", task:wait())
      assert.is_true(kit.elapsed() < 100)
    end)
  end)
end

describe("a table that changes during the call", function()
  it_virtually("does not disturb which entries run", function()
    local items = { "a", "b", "c" }
    local results = fanout.all(items, function(item)
      items[#items] = nil
      return item
    end, { limit = 1 })
    assert.same({ "a", "b", "c" }, results)
  end)
end)

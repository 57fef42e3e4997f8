-- On the virtual clock, how long the tasks really take has no say in their order.
local fanout = require("fanout")
local kit = require("spec.support.kit")
local testing = require("fanout.testing")

describe("a run on the virtual clock", function()
  -- Every `period` steps, a task keeps the processor for longer than any host's time slice.
  local function order_of_steps(start, period)
    local order, began = {}, fanout.now()
    local function work(name)
      for step = 1, 40 do
        order[#order + 1] = ("%d at %.3f"):format(name, fanout.now() - began)
        local busy_until = os.clock() + 0.003
        repeat
        until #order % period ~= 0 or os.clock() > busy_until
        if (name + step) % 3 == 0 then
          fanout.sleep(step % 20 == 0 and 0.5 or 0)
        elseif name % 4 == 0 then
          fanout.timeout(0, fanout.yield)
        else
          fanout.yield()
        end
      end
    end
    assert(fanout.all(kit.range(30), function(name)
      start(work, name)
    end, { limit = 30 }))
    return table.concat(order, "\n")
  end

  local function assert_replays(start)
    local first = testing.run(order_of_steps, start, math.huge)
    for _, period in ipairs({ 97, 211, math.huge }) do
      assert.is_true(first == testing.run(order_of_steps, start, period), "period " .. period)
    end
  end

  it("takes its steps in the same order however slow they are", function()
    assert_replays(fanout.run)
  end)

  it("does so with tasks that belong to no caller too", function()
    assert_replays(function(work, name)
      local run = name % 10 == 0 and fanout.singleflight(work) or work
      run(name)
    end)
  end)
end)

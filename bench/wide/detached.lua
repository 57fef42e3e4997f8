-- Many detached tasks at once, which under nginx share timers.

local fanout = require("fanout")
local kit = require("bench.wide.kit")

local cases = kit.cases()

cases.count("detached tasks, all waiting at once", 2000, function(count)
  local gate, waiting = fanout.future(), 0
  local function wait()
    waiting = waiting + 1
    if waiting == count then
      gate:resolve(true)
    end
    return gate:wait()
  end
  return kit.collect(kit.list(count, function()
    return fanout.detach(wait)
  end))
end)

return cases

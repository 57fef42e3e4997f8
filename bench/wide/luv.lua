-- Detached tasks with luv attached, where each has a root of its own.

local fanout = require("fanout")
local kit = require("bench.wide.kit")

if not ngx then
  require("fanout.luv").attach(require("luv"))
end

local cases = kit.cases()

local case = cases.count("detached tasks under luv, all at once", 10000, function(count)
  return kit.collect(kit.list(count, function(index)
    return fanout.detach(kit.pause, index)
  end))
end)
case.standalone = true

return cases

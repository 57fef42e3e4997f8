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

case = cases.count("channel between detached tasks, luv", 20000, function(count)
  local channel = fanout.channel()
  fanout.detach(kit.times, count, function(index)
    return channel:send(index)
  end)
  return fanout
    .detach(kit.times, count, function()
      return channel:receive()
    end)
    :wait()
end)
case.standalone = true

case = cases.count("GETs in a detached task, luv", 1000, function(count, servers)
  return fanout
    .detach(fanout.each, kit.list(count), function(index)
      return fanout.http.get(servers.url .. "/item/" .. index)
    end)
    :wait()
end)
case.standalone = true

return cases

-- The Lua half of the standalone host, which the luv host shares.
local core = require("fanout.core")

local RESULTS, collect = core.RESULTS, core.collect
local yield = coroutine.yield

---@class fanout.Host
local host = {}

--- Carries out what a waiting C function asks for, and returns its results.
---@param state any what the C function returned first
---@return any ...
function host.finish(state, ...)
  if state == RESULTS then
    return ...
  end
  yield()
  return collect()
end

---@param err any
---@param traceback string
function host.log(err, traceback)
  io.stderr:write("fanout: unhandled error: ", tostring(err), "\n", tostring(traceback), "\n")
end

---@param engine table
---@return fun(fn: function, ...: any): fanout.Task
function host.detacher(engine)
  return function(fn, ...)
    return core.luv and core.luv.detach(fn, ...)
      or core.detach_here(fn, ...)
      -- Outside any run there is no root to outlive the call, so the call opens one.
      or engine.run(core.detach_here, fn, ...)
  end
end

return host

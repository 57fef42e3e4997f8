-- How the policies call the user's functions, and hold what those return.
local fanout = require("fanout")

local calls = {}

local unpack = rawget(table, "unpack") or rawget(_G, "unpack")

---@alias fanout.policy.Results { n?: integer, [integer]: any }

---@param ... any
---@return fanout.policy.Results
function calls.pack(...)
  return { n = select("#", ...), ... }
end

---@param results fanout.policy.Results
---@param first? integer
---@return any ...
function calls.unpack(results, first)
  return unpack(results, first or 1, results.n or #results)
end

---Runs `fn(...)` as a task. `fanout.run` would do, but as the outermost call it closes the streams
---that `fn` returns.
---@param fn function
---@param ... any
---@return any ...
function calls.as_task(fn, ...)
  return fanout.timeout(math.huge, fn, ...)
end

---Calls `fn(value)` as a listener: it cannot wait, and what it raises goes to `on_error`.
---@param fn function
---@param value any
function calls.notify(fn, value)
  local controller = fanout.controller()
  controller.signal:on_abort(function()
    fn(value)
  end)
  controller:abort()
end

return calls

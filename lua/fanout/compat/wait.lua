-- A library does not expect its I/O layer to raise, and would be left half way through a change.
local is_error = require("fanout").is_error

---@param ok boolean
---@return any ...
local function report_cancellation(ok, ...)
  if ok then
    return ...
  elseif is_error((...), "cancelled") then
    return nil, "cancelled"
  end
  error((...), 0)
end

---Calls a function that waits, and returns a cancellation as `nil, "cancelled"`.
---@param fn function
---@return any ...
return function(fn, ...)
  return report_cancellation(pcall(fn, ...))
end

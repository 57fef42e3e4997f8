--- The argument check that the Lua half of the HTTP client shares.
local engine = require("fanout.engine")

--- Raises at the caller's line unless `value` has the type `expected`.
---@param name string the function, such as "http.get"
---@param what string the argument or option
---@param value any
---@param expected type
return function(name, what, value, expected)
  if type(value) ~= expected then
    engine.misuse(("%s: %s must be a %s, got %s"):format(name, what, expected, type(value)))
  end
end

-- fanout.context: values that a task hands down to all below it.
local check = require("fanout.check")
local engine = require("fanout.internal.engine")

local context_value, with_context = engine.context_value, engine.with_context

---@class fanout.Context
---@field package default any
local Key = {}
Key.__index = Key

local a_key = check.instance("a context key", Key)

---The value of the nearest `with` above the current task, or the default.
---@return any
function Key:get()
  check.argument("context:get", "self", self, a_key)
  local value = context_value(self)
  if value == nil then
    return self.default
  end
  return value
end

---Runs `fn(...)` as `fanout.run` does, with this key set to `value`.
---@param value any
---@param fn function
---@param ... any
---@return any ...
function Key:with(value, fn, ...)
  check.argument("context:with", "self", self, a_key)
  return with_context(self, value, fn, ...)
end

---@param default? any what `get` returns where the key is not set
---@return fanout.Context
return function(default)
  return setmetatable({ default = default }, Key)
end

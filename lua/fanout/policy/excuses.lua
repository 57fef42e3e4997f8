-- fanout.excuse: marks work inside a call as the caller's own, such as reading the body of an upload
-- from its client. If that fails or stalls, the policies around the call do not blame the service.
local check = require("fanout.check")
local failure = require("fanout.policy.failure")
local fanout = require("fanout")

---What excused work has done during one call of a policy.
---@class fanout.policy.Excuses
---@field package outer? fanout.policy.Excuses of the policy around this one
---@field package unfinished integer
---@field package failure any
local Excuses = {}
Excuses.__index = Excuses

local current = fanout.context()

---@return fanout.policy.Excuses
function Excuses.new()
  return setmetatable({ outer = current:get(), unfinished = 0 }, Excuses)
end

---Runs `fn(...)` as a task, and takes note of the excused work in it.
---@param fn function
---@return any ...
function Excuses:watch(fn, ...)
  return current:with(self, fn, ...)
end

---Whether the call's failure came from excused work, or is a timeout while that had yet to return.
---@param err any
---@return boolean
function Excuses:cover(err)
  if rawequal(err, self.failure) then
    return true
  end
  return self.unfinished > 0 and (fanout.is_error(err, "timeout") or failure.interrupted(err))
end

---@param excuses fanout.policy.Excuses?
---@param step integer
---@param err any
local function note(excuses, step, err)
  while excuses do
    excuses.unfinished = excuses.unfinished + step
    if err ~= nil then
      excuses.failure = err
    end
    excuses = excuses.outer
  end
end

---@param excuses fanout.policy.Excuses
---@param ok boolean
---@return any ...
local function finish(excuses, ok, ...)
  local value, err = ...
  if not ok then
    note(excuses, -1, value)
    error(value, 0)
  end
  note(excuses, -1, failure.reported(value, err) and err or nil)
  return ...
end

---Calls `fn(...)` as the caller's own work, whose failure or slowness says nothing about the service.
---@generic T
---@param fn fun(...): T
---@return T value
---@return any ...
function Excuses.excuse(fn, ...)
  check.argument("fanout.excuse", "fn", fn, check.callback)
  local excuses = current:get()
  if not excuses then
    return fn(...)
  end
  note(excuses, 1)
  return finish(excuses, fanout.pcall(fn, ...))
end

return Excuses

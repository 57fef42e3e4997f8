-- What a failure says about the service that was called.
local fanout = require("fanout")

local failure = {}

---Whether these results of a function report a failure.
---@param value any
---@param err any
---@return boolean
function failure.reported(value, err)
  return not value and err ~= nil
end

---Whether the call was stopped from this side, which says nothing about the service.
---@param err any
---@return boolean
function failure.interrupted(err)
  return fanout.is_error(err, "cancelled") or fanout.is_error(err, "aborted")
end

---Whether the request was refused before it left. An `invalid` error about an answer has its `url`.
---@param err any
---@return boolean
function failure.unsent(err)
  if fanout.is_error(err, "aggregate") and type(err.errors) == "table" then
    for _, member in pairs(err.errors) do
      if not failure.unsent(member) then
        return false
      end
    end
    return next(err.errors) ~= nil
  end
  return fanout.is_error(err, "invalid") and err.url == nil
end

---Whether the service is in trouble. One that answers "not found" or "forbidden" is working.
---@param err any
---@return boolean
function failure.is_fault(err)
  if fanout.is_error(err, "status") and type(err.status) == "number" then
    return err.status >= 500 or err.status == 408 or err.status == 429
  end
  if fanout.is_error(err, "aggregate") and type(err.errors) == "table" then
    for _, member in pairs(err.errors) do
      if failure.is_fault(member) then
        return true
      end
    end
    return false
  end
  return true
end

---How many seconds the service asked to be left alone.
---@param err any
---@return number
function failure.retry_after(err)
  local seconds = type(err) == "table" and err.retry_after
  return type(seconds) == "number" and seconds > 0 and seconds or 0
end

return failure

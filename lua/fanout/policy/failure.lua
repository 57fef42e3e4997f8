-- What a failure says about the service that was called.
local fanout = require("fanout")

local is_error = fanout.is_error

local failure = {}

local OVERLOAD_STATUSES = { [408] = true, [429] = true, [503] = true, [504] = true }
local OVERLOAD_KINDS = { timeout = true, overloaded = true }
local LONGEST_CHAIN = 8 -- of reasons; the user's own may form a circle

---Whether these results of a function report a failure.
---@param value any
---@param err any
---@return boolean
function failure.reported(value, err)
  return not value and err ~= nil
end

---Whether the call was stopped from this side.
---@param err any
---@return boolean
function failure.interrupted(err)
  return is_error(err, "cancelled") or is_error(err, "aborted")
end

---A `timeout` error, if the caller's deadline ended the call, whether set inside or around it.
---@param err any
---@return fanout.Error?
function failure.deadline(err)
  if is_error(err, "timeout") then
    return type(err.timeout) == "number" and err or nil
  end
  -- One cancellation can be the reason for another, as through `signal.current`.
  for _ = 1, LONGEST_CHAIN do
    if not failure.interrupted(err) then
      return nil
    elseif err.timed_out then
      return is_error(err.reason, "timeout") and err.reason
        or fanout.error("timeout", "no answer came before the caller's deadline")
    end
    err = err.reason
  end
end

---Whether `test` holds for the failure, or for a member of it if it is an `aggregate`.
---@param test fun(err: any): boolean
---@param err any
---@return boolean
local function any_member(test, err)
  if not (is_error(err, "aggregate") and type(err.errors) == "table" and next(err.errors)) then
    return test(err)
  end
  for _, member in pairs(err.errors) do
    if any_member(test, member) then
      return true
    end
  end
  return false
end

---Whether a request was refused before it left. An `invalid` error about an answer has its `url`.
---@param err any
---@return boolean
function failure.unsent(err)
  return is_error(err, "invalid") and err.url == nil
end

---Whether the cause is on the caller's side: its full pool, its disk, a cluster pool's Redis.
---@param err any
---@return boolean
local function is_ours(err)
  return failure.interrupted(err)
    or is_error(err, "overloaded")
    or is_error(err, "deadlock")
    or (is_error(err, "unavailable") and err.pool ~= nil)
    or (is_error(err, "io") and (err.url ~= nil or err.code == "EMFILE" or err.code == "ENFILE"))
end

---How far a failure is evidence about the service, from 0 to 1.
---@param err any
---@param seconds number that the service had
---@param latencies fanout.policy.Latencies
---@return number
function failure.weight(err, seconds, latencies)
  local weight = 0
  any_member(function(member)
    local deadline = failure.deadline(member)
    if deadline then
      weight = math.max(weight, latencies:blame(math.min(seconds, deadline.timeout or seconds)))
    elseif not is_ours(member) and not failure.unsent(member) then
      weight = 1
    end
    return weight == 1
  end, err)
  return weight
end

---Whether the service answered as a working one does: with "not found", or with more than was wanted.
---@param err any
---@return boolean
local function is_sound_answer(err)
  if is_error(err, "status") and type(err.status) == "number" then
    return err.status < 500 and err.status ~= 408 and err.status ~= 429
  end
  return is_error(err, "too_large")
end

---@param err any
---@return boolean
local function is_theirs(err)
  return failure.deadline(err) ~= nil or not (is_ours(err) or failure.unsent(err))
end

---Whether the service is in trouble. Several servers together are working if one of them is.
---@param err any
---@return boolean
function failure.is_fault(err)
  return any_member(is_theirs, err) and not any_member(is_sound_answer, err)
end

---Whether the service did answer, or may have: a failure in the user's own words could be anything.
---@param err any
---@return boolean
function failure.is_answer(err)
  return not is_error(err) or any_member(is_sound_answer, err)
end

---Gives an `aggregate` the status of its members, if they all have the same one.
---@param err fanout.Error
---@return fanout.Error err
function failure.share_status(err)
  local status
  for _, member in pairs(err.errors or {}) do
    if not is_error(member, "status") or member.status ~= (status or member.status) then
      return err
    end
    status = member.status
  end
  err.status = status or err.status
  return err
end

---How many seconds the service asked to be left alone.
---@param err any
---@return number
function failure.retry_after(err)
  local seconds = type(err) == "table" and err.retry_after
  return type(seconds) == "number" and seconds > 0 and seconds or 0
end

---@param err any
---@return boolean
local function is_overload(err)
  if type(err) ~= "table" then
    return err == "timeout" -- as cosockets and LuaSocket say it
  end
  return OVERLOAD_STATUSES[err.status] or OVERLOAD_KINDS[err.kind] or failure.retry_after(err) > 0
end

---Whether fewer calls at once might have prevented the failure.
---@param err any
---@return boolean
function failure.is_overload(err)
  return any_member(is_overload, err)
end

return failure

-- fanout.singleflight: calls that overlap and have one key share one run of a function.
--
-- The run is a detached task, so that it belongs to none of its callers, nor to their nginx requests.
local calls = require("fanout.policy.calls")
local check = require("fanout.check")
local fanout = require("fanout")

---@class fanout.policy.Flight
---@field task? fanout.Task returns what `pcall` would, packed
---@field callers integer
---@field outer? fanout.policy.Flight the run from which it was started

local a_key = check.rule("a value other than nil and NaN", function(value)
  return value ~= nil and value == value
end)

local UNTIL_DONE = { timeout = math.huge }

local current_flight = fanout.context()

---@param flight fanout.policy.Flight
---@return boolean
local function is_inside(flight)
  local inner = current_flight:get()
  while inner and inner ~= flight do
    inner = inner.outer
  end
  return inner ~= nil
end

---@generic F: function
---@param fn F called as `fn(key, ...)`
---@return F
return function(fn)
  check.argument("fanout.singleflight", "fn", fn, check.callback)
  ---@type table<any, fanout.policy.Flight>
  local flights = {}

  ---@param flight fanout.policy.Flight
  ---@param key any
  local function forget(flight, key)
    flight.outer = nil
    if flights[key] == flight then
      flights[key] = nil
    end
  end

  ---@param flight fanout.policy.Flight
  ---@param key any
  ---@return fanout.policy.Results
  local function fly(flight, key, ...)
    local results =
      calls.pack(fanout.pcall(current_flight.with, current_flight, flight, fn, key, ...))
    forget(flight, key)
    return results
  end

  ---@param flight fanout.policy.Flight
  ---@param key any
  ---@param err any by which a breaker inside the run can tell that a deadline ended it
  local function leave(flight, key, err)
    flight.callers = flight.callers - 1
    if flight.callers == 0 then
      forget(flight, key)
      flight.task:abort(err)
      flight.task:wait()
    end
  end

  ---@param key any
  ---@return any ...
  local function join(key, ...)
    local flight = flights[key]
    if not flight or flight.task:done() then
      flight = { callers = 0, outer = current_flight:get() }
      local task, err = fanout.detach(fly, flight, key, ...)
      if not task then
        return nil, err
      end
      flight.task, flights[key] = task, flight
    end

    -- A run that waits for itself must not keep itself alive, or its key would be stuck for good.
    if not is_inside(flight) then
      fanout.defer(function(_, err)
        leave(flight, key, err)
      end, UNTIL_DONE)
      flight.callers = flight.callers + 1
    end

    local results, err = flight.task:wait()
    if not results then
      return nil, err
    elseif not results[1] then
      error(results[2], 0)
    end
    return calls.unpack(results, 2)
  end

  return function(key, ...)
    check.argument("singleflight", "key", key, a_key)
    return calls.as_task(join, key, ...)
  end
end

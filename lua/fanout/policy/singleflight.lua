-- fanout.singleflight: calls that overlap and have one key share one run of a function.
--
-- The run is a detached task, so that it belongs to none of its callers, nor to their nginx requests.
local calls = require("fanout.policy.calls")
local check = require("fanout.check")
local fanout = require("fanout")

---@class fanout.policy.Flight
---@field task? fanout.Task returns what `pcall` would, packed
---@field callers integer
---@field awaits table<table, fanout.policy.Flight> other runs, by the call that waits for each

local a_key = check.rule("a value other than nil and NaN", function(value)
  return value ~= nil and value == value
end)

local UNTIL_DONE = { timeout = math.huge }

local current_flight = fanout.context()

---@param flight fanout.policy.Flight
---@param other fanout.policy.Flight
---@return boolean
local function depends_on(flight, other)
  for _, awaited in pairs(flight.awaits) do
    if depends_on(awaited, other) then
      return true
    end
  end
  return flight == other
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
      flight = { callers = 0, awaits = {} }
      local task, err = fanout.detach(fly, flight, key, ...)
      if not task then
        return nil, err
      end
      flight.task, flights[key] = task, flight
    end

    -- Runs that wait for each other would keep each other alive, and their keys stuck, for good.
    local within, call = current_flight:get(), {}
    if within and depends_on(flight, within) then
      error(fanout.error("deadlock", "a run of fanout.singleflight waits for its own key"), 0)
    end
    local awaits = within and within.awaits or {}
    fanout.defer(function(_, err)
      awaits[call] = nil
      leave(flight, key, err)
    end, UNTIL_DONE)
    flight.callers, awaits[call] = flight.callers + 1, flight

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

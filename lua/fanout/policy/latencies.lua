-- How long a service has lately taken to answer, and so what it means when a call runs out of time.
local fanout = require("fanout")

local KEPT = 40
local SPENT = 0.005 -- seconds; a shorter deadline is within the jitter of timers
local AMPLE = 0.1 -- seconds that a service which has never answered is expected to need
local DOUBT_CALLS, DOUBT_SECONDS = 20, 10

---@class fanout.policy.Latencies
---@field private ring number[]
---@field private count integer
---@field private high? number the 90th percentile, until the next answer
---@field private excused integer timeouts put down to their callers since the last answer
---@field private excused_since number
local Latencies = {}
Latencies.__index = Latencies

---@return fanout.policy.Latencies
function Latencies.new()
  return setmetatable({ ring = {}, count = 0, excused = 0, excused_since = 0 }, Latencies)
end

---@param seconds number
function Latencies:add(seconds)
  self.ring[self.count % KEPT + 1] = seconds
  self.count, self.high, self.excused = self.count + 1, nil, 0
end

---@return number? seconds within which nine answers in ten came
function Latencies:usual()
  if not self.high and self.count > 0 then
    local sorted = {}
    for index, seconds in ipairs(self.ring) do
      sorted[index] = seconds
    end
    table.sort(sorted)
    self.high = sorted[math.ceil(#sorted * 0.9)]
  end
  return self.high
end

---How much of a failure it is, from 0 to 1, that the service gave no answer in `seconds`.
---@param seconds number
---@return number
function Latencies:blame(seconds)
  local usual = self:usual()
  if seconds < SPENT then
    return 0
  elseif not usual then
    return math.min(seconds / AMPLE, 1)
  elseif seconds > usual then
    return 1
  end
  -- Slow answers from long ago must not excuse a hung service for ever.
  self.excused = self.excused + 1
  if self.excused == 1 then
    self.excused_since = fanout.now()
  elseif self.excused >= DOUBT_CALLS and fanout.now() - self.excused_since >= DOUBT_SECONDS then
    self.ring, self.count, self.high = {}, 0, nil
  end
  return 0
end

return Latencies

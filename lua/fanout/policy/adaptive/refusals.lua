-- The limit that failures ask for. A service that refuses what it has no room for never gets slower,
-- so its capacity, the *edge*, shows only when it is passed. This limit falls at each refusal, and
-- climbs back so slowly that under one call in a hundred is spent on finding the edge again.
--
-- A service that fails a few calls whatever its load would wear the limit down to one. So after a
-- long fall it is put to a *test*: it climbs fast, and only a real edge makes refusals frequent.
local fanout = require("fanout")

local CLIMB = 0.3 -- slots for each round trip, the same for all pools so that their shares even out
local LEAST_STEP, MOST_STEP = 0.005, 0.015 -- slots for each answer
local SPRINT = 0.5 -- the same, in a test or once the edge has moved away
local CUT, IDLE_CUT = 0.92, 0.75
local WORN, BEYOND = 0.6, 1.25 -- times the peak: where a test begins and ends
local REST, LONGEST_REST = 30, 300 -- times a pause, and seconds
local FREQUENT, MEMORY = 0.18, 25 -- a share of about this many calls

---@class fanout.adaptive.Refusals
---@field limit number
---@field private peak number the highest limit since refusals were last frequent
---@field private test_until? number the limit at which the test ends
---@field private share number of recent calls that were refused
---@field private rest_until number
---@field private clean integer answers since the last refusal
local Refusals = {}
Refusals.__index = Refusals

---@return fanout.adaptive.Refusals
function Refusals.new()
  return setmetatable(
    { limit = math.huge, peak = 0, share = 0, clean = 0, rest_until = 0 },
    Refusals
  )
end

---@param active integer calls in the pool, this one included
---@param limit integer the pool's
---@param pause number seconds for which the service asked to be left alone
function Refusals:refused(active, limit, pause)
  if pause > 0 then
    -- Finding the edge again would cost another pause, so it must be rare.
    self.rest_until = fanout.now() + math.min(pause * REST, LONGEST_REST)
  end
  local cut = math.min(limit - 1, math.max(active - 1, limit * IDLE_CUT))
  -- Going below the edge leaves room for other pools. Once is enough for a burst of refusals.
  if self.clean >= limit and not self.test_until then
    cut = cut * CUT
  end
  self.limit, self.clean = math.max(cut, 1), 0
  self.share, self.peak = self.share + (1 - self.share) / MEMORY, math.max(self.peak, limit)
  if self.share > FREQUENT then
    self.peak, self.test_until = self.limit, nil
  elseif cut < self.peak * WORN - 1 then
    self.test_until = self.test_until or self.peak * BEYOND + 1
  end
end

---@param limit integer the pool's
function Refusals:answered(limit)
  self.clean, self.share = self.clean + 1, self.share - self.share / MEMORY
  if self.limit >= limit + 1 then
    return
  elseif fanout.now() < self.rest_until then
    self.clean = math.min(self.clean, limit)
    return
  end
  local step = math.min(math.max(CLIMB / limit, LEAST_STEP), MOST_STEP)
  local past_the_edge = self.clean * step > limit * (1 - CUT) + 1.5
  self.limit = self.limit + ((self.test_until or past_the_edge) and SPRINT or step)
  if self.test_until and self.limit >= self.test_until then
    self.test_until = nil
  end
end

return Refusals

-- The limit that failures ask for. A service that refuses what it has no room for never gets slower,
-- so its capacity shows only when it is passed. This limit falls at each refusal, and climbs back so
-- slowly that about one call in a hundred is spent on finding the edge again.

local CLIMB = 0.3 -- slots for each round trip, the same for all pools so that their shares even out
local LEAST_STEP, MOST_STEP = 0.004, 0.015 -- slots for each answer
local SPRINT = 0.5 -- the same, once the edge has moved away
local MOST_RECOVERY = 0.15
local CUT, IDLE_CUT = 0.9, 0.75
local RUN = 3 -- refusals in a row, which chance seldom gives
local FORGETTING = 0.0002

---@class fanout.adaptive.Refusals
---@field limit number
---@field private peak number what the limit was before scattered failures wore it down
---@field private clean integer answers since the last refusal
---@field private run integer refusals since the last answer
local Refusals = {}
Refusals.__index = Refusals

---@return fanout.adaptive.Refusals
function Refusals.new()
  return setmetatable({ limit = math.huge, peak = 0, clean = 0, run = 0 }, Refusals)
end

---@param active integer calls in the pool, this one included
---@param limit integer the pool's
function Refusals:refused(active, limit)
  local cut = math.min(limit - 1, math.max(active - 1, limit * IDLE_CUT))
  -- Going below the edge leaves room for other pools. Once is enough for a burst of refusals.
  if self.clean >= limit and limit >= self.peak * CUT then
    cut = cut * CUT
  end
  self.limit, self.clean, self.run = math.max(cut, 1), 0, self.run + 1
  self.peak = self.run >= RUN and self.limit or math.max(self.peak, self.limit)
end

---@param limit integer the pool's
function Refusals:answered(limit)
  self.clean, self.run = self.clean + 1, 0
  if self.limit >= limit + 1 then
    return
  end
  local step = math.min(math.max(CLIMB / limit, LEAST_STEP), MOST_STEP)
  if self.clean * step > limit * (1 - CUT) + 2 then
    -- It has climbed back over the cut, and no refusal has come.
    step = SPRINT
  elseif self.limit < self.peak * CUT then
    -- A service that fails a few calls whatever its load would otherwise be left with one slot.
    step = math.min(MOST_STEP * (self.peak / self.limit) ^ 4, MOST_RECOVERY)
  end
  self.limit = self.limit + step
  self.peak = self.peak + (self.limit - self.peak) * FORGETTING
end

return Refusals

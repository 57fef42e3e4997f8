-- The limit that failures ask for. A service that refuses what it has no room for never gets slower,
-- so its capacity, the *edge*, shows only when it is passed. This limit falls at each refusal, and
-- climbs back so slowly that under one call in a hundred is spent on finding the edge again.
--
-- A service that fails a few calls whatever its load would wear the limit down to one. So after a
-- long fall it is put to a *test*: it climbs fast, and only a real edge makes refusals frequent.
local Sharing = require("fanout.policy.adaptive.sharing")
local fanout = require("fanout")

local CLIMB = 0.3 -- slots for each round trip, the same for all pools so that their shares even out
local LEAST_STEP = 0.005 -- slots for each answer
local MOST_REFUSED = 0.006 -- of the calls, in climbing back after each cut
local SHARING_PACE = 0.6 -- of the step
local SPRINT = 0.5 -- slots for each answer, in a test or once the edge has moved away
local CUT, IDLE_CUT = 0.92, 0.75
local MARGIN = 1.5 -- slots above the last limit that was not refused
local DELAY = 2 * LEAST_STEP -- the share by which a large limit climbs while a refusal is on its way
local WORN, BEYOND = 0.6, 1.25 -- times the peak: where a test begins and ends
local REST, LONGEST_REST = 30, 300 -- times a pause, and seconds
local FREQUENT, MEMORY = 0.18, 25 -- a share of about this many calls

---@class fanout.adaptive.Refusals
---@field limit number
---@field private peak number the highest limit since refusals were last frequent
---@field private test_until? number the limit at which the test ends
---@field private share number of recent calls that were refused
---@field private rest_until number
---@field private sharing fanout.adaptive.Sharing
---@field private passed number the limit which shows that the edge has moved away
---@field private clean integer answers since the last refusal
local Refusals = {}
Refusals.__index = Refusals

---@return fanout.adaptive.Refusals
function Refusals.new()
  return setmetatable({
    limit = math.huge,
    peak = 0,
    share = 0,
    clean = 0,
    passed = math.huge,
    rest_until = 0,
    sharing = Sharing.new(),
  }, Refusals)
end

---@private
---@param limit integer the pool's
---@return number slots for each answer
function Refusals:step(limit)
  local step = math.min(math.max(CLIMB / limit, LEAST_STEP), MOST_REFUSED * (1 + limit * (1 - CUT)))
  -- Sharing costs refusals of its own.
  return self.sharing:takes_part(limit) and step * SHARING_PACE or step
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
  local was_taking = self.sharing:stop()
  -- Once is enough for a burst of refusals.
  local is_first = self.clean >= limit and not self.test_until
  if is_first then
    self.sharing:found(limit, self.limit < math.min(limit + 1, self.passed) and not was_taking)
    -- Going below the edge leaves room for other pools.
    cut = was_taking and cut or cut * CUT
  end
  self.limit, self.clean = math.max(cut, 1), 0
  -- A burst may cut further below the edge than one refusal does.
  self.passed = is_first and self.limit / CUT * (1 + DELAY) + MARGIN
    or self.limit / CUT ^ 2 + MARGIN + 1
  self.share, self.peak = self.share + (1 - self.share) / MEMORY, math.max(self.peak, limit)
  if self.share > FREQUENT then
    self.peak, self.test_until = self.limit, nil
  elseif cut < self.peak * WORN - 1 then
    self.test_until = self.test_until or self.peak * BEYOND + 1
  end
end

---@param limit integer the pool's
---@param seconds number
function Refusals:answered(limit, seconds)
  self.clean, self.share = self.clean + 1, self.share - self.share / MEMORY
  self.sharing:measure(seconds)
  if self.limit == math.huge or fanout.now() < self.rest_until then
    return
  end
  local sprints = self.test_until ~= nil or self.limit >= self.passed
  self.limit = self.sharing:give(self.limit, sprints)
  if self.limit < limit + 1 then
    local taken = self.sharing:take(self.limit)
    self.limit = taken or self.limit + (sprints and SPRINT or self:step(limit))
    -- A slot that another pool gave up does not show that the edge has moved.
    self.passed = taken and math.max(self.passed, taken + MARGIN) or self.passed
  end
  if self.test_until and self.limit >= self.test_until then
    self.test_until = nil
  end
end

return Refusals

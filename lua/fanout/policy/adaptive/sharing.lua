-- Evens out the pools that share a service which refuses. Such a service leaves each slot to whoever
-- has it, so the pools must hand slots over themselves.
--
-- At each tick, all of them give up a part of their limit. Then each takes slots back when a *ramp*,
-- which is the same for all, has risen past what it kept. The smallest are thus served first, and
-- the largest find the service full.
--
-- That costs a few calls in a hundred, so a pool takes part only while its edge keeps moving, as it
-- does when others take the slots that it leaves free. A small pool always does, since it waits little
-- for the ramp.
local fanout = require("fanout")
local ticks = require("fanout.policy.adaptive.ticks")

local SPACING = 32 -- round trips between ticks, at least
local KEPT = 0.85 -- of the limit
-- What a pool may gain at a tick is bounded, and so is the harm of a clock that is out of step.
local GAIN, LEAST_GAIN = 0.3, 2 -- of the limit, and slots
local KNEE = 5 -- the ramp adds a slot each round trip up to here, and from there this part of itself
local SHORTEST_TRIP = 0.02 -- seconds, well above what clocks that agree differ by
local STILL, LEAP = 0.03, 0.3 -- of the edge; a smaller move is none, and a larger one the service's own
local MOVE, MOST_UNREST = 4, 16 -- ticks for which one move counts, and all of them
local SMALL = 9 -- slots
local MEMORY = 500 -- answers

---@class fanout.adaptive.Sharing
---@field private trip number the mean seconds of a call
---@field private answers integer
---@field private edge? number the limit that was last found too high
---@field private unrest integer rises when the edge moves, and falls at each tick
---@field private next_tick? number
---@field private began? number the tick, while slots are being taken back
---@field private most number the limit at which that ends
local Sharing = {}
Sharing.__index = Sharing

---@return fanout.adaptive.Sharing
function Sharing.new()
  return setmetatable({ trip = 0, answers = 0, most = 0, unrest = 0 }, Sharing)
end

---@param seconds number that a call took
function Sharing:measure(seconds)
  self.answers = math.min(self.answers + 1, MEMORY)
  self.trip = self.trip + (seconds - self.trip) / self.answers
end

---@param limit number
---@return boolean
function Sharing:takes_part(limit)
  return self.unrest > 0 or limit < SMALL
end

---@param limit number
---@param excused boolean it is looking for an edge that has moved away
---@return number limit less what is given up, if a tick has passed
function Sharing:give(limit, excused)
  local tick = self.next_tick
  if tick and fanout.now() < tick then
    return limit
  end
  self.next_tick = ticks.next(math.max(self.trip, SHORTEST_TRIP) * SPACING)
  self.unrest = math.max(self.unrest - 1, 0)
  if not tick or excused or self.began or not self:takes_part(limit) then
    return limit
  end
  self.began, self.most = tick, math.floor(limit + math.max(LEAST_GAIN, limit * GAIN))
  return math.max(math.floor(limit * KEPT), 1)
end

---@param limit number
---@return number? limit nil unless slots are being taken back
function Sharing:take(limit)
  if not self.began then
    return nil
  end
  local trips = (fanout.now() - self.began) / math.max(self.trip, SHORTEST_TRIP)
  local ramp = trips < KNEE and trips or KNEE * math.exp(trips / KNEE - 1)
  limit = math.max(limit, math.min(limit + 1, ramp, self.most))
  -- A refusal of the last slot takes a round trip to come, and still belongs to the ramp.
  if limit >= self.most and ramp > (self.most + 1) * (1 + 1 / KNEE) then
    self.began = nil
  end
  return limit
end

---@param edge integer the limit at which a call was refused
---@param exact boolean whether the limit was rising too slowly to have overshot
function Sharing:found(edge, exact)
  local move = edge / (self.edge or edge) - 1
  if math.abs(edge - (self.edge or edge)) > math.max(LEAP * edge, KNEE) then
    self.edge = nil
    return
  elseif move < -STILL and not exact then
    self.unrest = MOST_UNREST -- what it gave up has been taken
  elseif math.abs(move) > STILL and exact then
    self.unrest = math.min(self.unrest + MOVE, MOST_UNREST)
  elseif move <= STILL then
    self.unrest = math.max(self.unrest - 1, 0)
  end
  if exact or move < 0 then
    self.edge = edge
  end
end

---@return boolean whether slots were being taken back
function Sharing:stop()
  local began = self.began
  self.began = nil
  return began ~= nil
end

return Sharing

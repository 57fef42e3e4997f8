-- The limit that latency asks for: just high enough to keep a short queue at the service.
--
-- Each round's latency is compared with the *base*, the latency with no queue. The difference, the
-- *excess*, moves the limit towards the point where it equals a target. Now and then a *dip* halves
-- the limit for one round, to measure the base again. Only a dip can raise a settled base, so that
-- it follows a service that has become slower but cannot creep up with the queue.
local Round = require("fanout.policy.adaptive.round")
local ticks = require("fanout.policy.adaptive.ticks")

local FIRST_LIMIT = 4
local GAIN = 0.8 -- the share of the way to the target that one round goes
local MOST_GROWTH, MOST_CUT = math.log(3), math.log(1 / 3)
local FLAT = 0.04 -- a smaller difference in log latency is none
local FIRST_DOUBT = 0.12 -- nor, while the base rests on a few calls, is one below this
local JUMP = 0.2 -- other pools' queues seldom take the excess this far past the target
local PRECISION = 0.04 -- the standard error that rounds aim for
local FEWEST_SAMPLES, MOST_SAMPLES_PER_SLOT = 8, 4
local QUEUE_VARIANCE = 0.15 -- a queue by itself spreads latencies this much at most
local DRIFT = 0.005 -- how far the base may have moved unseen between two dips
local DIP_SPACING, CLOSE_SPACING, LONGEST_DIP = 80, 12, 3 -- round trips

---@class fanout.adaptive.Latency
---@field limit number
---@field private goal number where `limit` is heading
---@field private round fanout.adaptive.Round
---@field private starting boolean it has not yet met a queue
---@field private base? number
---@field private doubt number the variance of `base`
---@field private noise number the variance of single latencies when there is no queue
---@field private calm integer rounds in a row with no excess
---@field private last fanout.adaptive.Reading
---@field private plateau? fanout.adaptive.Reading since when cuts have not changed the latency
---@field private resume? number during a dip, the goal to go back to
---@field private next_dip number
local Latency = {}
Latency.__index = Latency

---@return fanout.adaptive.Latency
function Latency.new()
  return setmetatable({
    limit = FIRST_LIMIT,
    goal = FIRST_LIMIT,
    round = Round.new(FEWEST_SAMPLES),
    starting = true,
    doubt = 0,
    noise = 0,
    calm = 0,
    next_dip = math.huge,
  }, Latency)
end

---Smaller pools put up with more, which leads pools that share a service to equal shares. Noise
---allows more too, as the same wait then adds more to the mean of the logarithms.
---@private
---@param level number
---@return number excess
function Latency:target(level)
  local scale = 1 + 0.75 * math.min(math.sqrt(self.noise), 1)
  return math.min(math.max(0.9 / math.sqrt(level), 0.08) * scale, 0.55)
end

---@private
---@param level number
---@return integer
function Latency:samples_needed(level)
  if self.resume then
    -- As many round trips for a small pool as for a large one, so that their dips end together.
    local trips = math.min(1 + 15 * math.sqrt(self.noise), LONGEST_DIP)
    return math.max(math.ceil(math.floor(level) * trips), 2)
  end
  local for_noise = (self.starting or self.calm > 1) and 0 or self.noise / PRECISION ^ 2
  local wanted = math.min(math.max(for_noise, FEWEST_SAMPLES), level * MOST_SAMPLES_PER_SLOT)
  return math.ceil(math.max(wanted, level))
end

---A service's pools dip together, so each sees the service without the others' queue.
---@private
---@param spacing number round trips, at least
---@return number time
function Latency:dip_time(spacing)
  return ticks.next(math.exp(self.base) * spacing)
end

---The most that a queue can have added to the variance: some calls wait a whole turn, and some not.
---@private
---@param reading fanout.adaptive.Reading
---@return number
function Latency:queue_variance(reading)
  return math.min(math.max(reading.mean - self.base, 0) * math.log(2), QUEUE_VARIANCE)
end

---@private
function Latency:begin_round()
  self.limit = math.min(self.limit, self.goal)
  self.round = Round.new(self:samples_needed(math.min(self.goal, self.last.level * 3)))
end

---@private
function Latency:begin_dip()
  self.resume, self.goal = self.goal, math.max(math.min(self.goal, self.last.level) / 2, 1)
  self:begin_round()
end

---@private
---@param reading fanout.adaptive.Reading
---@param variance number of its mean
function Latency:blend(reading, variance)
  local share = self.doubt / (self.doubt + variance + 1e-12)
  self.base, self.doubt = self.base + share * (reading.mean - self.base), self.doubt * (1 - share)
end

---@private
---@param reading fanout.adaptive.Reading
---@param variance number of its mean
function Latency:end_dip(reading, variance)
  self.doubt = self.doubt + DRIFT ^ 2
  local change, margin = reading.mean - self.base, 2.5 * math.sqrt(self.doubt + variance)
  local helped = reading.mean < self.last.mean - FLAT - math.sqrt(variance)
  if math.abs(change) <= margin then
    self:blend(reading, variance)
  elseif change < 0 or not helped then
    self.base, self.doubt = reading.mean, variance
  end
  self.goal, self.resume, self.plateau = self.resume, nil, nil
  -- A dip that moves the base may not have reached the bottom, or not have had the others with it.
  self.next_dip =
    self:dip_time(math.abs(change) > margin + 2 * FLAT and CLOSE_SPACING or DIP_SPACING)
end

---The first rounds were short, and may have met a queue, so a dip soon checks the base.
---@private
function Latency:settle()
  if self.starting then
    self.starting, self.doubt = false, self.doubt + FLAT ^ 2
    self.next_dip = self:dip_time(CLOSE_SPACING)
  end
end

---Cuts that leave the latency as it was mean a slower service, or a queue that is someone else's.
---More of them would not help either way, so the limit holds until a dip has told which it is.
---@private
---@param reading fanout.adaptive.Reading
---@param beyond number how far the excess is past the target
---@param margin number
function Latency:watch_plateau(reading, beyond, margin)
  local plateau = self.plateau
  if not plateau or math.abs(reading.mean - plateau.mean) > FLAT + 2 * margin then
    self.plateau = reading
  elseif reading.level <= math.max(plateau.level * 0.75, 1) then
    self.goal = plateau.level
    self.next_dip = beyond > JUMP + margin and 0 or self.next_dip
  end
end

---@private
---@param reading fanout.adaptive.Reading
---@param variance number of its mean
function Latency:steer(reading, variance)
  local margin = math.sqrt(self.doubt + variance)
  if reading.mean < self.base - 3 * margin then
    self.base, self.doubt = reading.mean, variance
  elseif self.starting and reading.mean < self.base + 1.5 * margin then
    self:blend(reading, variance)
  end
  -- Where some calls wait and others do not, the mean of the logarithms understates the wait.
  local uneven = math.min(
    math.max(reading.variance - 2 * self.noise, 0),
    self:queue_variance(reading)
  ) / 2
  local excess = reading.mean + uneven - self.base
  local room = self:target(reading.level) - excess
  -- The limit is whole, and the goal keeps the fraction.
  local from = reading.level >= math.floor(self.goal) and self.goal or reading.level
  self.calm = excess <= FLAT / 2 + 1.5 * margin and self.calm + 1 or 0

  if room < -(self.starting and 2 or 1) * margin then
    self.goal = math.max(from * math.exp(math.max(GAIN * (room + margin / 2), MOST_CUT)), 1)
    self:settle()
    return self:watch_plateau(reading, -room, margin)
  end
  local step = GAIN * math.max(room, 0)
  if self.starting and excess < math.max(2.5 * margin, FIRST_DOUBT) then
    step = MOST_GROWTH
  elseif self.calm > 1 then
    step = math.min(step + 0.025 * 2 ^ math.min(self.calm, 8), MOST_GROWTH)
  else
    self:settle()
  end
  self.goal, self.plateau = math.max(self.goal, from * math.exp(step)), nil
end

---@private
---@param reading fanout.adaptive.Reading
function Latency:learn(reading)
  if not self.base then
    self.base, self.noise = reading.mean, reading.variance
    self.doubt = reading.variance / reading.count + FLAT ^ 2
  elseif self.resume then
    local share = reading.count / (reading.count + 2 * FEWEST_SAMPLES)
    self.noise = self.noise + (reading.variance - self.noise) * share
  end
  local unexplained = reading.variance - self:queue_variance(reading)
  if unexplained > 2 * self.noise then
    self.noise = (self.noise + unexplained) / 2
  end
  local variance = self.noise / reading.count

  if self.resume then
    self:end_dip(reading, variance)
  else
    self:steer(reading, variance)
    self.next_dip = self.starting and math.huge
      or math.min(self.next_dip, self:dip_time(DIP_SPACING))
  end
  self.last = reading
  self:begin_round()
end

---@param ticket fanout.adaptive.Ticket
---@param active integer calls in the pool, this one included
---@param limit integer the pool's, which may be lower than ours
function Latency:started(ticket, active, limit)
  if ticket.started >= self.next_dip and not self.resume then
    -- While something else holds the calls back, a better base would change nothing.
    if limit >= math.floor(self.limit) and self.last.level * 2 >= self.limit then
      return self:begin_dip()
    end
    self.next_dip = self:dip_time(DIP_SPACING)
  end
  if not self.resume or active <= limit then
    self.round:enter(ticket, active, limit)
  end
end

---@param ticket fanout.adaptive.Ticket
---@param seconds number
function Latency:answered(ticket, seconds)
  -- One slot more for each answer spreads the growth over a round trip.
  self.limit = math.min(self.limit + 1, self.goal)
  local reading = self.round:leave(ticket, seconds)
  if reading then
    self:learn(reading)
  end
end

---The call's time says nothing about the service's queue.
---@param ticket fanout.adaptive.Ticket
function Latency:ignore(ticket)
  self.round:withdraw(ticket)
end

---Whether a call was so quick that it cannot have done the usual work.
---@param seconds number
---@return boolean
function Latency:is_shortcut(seconds)
  return self.base ~= nil and Round.scale(seconds) < self.base - FLAT - math.sqrt(self.noise)
end

return Latency

-- One measurement of latency: the next `size` calls to start, followed until they end. They are
-- chosen as they start, because the first to end would be the fast ones.
--
-- Latencies are kept as logarithms, so that a difference is a ratio and one outlier counts for little.
local fanout = require("fanout")

local RESOLUTION = 0.0005 -- seconds, added so that the jitter of very short calls is no signal
local ENOUGH = 0.9 -- of the calls; the rest count with their time so far, if that is longer
local PATIENCE = 4 -- times `size` other calls may end before it stops waiting for its own

---@class fanout.adaptive.Ticket
---@field started number

---@class fanout.adaptive.Reading
---@field mean number of the log latencies
---@field variance number
---@field count integer
---@field level number how many calls ran at once

---@class fanout.adaptive.Round
---@field size integer
---@field private running table<fanout.adaptive.Ticket, number> to the limit at its start
---@field private order fanout.adaptive.Ticket[] since sums must not depend on the order of `pairs`
---@field private entered integer
---@field private others integer calls from outside the round that have ended
---@field private count integer
---@field private sum number
---@field private squares number
---@field private limits number their sum
---@field private busiest integer
local Round = {}
Round.__index = Round

---@param seconds number
---@return number
function Round.scale(seconds)
  return math.log(math.max(seconds, 0) + RESOLUTION)
end

---@param size integer
---@return fanout.adaptive.Round
function Round.new(size)
  return setmetatable({
    size = size,
    running = {},
    order = {},
    entered = 0,
    others = 0,
    count = 0,
    sum = 0,
    squares = 0,
    limits = 0,
    busiest = 0,
  }, Round)
end

---@param ticket fanout.adaptive.Ticket
---@param active integer
---@param limit integer
function Round:enter(ticket, active, limit)
  if self.entered < self.size then
    self.running[ticket], self.entered = limit, self.entered + 1
    self.order[#self.order + 1] = ticket
    self.busiest = math.max(self.busiest, active)
  end
end

---Gives the call's place to a later one, if it has one.
---@param ticket fanout.adaptive.Ticket
function Round:withdraw(ticket)
  if not self.running[ticket] then
    return
  end
  self.running[ticket], self.entered = nil, self.entered - 1
  for index = #self.order, 1, -1 do
    if self.order[index] == ticket then
      table.remove(self.order, index)
      break
    end
  end
end

---@private
---@param ticket fanout.adaptive.Ticket
---@param value number
function Round:sample(ticket, value)
  self.count, self.sum, self.squares = self.count + 1, self.sum + value, self.squares + value ^ 2
  self.limits, self.running[ticket] = self.limits + self.running[ticket], nil
end

---@param ticket fanout.adaptive.Ticket
---@param seconds number
---@return fanout.adaptive.Reading? if that completes the round
function Round:leave(ticket, seconds)
  if self.running[ticket] then
    self:sample(ticket, Round.scale(seconds))
  elseif self.entered == self.size then
    self.others = self.others + 1
  end
  if self.entered < self.size then
    return nil
  elseif self.count < self.size * ENOUGH and self.others < self.size * PATIENCE then
    return nil
  end
  local typical = self.count > 0 and self.sum / self.count or -math.huge
  for _, late in ipairs(self.order) do
    if self.running[late] then
      self:sample(late, math.max(Round.scale(fanout.now() - late.started), typical))
    end
  end
  local mean = self.sum / self.count
  return {
    mean = mean,
    variance = math.max(self.squares - self.sum * mean, 0) / (self.count - 1),
    count = self.count,
    level = math.min(self.limits / self.count, self.busiest),
  }
end

return Round

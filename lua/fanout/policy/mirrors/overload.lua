-- Notices that a set of mirrors is short of capacity, when more requests would only lengthen queues.
--
-- It shows in two ways. The hedge delay is chosen so that under a tenth of steady traffic is hedged,
-- and a sudden slowdown brings many more. A gradual one raises the latency along with the number of
-- requests in flight. Either way it lasts until that number is back to what it was.
local fanout = require("fanout")

local HEDGE_SHARE, HEDGE_RESERVE = 0.15, 20
local HOLD = 10 -- seconds for which hedges are held back
local RECENT_CALLS, CALM_SECONDS = 30, 60 -- how far the averages look back
local MORE_LOAD, MORE_LATENCY = 1.5, 2

---@class fanout.policy.Overload
---@field active boolean
---@field private hedges_left number
---@field private hold_until number
---@field private load number requests in flight of late
---@field private calm { load: number, latency: number, calls: integer, at: number } without overload
local Overload = {}
Overload.__index = Overload

---@return fanout.policy.Overload
function Overload.new()
  return setmetatable({
    active = false,
    hedges_left = HEDGE_RESERVE,
    hold_until = -math.huge,
    load = 0,
    calm = { load = 0, latency = 0, calls = 0, at = 0 },
  }, Overload)
end

---@return boolean
function Overload:holds_hedges()
  return self.active and fanout.now() < self.hold_until
end

---@param load integer requests in flight as a call begins
---@param latency number of recent answers
function Overload:called(load, latency)
  local calm, now = self.calm, fanout.now()
  self.hedges_left = math.min(self.hedges_left + HEDGE_SHARE, HEDGE_RESERVE)
  self.load = self.load + (load - self.load) / RECENT_CALLS
  local loaded = self.load > calm.load * MORE_LOAD + 1
  local slowed = calm.calls >= RECENT_CALLS and latency > calm.latency * MORE_LATENCY
  self.active = self:holds_hedges() or (loaded and (self.active or slowed))
  if not self.active then
    calm.calls = calm.calls + 1
    local share = math.max(1 / calm.calls, math.min(now - calm.at, 1) / CALM_SECONDS)
    calm.load = calm.load + (load - calm.load) * share
    calm.latency = calm.latency + (latency - calm.latency) * share
  end
  calm.at = now
end

function Overload:hedged()
  self.hedges_left = math.max(self.hedges_left - 1, 0)
  if self.hedges_left == 0 then
    self.active, self.hold_until = true, fanout.now() + HOLD
  end
end

return Overload

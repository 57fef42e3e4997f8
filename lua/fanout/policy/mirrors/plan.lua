-- The order in which one call may ask the mirrors, and its account with the budget.

---@class fanout.MirrorPlan
---@field health fanout.Health
---@field order fanout.Mirror[]
---@field indexes table<fanout.Mirror, integer> in the caller's list, when the call began
---@field probing boolean the first of `order` is asked ahead of its turn
---@field private budget? fanout.Budget
---@field private prepaid boolean the budget has been charged for the next attempt
---@field private earned boolean the budget has been credited with this call
local Plan = {}
Plan.__index = Plan

---@param health fanout.Health
---@param budget fanout.Budget?
---@param hedged boolean
---@return fanout.MirrorPlan
function Plan.new(health, budget, hedged)
  local order = health:rank()
  local probe = health:pick_probe(order, hedged)
  -- A probe must not make a call fail, so it goes first only once its fallback is paid for.
  local probing = probe ~= nil and (not budget or budget:spend())
  if probing then
    table.insert(order, 1, table.remove(order, probe))
  end
  health:chosen(order[1])
  return setmetatable({
    health = health,
    order = order,
    indexes = health.indexes,
    probing = probing,
    budget = budget,
    prepaid = probing and budget ~= nil,
    earned = false,
  }, Plan)
end

---@private
function Plan:earn()
  if self.budget and not self.earned then
    self.earned = true
    self.budget:earn()
  end
end

---Pays for one more mirror.
---@return boolean allowed
function Plan:admit()
  self:earn()
  local paid = self.prepaid or not self.budget or self.budget:spend()
  self.prepaid = false
  return paid
end

---@param asked boolean whether any mirror was asked
function Plan:close(asked)
  if asked then
    self:earn()
  end
  if self.prepaid then
    self.prepaid = false
    self.budget:refund()
  end
end

return Plan

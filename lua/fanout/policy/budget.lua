-- fanout.budget: a token bucket that first attempts fill and extra attempts drain.
local check = require("fanout.check")

local ROUNDING = 1e-9 -- ten deposits of 0.1 must buy an attempt

---@class fanout.BudgetOptions: fanout.KnownNames
---@field ratio? number extra attempts for each first attempt (0.2)
---@field reserve? number extra attempts beyond that (10)

---@class fanout.Budget
---@field private ratio number
---@field private capacity number
---@field private tokens number
local Budget = {}
Budget.__index = Budget

local a_budget = check.instance("a budget", Budget)
local check_options =
  check.options("fanout.budget", { ratio = check.amount, reserve = check.amount })

---Credits one first attempt. Call it when that attempt ends or needs help, not when it starts: the
---bucket is small, so the deposits of a burst would spill before any of it could spend them.
function Budget:earn()
  check.argument("budget:earn", "self", self, a_budget)
  self.tokens = math.min(self.tokens, self.capacity) + self.ratio
end

---Pays for one extra attempt.
---@return boolean allowed
function Budget:spend()
  check.argument("budget:spend", "self", self, a_budget)
  if self.tokens < 1 - ROUNDING then
    return false
  end
  self.tokens = self.tokens - 1
  return true
end

---Takes back the payment for an attempt that was not made.
function Budget:refund()
  check.argument("budget:refund", "self", self, a_budget)
  self.tokens = self.tokens + 1
end

---Caps retries and hedges at `ratio` (0.2) of first attempts, plus `reserve` (10).
---@param opts? fanout.BudgetOptions
---@return fanout.Budget
return function(opts)
  opts = check_options(opts)
  local reserve = opts.reserve or 10
  return setmetatable({
    ratio = opts.ratio or 0.2,
    capacity = math.max(reserve, 1),
    tokens = reserve,
  }, Budget)
end

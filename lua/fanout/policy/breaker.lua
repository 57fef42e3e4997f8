-- fanout.breaker: stops calling a service that keeps failing, and probes it until it is back.
local check = require("fanout.check")
local failure = require("fanout.policy.failure")
local fanout = require("fanout")

---An open breaker refuses calls until `refuse_until`. The call that it then admits, the probe, moves
---that time on by a cooldown. So a probe that never reports back, as when its nginx request dies,
---holds the breaker no longer than a failed one would.
---@class fanout.Breaker
---@field package threshold number
---@field package cooldown number
---@field package when? fun(err: any): any
---@field package reason any the failure that opened it
---@field package failures integer in a row
---@field package period table replaced on opening and closing, so that late results are ignored
---@field package refuse_until number? nil while closed
---@field package probe table? the latest probe since it opened
local Breaker = {}
Breaker.__index = Breaker

local a_breaker = check.instance("a breaker", Breaker)
local check_options = check.options("fanout.breaker", {
  failures = check.count,
  cooldown = check.seconds,
  when = check.callback,
})

---@param self fanout.Breaker
---@param refuse_until number? nil closes it
---@param reason any
local function begin_period(self, refuse_until, reason)
  self.reason = reason
  self.period, self.failures, self.refuse_until, self.probe = {}, 0, refuse_until, nil
end

---@param self fanout.Breaker
---@param failed any
---@param err any
local function count(self, failed, err)
  self.failures = failed and self.failures + 1 or 0
  if failed and (self.refuse_until or self.failures >= self.threshold) then
    begin_period(self, fanout.now() + self.cooldown, err)
  elseif self.refuse_until then
    begin_period(self, nil)
  end
end

---@param self fanout.Breaker
---@param fn function
---@param ... any
---@return any ...
local function guarded(self, fn, ...)
  local period, probe = self.period, nil
  if self.refuse_until then
    local left = self.refuse_until - fanout.now()
    if left > 0 then
      local message = "the circuit breaker is open after: " .. tostring(self.reason)
      return nil, fanout.error("unavailable", message, { reason = self.reason, retry_after = left })
    end
    probe = {}
    self.probe, self.refuse_until = probe, fanout.now() + self.cooldown
  end

  -- Unlike code after a pcall, a deferred function also runs when nginx kills the task.
  fanout.defer(function(ok, err)
    if period ~= self.period then
      return
    elseif ok or not (failure.interrupted(err) or not self.when and failure.unsent(err)) then
      count(self, not ok and (self.when or failure.is_fault)(err), err)
    elseif probe and probe == self.probe then
      self.refuse_until = fanout.now()
    end
  end)
  return fn(...)
end

---Runs `fn(...)` as a task and returns its values, or `nil, unavailable` while the breaker is open.
---@param fn function
---@param ... any
---@return any ...
function Breaker:run(fn, ...)
  check.argument("breaker:run", "self", self, a_breaker)
  check.argument("breaker:run", "fn", fn, check.callback)
  return fanout.run(guarded, self, fn, ...)
end

---It is half open from the end of the cooldown to the end of the probe. After a probe that was
---lost it is open again, and the next call takes that probe's place.
---@return "closed" | "open" | "half_open"
function Breaker:state()
  check.argument("breaker:state", "self", self, a_breaker)
  if not self.refuse_until then
    return "closed"
  end
  local refusing = fanout.now() < self.refuse_until
  if self.probe then
    return refusing and "half_open" or "open"
  end
  return refusing and "open" or "half_open"
end

---Opens after `failures` (5) in a row, and lets a probe through after `cooldown` (30) seconds.
---@param opts? { failures?: number, cooldown?: number, when?: fun(err: any): any }
---@return fanout.Breaker
return function(opts)
  opts = check_options(opts)
  return setmetatable({
    threshold = opts.failures or 5,
    cooldown = opts.cooldown or 30,
    when = opts.when,
    failures = 0,
    period = {},
  }, Breaker)
end

-- fanout.breaker: stops calling a service that keeps failing, and probes it until it is back.
local Excuses = require("fanout.policy.excuses")
local Latencies = require("fanout.policy.latencies")
local Window = require("fanout.policy.window")
local calls = require("fanout.policy.calls")
local check = require("fanout.check")
local failure = require("fanout.policy.failure")
local fanout = require("fanout")

local FEWEST_FOR_RATIO = 20
local ROUNDING = 1e-6 -- ten tenths of a failure must make one

---@alias fanout.BreakerState "closed" | "open" | "half_open"

---@class fanout.BreakerOptions: fanout.KnownNames
---@field failures? number in a row that open it (5)
---@field cooldown? number seconds until it lets a probe through (30)
---@field ratio? number it also opens when this share of the window's calls failed
---@field window? number seconds that `ratio` looks back over (10)
---@field when? fun(err: any): any whether this failure counts
---@field on_change? fun(state: fanout.BreakerState) cannot wait

---An open breaker refuses calls until `refuse_until`. The call that it then admits, the probe, moves
---that time on by a cooldown. So a probe that never reports back holds the breaker no longer than
---a failed one would.
---@class fanout.Breaker
---@field package threshold number
---@field package cooldown number
---@field package ratio number
---@field package window? fanout.policy.Window
---@field package when? fun(err: any): any
---@field package on_change? fun(state: fanout.BreakerState)
---@field package announced fanout.BreakerState
---@field package latencies fanout.policy.Latencies
---@field package reason any the failure that opened it
---@field package failures number in a row
---@field package period table replaced on opening and closing, so that late results are ignored
---@field package refuse_until number? nil while closed
---@field package probe table? the latest probe since it opened
local Breaker = {}
Breaker.__index = Breaker

local a_breaker = check.instance("a breaker", Breaker)
local check_options = check.options("fanout.breaker", {
  failures = check.count,
  cooldown = check.seconds,
  ratio = check.rule("a number above 0, up to 1", function(value)
    return type(value) == "number" and value > 0 and value <= 1
  end),
  window = check.rule("a number of seconds above 0", function(value)
    return type(value) == "number" and value > 0
  end),
  when = check.callback,
  on_change = check.callback,
})

---The present state, of which `on_change` hears if it is new.
---@param self fanout.Breaker
---@return fanout.BreakerState
local function observe(self)
  local state = "closed"
  if self.refuse_until then
    local refusing = fanout.now() < self.refuse_until
    state = refusing == (self.probe ~= nil) and "half_open" or "open"
  end
  if self.on_change and state ~= self.announced then
    self.announced = state
    calls.notify(self.on_change, state)
  end
  return state
end

---@param self fanout.Breaker
---@param refuse_until number? nil closes it
---@param reason any
local function begin_period(self, refuse_until, reason)
  self.reason = reason
  self.period, self.failures, self.refuse_until, self.probe = {}, 0, refuse_until, nil
  if self.window then
    self.window:clear()
  end
end

---@param self fanout.Breaker
---@return boolean
local function too_many_failed(self)
  if self.failures + ROUNDING >= (self.refuse_until and 1 or self.threshold) then
    return true
  end
  local window = self.window
  return window ~= nil
    and window.calls >= FEWEST_FOR_RATIO
    and window.failed + ROUNDING >= window.calls * self.ratio
end

---@param self fanout.Breaker
---@param failed number 0 for a success, and up to 1
---@param err any
local function count(self, failed, err)
  self.failures = failed > 0 and self.failures + failed or 0
  if self.window then
    self.window:add(failed)
  end
  if failed > 0 then
    self.reason = err
  elseif self.refuse_until then
    return begin_period(self, nil)
  end
  if too_many_failed(self) then
    begin_period(self, fanout.now() + self.cooldown, self.reason)
  end
end

---@param self fanout.Breaker
---@param err any
---@param seconds number that the service had
---@return number? failed 0 if the service is working, or nil if this says nothing about it
local function judge(self, err, seconds)
  local weight = failure.weight(err, seconds, self.latencies)
  if weight == 0 then
    return self.when and failure.unsent(err) and self.when(err) and 1 or nil
  end
  local deadline = failure.deadline(err)
  if (self.when or failure.is_fault)(deadline or err) then
    return weight
  end
  return not failure.interrupted(err) and 0 or nil
end

---@param self fanout.Breaker
---@param fn function
---@param ... any
---@return any ...
local function guarded(self, fn, ...)
  local period, probe, started = self.period, nil, fanout.now()
  if self.refuse_until then
    local left = self.refuse_until - started
    if left > 0 then
      local message = "the circuit breaker is open after: " .. tostring(self.reason)
      return nil, fanout.error("unavailable", message, { reason = self.reason, retry_after = left })
    end
    probe = {}
    self.probe, self.refuse_until = probe, started + self.cooldown
    observe(self)
  end

  local excuses = Excuses.new()
  -- Unlike code after a pcall, a deferred function also runs when nginx kills the task.
  fanout.defer(function(ok, err)
    local seconds = fanout.now() - started - fanout.queued()
    if ok then
      self.latencies:add(seconds)
    end
    local failed = period == self.period
      and (ok and 0 or not excuses:cover(err) and judge(self, err, seconds))
    if failed and period == self.period then
      count(self, failed, failure.deadline(err) or err)
    end
    if probe and probe == self.probe then
      self.refuse_until = fanout.now()
    end
    observe(self)
  end)
  return excuses:watch(fn, ...)
end

---Runs `fn(...)` as a task and returns its values, or `nil, unavailable` while the breaker is open.
---@generic T
---@param fn fun(...): T
---@param ... any
---@return T? value
---@return any ... the failure, or more values
function Breaker:run(fn, ...)
  check.argument("breaker:run", "self", self, a_breaker)
  check.argument("breaker:run", "fn", fn, check.callback)
  return calls.as_task(guarded, self, fn, ...)
end

---It is half open from the end of the cooldown to the end of the probe. After a probe that was
---lost it is open again, and the next call takes that probe's place.
---@return fanout.BreakerState
function Breaker:state()
  check.argument("breaker:state", "self", self, a_breaker)
  return observe(self)
end

---@param opts? fanout.BreakerOptions
---@return fanout.Breaker
return function(opts)
  opts = check_options(opts)
  return setmetatable({
    threshold = opts.failures or 5,
    cooldown = opts.cooldown or 30,
    ratio = opts.ratio or 0.5,
    window = (opts.ratio or opts.window) and Window.new(opts.window or 10),
    when = opts.when,
    on_change = opts.on_change,
    announced = "closed",
    latencies = Latencies.new(),
    failures = 0,
    period = {},
  }, Breaker)
end

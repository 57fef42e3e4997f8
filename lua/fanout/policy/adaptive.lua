-- fanout.pool{ adaptive = true }: an ordinary pool, resized as its calls end. Its limit is the least
-- of the ceiling, what latency asks for and what refusals ask for.
local Excuses = require("fanout.policy.excuses")
local Latencies = require("fanout.policy.latencies")
local Latency = require("fanout.policy.adaptive.latency")
local Refusals = require("fanout.policy.adaptive.refusals")
local check = require("fanout.check")
local failure = require("fanout.policy.failure")
local fanout = require("fanout")
local map = require("fanout.policy.map")

local LONGEST_PAUSE = 60
local FIRST_PACE = 0.05 -- seconds that a call is taken to need, until one has been answered

---@class fanout.AdaptivePool: fanout.Pool
---@field package slots fanout.Pool
---@field package ceiling number
---@field package limit integer
---@field package latency fanout.adaptive.Latency
---@field package refusals fanout.adaptive.Refusals
---@field package latencies fanout.policy.Latencies
local Pool = {}
Pool.__index = Pool

local a_pool = check.instance("a pool", Pool)
local a_rate = check.rule("a positive number of starts a second", function(value)
  return type(value) == "number" and value > 0
end)
local check_options = check.options("fanout.pool", {
  adaptive = check.boolean,
  limit = check.count,
  rate = a_rate,
  max_queue = check.amount,
})
local check_sizes = check.options("pool:resize", { limit = check.count, rate = a_rate })

---@param self fanout.AdaptivePool
local function apply(self)
  local limit = math.floor(math.min(self.ceiling, self.latency.limit, self.refusals.limit))
  if limit ~= self.limit then
    self.limit = limit
    self.slots:resize(limit)
  end
end

---@param self fanout.AdaptivePool
---@param ticket fanout.adaptive.Ticket
---@param seconds number
local function answered(self, ticket, seconds)
  self.latencies:add(seconds)
  self.refusals:answered(self.limit, seconds)
  self.latency:answered(ticket, seconds)
end

---@param self fanout.AdaptivePool
---@param seconds number
---@param err any
local function refused(self, seconds, err)
  local asked = math.min(failure.retry_after(err), LONGEST_PAUSE)
  local pause = asked
  if self.limit == 1 then
    -- There is no lower limit, and quick refusals would use up a whole batch in a moment.
    pause = math.max(pause, math.min(self.latencies:usual() or FIRST_PACE, 1) - seconds)
  end
  if pause > 0 then
    self.slots:pause(pause)
  end
  self.refusals:refused(self.slots:stats().active, self.limit, asked)
end

---@param self fanout.AdaptivePool
---@param ticket fanout.adaptive.Ticket
---@param seconds number
---@param err any
local function failed(self, ticket, seconds, err)
  local deadline = failure.deadline(err)
  if failure.is_overload(deadline or err) then
    if not deadline or failure.weight(err, seconds, self.latencies) == 1 then
      refused(self, seconds, err)
    end
  elseif failure.is_answer(err) and not self.latency:is_shortcut(seconds) then
    return answered(self, ticket, seconds)
  end
  self.latency:ignore(ticket)
end

---@param self fanout.AdaptivePool
---@param fn function
---@param ... any
---@return any ...
local function measured(self, fn, ...)
  local ticket, excuses = { started = fanout.now() }, Excuses.new()
  self.latency:started(ticket, self.slots:stats().active, self.limit)
  apply(self)
  fanout.defer(function(ok, err)
    local seconds = fanout.now() - ticket.started
    if ok then
      answered(self, ticket, seconds)
    elseif excuses:cover(err) then
      self.latency:ignore(ticket)
    else
      failed(self, ticket, seconds, err)
    end
    apply(self)
  end)
  return excuses:watch(fn, ...)
end

---Runs `fn(...)` in a slot, and learns from how it ends.
---@generic T
---@param fn fun(...): T
---@param ... any
---@return T? value
---@return any ... the failure, or more values
function Pool:run(fn, ...)
  check.argument("pool:run", "self", self, a_pool)
  check.argument("pool:run", "fn", fn, check.callback)
  return self.slots:run(measured, self, fn, ...)
end

---`fanout.all` with this pool as its limit.
---@param items table|function
---@param fn fanout.Mapper
---@param opts? fanout.Options
---@return table? results
---@return any err
---@return any key
function Pool:map(items, fn, opts)
  check.argument("pool:map", "self", self, a_pool)
  return map(self, items, fn, opts)
end

---Sets the ceiling, the rate or both.
---@param sizes number|fanout.PoolSizes
function Pool:resize(sizes)
  check.argument("pool:resize", "self", self, a_pool)
  if type(sizes) ~= "table" then
    check.argument("pool:resize", "the limit", sizes, check.count)
  end
  local checked = check_sizes(type(sizes) == "table" and sizes or { limit = sizes })
  if checked.rate then
    self.slots:resize({ rate = checked.rate })
  end
  self.ceiling = checked.limit or self.ceiling
  apply(self)
end

---Holds all starts.
---@param seconds number
function Pool:pause(seconds)
  check.argument("pool:pause", "self", self, a_pool)
  return self.slots:pause(seconds)
end

---@return fanout.PoolStats stats whose `limit` is the present one
function Pool:stats()
  check.argument("pool:stats", "self", self, a_pool)
  return self.slots:stats()
end

---@param given any what `fanout.pool` was given
---@return fanout.AdaptivePool
return function(given)
  local opts = check_options(given)
  local slots = fanout.pool({ limit = opts.limit, rate = opts.rate, max_queue = opts.max_queue })
  local self = setmetatable({
    slots = slots,
    ceiling = slots:stats().limit,
    limit = 0,
    latency = Latency.new(),
    refusals = Refusals.new(),
    latencies = Latencies.new(),
  }, Pool)
  apply(self)
  return self
end

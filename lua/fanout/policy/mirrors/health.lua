-- What fanout.mirrors has learned: whom to ask first, whom to probe, and when to hedge.
local Latencies = require("fanout.policy.latencies")
local Overload = require("fanout.policy.mirrors.overload")
local failure = require("fanout.policy.failure")
local fanout = require("fanout")

local UNHEALTHY = 2 -- strikes: one fault, or being beaten twice in a row
local REST = 30 -- seconds until an unhealthy mirror is due a probe, however quiet the traffic
local LONGEST_RETRY_AFTER = 3600
local PROBE_EVERY = 25 -- calls, so that probes add at most 4% to the load
local MARGIN = 1.5 -- latencies within this factor are alike
local NOISE = 0.01 -- and so are all below this many seconds
local FIRST_HEDGE_DELAY = 0.15
local OVERLOAD_PATIENCE = 4 -- times the usual hedge delay

---@class fanout.Mirror
---@field base string
---@field name string without credentials
---@field shown string without any secret
---@field history fanout.download.History
---@field strikes number since it last won
---@field latency number math.huge until it has won
---@field load integer calls that have chosen it and not yet ended
---@field asked_at number
---@field asked_in integer the number of the last call that asked it
---@field quiet_until number from Retry-After
---@field requests integer
---@field won integer
---@field failed integer

---@class fanout.MirrorAddress
---@field index integer in the caller's list
---@field base string
---@field name string
---@field shown string

---@class fanout.MirrorStats
---@field mirror string its base URL, without secrets
---@field healthy boolean
---@field latency? number seconds
---@field requests integer
---@field won integer
---@field failed integer

---@class fanout.Health
---@field mirrors fanout.Mirror[]
---@field indexes table<fanout.Mirror, integer> replaced by `update`, so that a call can keep its own
---@field latencies fanout.policy.Latencies of the winners
---@field private overload fanout.policy.Overload
---@field private spread boolean
---@field private calls integer
local Health = {}
Health.__index = Health

---@param spread boolean
---@return fanout.Health
function Health.new(spread)
  return setmetatable({
    mirrors = {},
    indexes = {},
    latencies = Latencies.new(),
    spread = spread,
    calls = 0,
    overload = Overload.new(),
  }, Health)
end

---@param address fanout.MirrorAddress
---@return fanout.Mirror
local function new_mirror(address)
  return {
    base = address.base,
    name = address.name,
    shown = address.shown,
    history = {},
    strikes = 0,
    latency = math.huge,
    load = 0,
    asked_at = 0,
    asked_in = 0,
    quiet_until = 0,
    requests = 0,
    won = 0,
    failed = 0,
  }
end

---@param addresses fanout.MirrorAddress[]
function Health:update(addresses)
  local known = {}
  for _, mirror in ipairs(self.mirrors) do
    known[mirror.base] = known[mirror.base] or mirror
  end
  self.mirrors, self.indexes = {}, {}
  for position, address in ipairs(addresses) do
    local mirror = known[address.base] or new_mirror(address)
    known[address.base] = nil
    self.mirrors[position], self.indexes[mirror] = mirror, address.index
  end
end

---@param mirror fanout.Mirror
---@return boolean
function Health.is_healthy(mirror)
  return mirror.strikes < UNHEALTHY
end

---What asking the mirror is expected to cost when calls are shared out. One that has never answered
---is taken to be as fast as any, so that it gets its turn.
---@param mirror fanout.Mirror
---@param alike number
---@return number
local function cost_under_load(mirror, alike)
  local slower = mirror.latency > alike and mirror.latency < math.huge
  return (mirror.load + 1) * (slower and mirror.latency * MARGIN / alike or 1)
end

---Begins a call. Healthy mirrors come first, and the unhealthy stay on as a last resort. Of the
---healthy, the faster come first and then those earlier in the list; or, to spread calls, the
---cheaper and then those unasked for longest.
---@return fanout.Mirror[]
function Health:rank()
  self.calls = self.calls + 1
  local order, fastest, load = {}, math.huge, 0
  for i, mirror in ipairs(self.mirrors) do
    order[i], load = mirror, load + mirror.load
    if Health.is_healthy(mirror) then
      fastest = math.min(fastest, mirror.latency)
    end
  end

  local alike, indexes = math.max(fastest * MARGIN, NOISE), self.indexes
  local usual = self.latencies:usual()
  if usual then
    self.overload:called(load, math.max(usual, NOISE))
  end
  local spread = self.spread or self.overload.active
  table.sort(order, function(a, b)
    local x, y = Health.is_healthy(a) and 0 or a.strikes, Health.is_healthy(b) and 0 or b.strikes
    if x == y and spread then
      x, y = cost_under_load(a, alike), cost_under_load(b, alike)
      if x == y then
        x, y = a.asked_in, b.asked_in
      end
    elseif x == y then
      x, y = math.max(a.latency, alike), math.max(b.latency, alike)
    end
    return x < y or (x == y and indexes[a] < indexes[b])
  end)
  return order
end

---Picks a mirror to ask ahead of its turn: the one unheard for longest, if a probe is due. A hedge
---makes a probe cheap, so hedged calls also look regularly for a mirror that is back or is faster.
---@param order fanout.Mirror[]
---@param hedged boolean
---@return integer? position in `order`
function Health:pick_probe(order, hedged)
  local now, regular = fanout.now(), hedged and self.calls % PROBE_EVERY == 0
  local pick
  for i = 2, #order do
    local mirror = order[i]
    local due = regular or (not Health.is_healthy(mirror) and now >= mirror.asked_at + REST)
    if due and now >= mirror.quiet_until then
      pick = pick and order[pick].asked_in <= mirror.asked_in and pick or i
    end
  end
  return pick
end

---A margin over the 90th percentile. Stalls lose to their hedges, so they stay out of the samples,
---while a general slowdown enters them within a few calls.
---@return number seconds
function Health:hedge_delay()
  local usual = self.latencies:usual()
  local delay = usual and math.max(usual * MARGIN, NOISE) or FIRST_HEDGE_DELAY
  return self.overload:holds_hedges() and delay * OVERLOAD_PATIENCE or delay
end

---Hedges before the first answer say only that the first delay was a guess.
function Health:hedged()
  if self.latencies:usual() then
    self.overload:hedged()
  end
end

---Starts the mirror's next rest. The first mirror of a call does this when the call is planned, so
---that the other calls of a burst do not all choose it.
---@param mirror fanout.Mirror
function Health:chosen(mirror)
  mirror.asked_at, mirror.asked_in = fanout.now(), math.max(mirror.asked_in, self.calls)
end

---@param mirror fanout.Mirror
function Health:asked(mirror)
  mirror.asked_at, mirror.requests = fanout.now(), mirror.requests + 1
end

---@param mirror fanout.Mirror
---@param latency number? nil if this call's duration says nothing about the next one's
function Health:won(mirror, latency)
  mirror.strikes, mirror.quiet_until, mirror.won = 0, 0, mirror.won + 1
  if latency then
    self.latencies:add(latency)
    -- It falls at once and rises slowly: one probe restores a mirror, one hiccup does not demote it.
    mirror.latency = math.min(latency, 0.8 * mirror.latency + 0.2 * latency)
  end
end

---The mirror had a head start, and still the answer did not come from it.
---@param mirror fanout.Mirror
---@param weight? number less than 1 if it had little time
function Health.beaten(mirror, weight)
  mirror.strikes = mirror.strikes + (weight or 1)
end

---A missing file, a bad URL or a full disk may be the same for every mirror, so it is no strike by
---itself. If another mirror then answers, this one has been beaten.
---@param mirror fanout.Mirror
---@param err any
---@param seconds number that it had
function Health:failed(mirror, err, seconds)
  mirror.failed = mirror.failed + 1
  local ours = fanout.is_error(err, "invalid") or fanout.is_error(err, "io")
  local weight = not ours and failure.is_fault(err) and failure.weight(err, seconds, self.latencies)
  if weight and weight > 0 then
    mirror.strikes = mirror.strikes + UNHEALTHY * weight
    mirror.asked_at = fanout.now()
    mirror.quiet_until = fanout.now() + math.min(failure.retry_after(err), LONGEST_RETRY_AFTER)
  end
end

---@return fanout.MirrorStats[]
function Health:stats()
  local rows = {}
  for i, mirror in ipairs(self.mirrors) do
    rows[i] = {
      mirror = mirror.shown,
      healthy = Health.is_healthy(mirror),
      latency = mirror.latency < math.huge and mirror.latency or nil,
      requests = mirror.requests,
      won = mirror.won,
      failed = mirror.failed,
    }
  end
  return rows
end

return Health

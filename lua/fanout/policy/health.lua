-- What fanout.mirrors has learned: whom to ask first, whom to probe, and when to hedge.
--
-- Nothing here means "in flight". It is all counts and times, so a call that never reports back,
-- as when its nginx request dies, leaves nothing stuck.
local engine = require("fanout.internal.engine")
local failure = require("fanout.policy.failure")
local fanout = require("fanout")

local UNHEALTHY = 2 -- strikes: one fault, or being beaten twice in a row
local REST = 30 -- seconds until an unhealthy mirror is due a probe, however quiet the traffic
local LONGEST_RETRY_AFTER = 3600
local PROBE_EVERY = 25 -- calls, so that probes add at most 4% to the load
local WINDOW = 40 -- latencies kept
local MARGIN = 1.5 -- latencies within this factor are alike
local NOISE = 0.01 -- and so are all below this many seconds
local FIRST_HEDGE_DELAY = 0.15

---@class fanout.Mirror
---@field index integer in the caller's list
---@field name string as the caller gave it
---@field shown string `name` without credentials
---@field base string
---@field strikes integer since it last won
---@field latency number math.huge until it has won
---@field asked_at number
---@field asked_in integer the number of the last call that asked it
---@field quiet_until number from Retry-After
---@field requests integer
---@field won integer
---@field failed integer

---@class fanout.Health
---@field mirrors fanout.Mirror[]
---@field private latencies number[] of the latest winners, as a ring
---@field private samples integer
---@field private calls integer
local Health = {}
Health.__index = Health

---@return fanout.Health
function Health.new()
  return setmetatable({ mirrors = {}, latencies = {}, samples = 0, calls = 0 }, Health)
end

---In a URL that cannot be parsed, a password may hold any character.
---@param name string
---@param base string
---@return string
local function without_credentials(name, base)
  local scheme, rest = name:match("^([^:]*://)(.*)")
  rest = rest or name
  local credentials = rest:match(engine.http.normalize(base) and "^[^/?#]*@" or "^[^:]*:.*@")
  return (scheme or "") .. rest:sub(#(credentials or "") + 1)
end

---@param index integer
---@param name string
---@param base string
function Health:add(index, name, base)
  self.mirrors[#self.mirrors + 1] = {
    index = index,
    name = name,
    shown = without_credentials(name, base),
    base = base,
    strikes = 0,
    latency = math.huge,
    asked_at = 0,
    asked_in = 0,
    quiet_until = 0,
    requests = 0,
    won = 0,
    failed = 0,
  }
end

---@param mirror fanout.Mirror
---@return boolean
local function is_healthy(mirror)
  return mirror.strikes < UNHEALTHY
end

---Begins a call. Healthy mirrors come first, the faster before the slower; the caller's order
---decides among those that are alike. The unhealthy stay on as a last resort.
---@return fanout.Mirror[]
function Health:rank()
  self.calls = self.calls + 1
  local order, fastest = {}, math.huge
  for i, mirror in ipairs(self.mirrors) do
    order[i] = mirror
    if is_healthy(mirror) then
      fastest = math.min(fastest, mirror.latency)
    end
  end

  local alike = math.max(fastest * MARGIN, NOISE)
  table.sort(order, function(a, b)
    local x, y = math.max(a.strikes, UNHEALTHY - 1), math.max(b.strikes, UNHEALTHY - 1)
    if x == y then
      x, y = math.max(a.latency, alike), math.max(b.latency, alike)
    end
    return x < y or (x == y and a.index < b.index)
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
    local due = regular or (not is_healthy(mirror) and now >= mirror.asked_at + REST)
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
  local sorted = {}
  for i, latency in ipairs(self.latencies) do
    sorted[i] = latency
  end
  if #sorted == 0 then
    return FIRST_HEDGE_DELAY
  end
  table.sort(sorted)
  return math.max(sorted[math.ceil(#sorted * 0.9)] * MARGIN, NOISE)
end

---Starts the mirror's next rest. A probe does this when it is planned, so that the other calls of
---a burst do not all become probes.
---@param mirror fanout.Mirror
function Health:chosen(mirror)
  mirror.asked_at, mirror.asked_in = fanout.now(), self.calls
end

---@param mirror fanout.Mirror
function Health:asked(mirror)
  self:chosen(mirror)
  mirror.requests = mirror.requests + 1
end

---@param mirror fanout.Mirror
---@param latency number? nil if this call's duration says nothing about the next one's
function Health:won(mirror, latency)
  mirror.strikes, mirror.quiet_until, mirror.won = 0, 0, mirror.won + 1
  if latency then
    self.latencies[self.samples % WINDOW + 1] = latency
    self.samples = self.samples + 1
    -- It falls at once and rises slowly: one probe restores a mirror, one hiccup does not demote it.
    mirror.latency = math.min(latency, 0.8 * mirror.latency + 0.2 * latency)
  end
end

---The mirror had a head start, and still the answer did not come from it.
---@param mirror fanout.Mirror
function Health.beaten(mirror)
  mirror.strikes = mirror.strikes + 1
end

---A missing file, a bad URL or a full disk may be the same for every mirror, so it is no strike by
---itself. If another mirror then answers, this one has been beaten.
---@param mirror fanout.Mirror
---@param err any
function Health.failed(mirror, err)
  mirror.failed = mirror.failed + 1
  local ours = fanout.is_error(err, "invalid") or fanout.is_error(err, "io")
  if failure.is_fault(err) and not ours then
    mirror.strikes = mirror.strikes + UNHEALTHY
    mirror.asked_at = fanout.now()
    mirror.quiet_until = fanout.now() + math.min(failure.retry_after(err), LONGEST_RETRY_AFTER)
  end
end

---@return table[]
function Health:stats()
  local rows = {}
  for i, mirror in ipairs(self.mirrors) do
    rows[i] = {
      mirror = mirror.shown,
      healthy = is_healthy(mirror),
      latency = mirror.latency < math.huge and mirror.latency or nil,
      requests = mirror.requests,
      won = mirror.won,
      failed = mirror.failed,
    }
  end
  return rows
end

return Health

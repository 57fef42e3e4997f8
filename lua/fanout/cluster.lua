-- A pool whose bound holds across processes and machines, through leases in Redis.
--
-- Callers queue in local pools, and only the first in line talks to Redis. Everything that is
-- counted here is counted by such a pool, because the engine frees their slots even when an nginx
-- request dies and none of its Lua runs again.
local Lease = require("fanout.cluster.lease")
local Store = require("fanout.cluster.store")
local calls = require("fanout.policy.calls")
local check = require("fanout.check")
local fanout = require("fanout")
local map = require("fanout.policy.map")
local outlast = require("fanout.cluster.outlast")

local FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.1
local MOST_DEAD_AT_ONCE = 100

---@class fanout.cluster
local cluster = {}

---@class fanout.cluster.Pool
---@field private store fanout.cluster.Store
---@field private terms fanout.cluster.Terms
---@field private admitted fanout.Pool calls that have a lease or are about to ask for one
---@field private turnstile fanout.Pool the one that is asking
---@field private working fanout.Pool those whose function runs
---@field private claims table<string, fanout.Pool> by token, a pool that is held while its call lives
---@field private claim_count integer
---@field private freed? fanout.Future resolved when a slot of this process goes back
---@field private outage? fanout.Error the latest failure to reach Redis
local Pool = {}
Pool.__index = Pool

local is_pool = check.instance("a cluster pool", Pool)

---@param most number
---@param expected string
---@return fanout.Rule
local function positive(most, expected)
  return check.rule(expected, function(value)
    return type(value) == "number" and value > 0 and value <= most
  end)
end

local a_duration = positive(86400, "a number of seconds above 0, up to 86400")
local check_options = check.options("cluster.pool", {
  name = check.string,
  limit = check.count,
  rate = positive(math.huge, "a number above 0"),
  connect = check.callback,
  release = check.callback,
  lease = a_duration,
  timeout = a_duration,
})

---@class fanout.cluster.Options: fanout.KnownNames
---@field name string pools with one name, on one Redis, share their bound
---@field limit? integer most calls at once; may be left out if there is a `rate`
---@field rate? number most starts a second
---@field connect fun(): any, any returns a client with `:eval(script, numkeys, ...)`
---@field release? fun(client: any) takes a sound client back
---@field lease? number seconds until a dead holder's slot returns (10)
---@field timeout? number seconds for one exchange with Redis (2)

---Talks to Redis only once it is used, so it can be made anywhere.
---@param opts fanout.cluster.Options
---@return fanout.cluster.Pool
function cluster.pool(opts)
  opts = check_options(opts)
  local limit = opts.limit or opts.rate and math.huge
  check.argument("cluster.pool", "name", opts.name, check.string)
  check.argument("cluster.pool", "limit", limit, check.count)
  check.argument("cluster.pool", "connect", opts.connect, check.callback)
  return setmetatable({
    store = Store.new(opts.name, opts.connect, opts.release),
    terms = {
      limit = limit,
      interval = 1 / (opts.rate or math.huge),
      lease = opts.lease or 10,
      timeout = opts.timeout or 2,
    },
    admitted = fanout.pool(limit),
    turnstile = fanout.pool(1),
    working = fanout.pool(limit),
    claims = {},
    claim_count = 0,
  }, Pool)
end

---@private
---@param token string
function Pool:forget(token)
  if self.claims[token] then
    self.claims[token] = nil
    self.claim_count = self.claim_count - 1
  end
end

---The tokens of calls that died with their nginx request, or whose streams have just closed.
---@private
---@return string[]
function Pool:take_dead()
  local dead = {}
  if self.claim_count > self.admitted:stats().active then
    for token, alive in pairs(self.claims) do
      if #dead < MOST_DEAD_AT_ONCE and alive:stats().active == 0 then
        dead[#dead + 1] = token
        self:forget(token)
      end
    end
  end
  return dead
end

---An outage fails all who were in line when it was seen, or each would wait out its own timeout.
---@private
---@param lease fanout.cluster.Lease
---@param known_outage? fanout.Error
---@return true? granted
---@return fanout.Error? err
function Pool:acquire(lease, known_outage)
  if self.outage ~= known_outage then
    return nil, self.outage
  end
  local pause = FIRST_PAUSE
  while true do
    self.freed = fanout.future()
    local granted, err = lease:acquire(self.working:stats().active, self:take_dead())
    if granted then
      return true
    elseif err then
      self.outage = err
      return nil, err
    end
    self.freed:wait({ timeout = pause })
    pause = math.min(pause * 2, LONGEST_PAUSE)
  end
end

---@private
---@param lease fanout.cluster.Lease
function Pool:release(lease)
  lease:release()
  self:forget(lease.token)
  if self.freed and lease.state == "working" then
    self.freed:resolve(true)
  end
end

---@private
---@param lease fanout.cluster.Lease
---@param alive fanout.Pool
---@param known_outage? fanout.Error
---@return any ...
function Pool:hold(lease, alive, known_outage, ...)
  self.claims[lease.token] = alive
  self.claim_count = self.claim_count + 1
  -- Like any pool, this one stays taken after its call for as long as a stream from it is open.
  local inner, results = fanout.pool(1), nil
  fanout.defer(function(ok)
    if ok and inner:stats().active > 0 then
      outlast(lease, inner, assert(results), function()
        self:release(lease)
      end)
    else
      self:release(lease)
    end
  end, { timeout = math.huge })
  local granted, err = self.turnstile:run(self.acquire, self, lease, known_outage)
  if not granted then
    return nil, err
  end
  results = calls.pack(lease:cover(self.working.run, self.working, inner.run, inner, ...))
  return calls.unpack(results)
end

---@private
---@return any ...
function Pool:admit(...)
  local lease, alive = Lease.new(self.store, self.terms), fanout.pool(1)
  local admitted = self.admitted
  return lease:attend(
    fanout.spawn(admitted.run, admitted, alive.run, alive, self.hold, self, lease, alive, ...)
  )
end

---Waits for a slot, calls `fn`, and frees the slot however `fn` ends. Returns `nil, unavailable` if
---Redis cannot be reached, or if `fn` had to be cancelled because its lease could not be renewed.
---@generic T
---@param fn fun(...): T
---@return T? value
---@return any ... the failure, or more values
function Pool:run(fn, ...)
  check.argument("pool:run", "self", self, is_pool)
  check.argument("pool:run", "fn", fn, check.callback)
  return calls.as_task(self.admit, self, self.outage, fn, ...)
end

---`fanout.all` with this pool as its limit.
---@param items table|function
---@param fn fanout.Mapper
---@param opts? fanout.Options
---@return table? results
---@return any err
---@return any key
function Pool:map(items, fn, opts)
  check.argument("pool:map", "self", self, is_pool)
  return map(self, items, fn, opts)
end

---The shared limit, and this process's own calls. It never waits.
---@return fanout.PoolStats
function Pool:stats()
  check.argument("pool:stats", "self", self, is_pool)
  local admitted, stats = self.admitted:stats(), self.working:stats()
  stats.queued = admitted.queued + admitted.active - stats.active
  return stats
end

return cluster

-- One call's claim on a shared slot: asking Redis for it, renewing it, and giving it back.
local calls = require("fanout.policy.calls")
local fanout = require("fanout")
local scripts = require("fanout.cluster.scripts")

-- Shares of the lease time. What is left after TRUSTED is for the work to unwind in.
local RENEW_AFTER, RETRY_AFTER, TRUSTED = 1 / 3, 1 / 10, 0.8

---@class fanout.cluster.Terms
---@field limit number
---@field interval number seconds between starts
---@field lease number
---@field timeout number for one exchange with Redis

---@class fanout.cluster.Lease
---@field store fanout.cluster.Store
---@field terms fanout.cluster.Terms
---@field token string
---@field state "unknown"|"asked"|"working"|"lost" Redis may know the token in the middle two
---@field trusted_until number
---@field renew_at number
---@field outage? fanout.Error why the latest renewal failed
---@field granted fanout.Controller calls for renewals
---@field attended fanout.Future resolved once they are certain
---@field lost fanout.Controller stops the work
---@field released fanout.Controller stops the renewals
local Lease = {}
Lease.__index = Lease

---Clients turn numbers into text in their own ways, so they are given text.
---@param number number
---@return string
local function text(number)
  return ("%.3f"):format(math.min(number, 2 ^ 50))
end

---The time keeps tokens apart on the virtual clock too, where every run draws the same numbers.
---@return string
local function new_token()
  return ("%.17g %.17g %.9f"):format(fanout.random(), fanout.random(), fanout.now())
end

---@param store fanout.cluster.Store
---@param terms fanout.cluster.Terms
---@return fanout.cluster.Lease
function Lease.new(store, terms)
  return setmetatable({
    store = store,
    terms = terms,
    token = new_token(),
    state = "unknown",
    trusted_until = 0,
    renew_at = 0,
    granted = fanout.controller(),
    attended = fanout.future(),
    lost = fanout.controller(),
    released = fanout.controller(),
  }, Lease)
end

---Counts from before the request was sent, so the two clocks need not agree.
---@param timeout number
---@param script string
---@return integer? answer
---@return fanout.Error? err
---@return number trusted_until if the answer grants the lease
function Lease:request(timeout, script, ...)
  local terms = self.terms
  local trusted_until = fanout.now() + terms.lease * TRUSTED
  local answer, err =
    self.store:call(timeout, script, self.token, text(terms.limit), text(terms.lease * 1e6), ...)
  return answer, err, trusted_until
end

---Asks once for a slot, and if there is one, waits for its turn under the rate.
---@param held integer slots that this process has
---@param dead string[] tokens to release on the way
---@return boolean? granted
---@return fanout.Error? err
function Lease:acquire(held, dead)
  self.state = "asked"
  local terms = self.terms
  local delay, err, trusted_until = self:request(
    terms.timeout,
    scripts.acquire,
    text(held),
    text(terms.interval * 1e6),
    calls.unpack(dead)
  )
  if not delay then
    self.state = "lost"
    return nil, err
  elseif delay < 0 then
    return false
  elseif delay > 0 then
    fanout.sleep(delay / 1e6)
  end
  self.trusted_until = trusted_until + delay / 1e6
  self.renew_at = math.min(fanout.now() + terms.lease * RENEW_AFTER, self.trusted_until)
  if fanout.now() >= self.trusted_until then
    return nil, self.store:unavailable("the lease ran out before the work could start")
  end
  return true
end

---Asks once for more time, and stops the work if there can be none.
function Lease:renew()
  local terms, left = self.terms, self.trusted_until - fanout.now()
  local answer, err, trusted_until
  if left > 0 then
    answer, err, trusted_until = self:request(math.min(terms.timeout, left), scripts.renew)
  end
  if answer == 1 then
    self.trusted_until = trusted_until
  end
  self.outage = err or (not answer and self.outage or nil)
  if answer == 0 or fanout.now() >= self.trusted_until then
    local reason = answer == 0 and "Redis lost the lease, and its slot is taken"
    self.state = "lost"
    self.lost:abort(
      self.outage or self.store:unavailable(reason or "the lease was not renewed in time")
    )
  end
  local pause = terms.lease * (answer and RENEW_AFTER or RETRY_AFTER)
  self.renew_at = math.min(fanout.now() + pause, self.trusted_until)
end

---Renews the lease for as long as it can.
function Lease:keep()
  while self.state ~= "lost" do
    fanout.sleep(self.renew_at - fanout.now())
    self:renew()
  end
end

---Waits for the task that holds this lease, and renews the lease from beside it. Below the holder, or
---before there is a lease, a renewing task would hide a deadlock of the pool. It is shielded so that
---the lease also covers the cleanup of work that was cancelled.
---@param holder fanout.Task
---@return any ... the holder's results
function Lease:attend(holder)
  holder:wait({ signal = self.granted.signal })
  if self.granted.signal.aborted then
    fanout.spawn(fanout.shield, function()
      self.attended:resolve(true)
      fanout.with(self.released.signal, self.keep, self)
    end)
  end
  return holder:wait()
end

---Runs `fn` while the lease lasts.
---@param fn function
---@return any ...
function Lease:cover(fn, ...)
  self.granted:abort()
  self.attended:wait()
  self.state = "working"
  return fanout.with(self.lost.signal, fn, ...)
end

---If Redis cannot be told, the lease expires by itself.
function Lease:release()
  self.released:abort()
  if self.state == "asked" or self.state == "working" then
    local unused = self.state == "asked" and "1" or "0"
    self.store:call(self.terms.timeout, scripts.release, self.token, unused)
  end
end

return Lease

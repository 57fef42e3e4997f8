-- Runs a cluster pool's scripts through the user's Redis client. Clients differ in how they fail
-- (some raise, some return), and every such failure becomes an `unavailable` error here.
local calls = require("fanout.policy.calls")
local fanout = require("fanout")

---@class fanout.cluster.Store
---@field name string
---@field key string of the leases, from which the scripts derive the others
---@field connect fun(): any, any
---@field release? fun(client: any)
---@field idle any[] clients kept for reuse, when there is no `release`
local Store = {}
Store.__index = Store

---@param name string
---@param connect fun(): any, any
---@param release? fun(client: any)
---@return fanout.cluster.Store
function Store.new(name, connect, release)
  -- The braces put all three keys on one node of a Redis Cluster.
  local key = "fanout:{pool:" .. name .. "}:leases"
  local store = { name = name, key = key, connect = connect, release = release, idle = {} }
  return setmetatable(store, Store)
end

---@param reason any
---@return fanout.Error
function Store:unavailable(reason)
  local message = ("cluster pool '%s' is unavailable: %s"):format(self.name, tostring(reason))
  return fanout.error("unavailable", message, { reason = reason, pool = self.name })
end

---Whether this code runs in a request or a timer of nginx.
---@return boolean
function Store.in_nginx()
  return rawget(_G, "ngx") ~= nil and ngx.get_phase() ~= "init"
end

---A cosocket belongs to the request that opened it, so under nginx each request keeps its own.
---@return any[]
function Store:idle_clients()
  if not Store.in_nginx() then
    return self.idle
  end
  -- The deferred functions of a request that has died get its `ngx.ctx`, but run in a timer.
  local context = ngx.ctx ---@type table
  local key = ngx.get_phase() == "timer" and self.idle or self
  context[key] = context[key] or {}
  return context[key]
end

---@param client any
local function discard(client)
  if client.close then
    client:close()
  end
end

---@param client any
---@return function?
local function eval_of(client)
  return client.eval
end

---@param err any
local function raise(err)
  error(err, 0)
end

---A `release` that raises is a bug beside an exchange that worked, so the answer must stand.
---@param client any
function Store:give_back(client)
  local ok, err = fanout.pcall(self.release, client)
  if not ok then
    calls.notify(raise, err)
    fanout.pcall(discard, client)
  end
end

---A client is reused or released only after a whole exchange: any other may hold a stale reply.
---@param client any
---@param script string
---@return integer? answer
---@return any failure
function Store:exchange(client, script, ...)
  local ok, answer, err = fanout.pcall(client.eval, client, script, 1, self.key, ...)
  if not ok or type(answer) ~= "number" then
    fanout.pcall(discard, client)
    return nil, ok and (err or "Redis gave no number") or answer
  end
  if self.release then
    self:give_back(client)
  else
    table.insert(self:idle_clients(), client)
  end
  return answer
end

---Tries twice, since a connection that was kept may have died unseen.
---@param script string
---@return integer? answer
---@return any failure
function Store:attempt(script, ...)
  local answer, err
  local client = table.remove(self:idle_clients())
  for _ = 1, 2 do
    if not client then
      client, err = self.connect()
      if not client then
        return nil, err or "connect returned no client"
      end
      local indexed, eval = pcall(eval_of, client)
      if not (indexed and eval) then
        return nil, ("connect returned a %s that has no eval method"):format(type(client))
      end
    end
    answer, err = self:exchange(client, script, ...)
    if answer then
      return answer
    end
    client = nil
  end
  return nil, err
end

---@param timeout number
---@param script string
---@param ... string its arguments
---@return integer? answer
---@return fanout.Error? err
function Store:call(timeout, script, ...)
  local ok, answer, err = fanout.pcall(fanout.timeout, timeout, self.attempt, self, script, ...)
  if ok and answer then
    return answer
  elseif fanout.is_error(err, "timeout") then
    err = ("Redis gave no answer within %g s"):format(timeout)
  end
  return nil, self:unavailable(ok and err or answer)
end

return Store

-- Keeps a lease for the streams that left a cluster pool's call, until the last of them closes.
--
-- No task of the caller can do this: a stream that is never closed closes when its owner ends, and
-- the owner would wait for that task.
local Store = require("fanout.cluster.store")
local fanout = require("fanout")

local LONGEST_PAUSE = 0.05

---Calls `look` every so often, until it returns true, without delaying the end of any call.
---@param seconds number
---@param look fun(): boolean
local function poll(seconds, look)
  if not Store.in_nginx() then
    -- In a script the outermost call waits for detached tasks, but not for timeout signals.
    fanout.signal.timeout(seconds):on_abort(function()
      if not look() then
        poll(seconds, look)
      end
    end)
    return
  end
  -- If nginx has no timer to spare, the lease ends by itself.
  fanout.detach(function()
    repeat
      fanout.sleep(seconds)
    until look()
  end)
end

---@param results fanout.policy.Results
local function close_streams(results)
  for index = 1, results.n do
    local value = results[index]
    local metatable = getmetatable(value)
    if type(metatable) == "table" and metatable.__close then
      metatable.__close(value)
    end
  end
end

---@param lease fanout.cluster.Lease
---@param held fanout.Pool active for as long as a stream is open
---@param results fanout.policy.Results of the call; the streams among them close if the lease is lost
---@param release fun()
return function(lease, held, results, release)
  lease.released:abort()
  -- Weak, so that a stream which its caller drops is still collected.
  setmetatable(results, { __mode = "v" })
  local renewal ---@type fanout.Task?
  poll(math.min(lease.terms.lease / 20, LONGEST_PAUSE), function()
    if renewal and not renewal:done() then
      return false
    elseif lease.state == "lost" then
      close_streams(results)
    elseif held:stats().active > 0 then
      renewal = fanout.now() >= lease.renew_at and fanout.detach(lease.renew, lease) or nil
      return false
    end
    fanout.detach(release)
    return true
  end)
end

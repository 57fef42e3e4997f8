-- A cache for one worker, in which the requests that miss together share one fetch.
local fanout = require("fanout")
local lrucache = require("resty.lrucache")

---Returns `get(key)`, which gives what `fetch(key)` gave. Failures are not kept.
---@param fetch fun(key: string): any, any
---@param ttl number seconds for which a value is kept
---@return fun(key: string): any, any
return function(fetch, ttl)
  local tasks = assert(lrucache.new(1000))

  local function fill(key)
    fanout.defer(function(ok)
      if ok then
        tasks:set(key, (tasks:get(key)), ttl)
      else
        tasks:delete(key)
      end
    end)
    return fetch(key)
  end

  return function(key)
    local task = tasks:get(key)
    if not task then
      -- Detached, so that the others still get the value if the first client leaves.
      task = fanout.detach(fill, key)
      tasks:set(key, task)
    end
    return task:wait()
  end
end

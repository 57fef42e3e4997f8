-- What each library's pages share: which URLs come next, and the names of a page's parts.

local measure = require("bench.measure")

local work = {}

work.PARTS = measure.list(6, function(index)
  return "part" .. index
end)

local lists, turn = nil, 0

---The arguments must be the same in every call.
---@param prefix string
---@param parts integer
---@param variety integer
---@return string[] urls those of the next page
function work.next_urls(prefix, parts, variety)
  lists = lists
    or measure.list(math.floor(variety / parts), function(list)
      return measure.list(parts, function(part)
        return prefix .. (list - 1) * parts + part
      end)
    end)
  turn = turn % #lists + 1
  return lists[turn]
end

---A GET on a pooled cosocket.
---@param address string "port/key"
---@return string
function work.redis_get(address)
  local port, key = address:match("^(%d+)/(.*)")
  local redis = require("nginx.redis"):new()
  assert(redis:connect("127.0.0.1", tonumber(port)))
  local value = assert(redis:get(key))
  assert(redis:set_keepalive())
  return value
end

return work

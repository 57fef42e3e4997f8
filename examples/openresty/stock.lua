-- A thousand Redis look-ups on ordinary cosockets.
local fanout = require("fanout")
local redis = require("resty.redis")

local REDIS_PORT = tonumber(os.getenv("REDIS_PORT")) or 6379

-- However many requests the worker has, Redis sees at most eight connections from it.
local pool = fanout.pool(8)

local function units_in_stock(item)
  local client = redis:new()
  local connected, err = client:connect("127.0.0.1", REDIS_PORT)
  if not connected then
    return nil, err
  end
  local units, read_err = client:get("stock:" .. item)
  if not units then
    return nil, read_err
  end
  client:set_keepalive()
  return tonumber(units) or 0
end

---@return { items: integer, units: number }? totals
---@return any err
return function()
  local items, total = {}, 0
  for item = 1, 1000 do
    items[item] = item
  end
  local count, err = fanout.each(items, units_in_stock, {
    limit = pool,
    timeout = 10,
    on_result = function(units)
      total = total + units
    end,
  })
  return count and { items = count, units = total }, err
end

-- `pool:map` for the pools that are written in Lua.
local check = require("fanout.check")
local fanout = require("fanout")

---@param pool fanout.cluster.Pool|fanout.AdaptivePool
---@param items table|function
---@param fn fanout.Mapper
---@param opts? fanout.Options
---@return table? results
---@return any err
---@return any key
return function(pool, items, fn, opts)
  check.argument("pool:map", "fn", fn, check.callback)
  if opts ~= nil then
    check.argument("pool:map", "opts", opts, check.table)
    if opts.limit ~= nil then
      check.misuse("pool:map: the pool is the limit, so opts cannot have one")
    end
  end
  return fanout.all(items, fn, setmetatable({ limit = pool }, { __index = opts }))
end

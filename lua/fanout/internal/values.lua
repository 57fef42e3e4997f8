-- Holds a function's results, nils included, in the same way on Lua 5.4 and LuaJIT.
local unpack = rawget(table, "unpack") or rawget(_G, "unpack")

local values = {}

---@param ... any
---@return table
function values.pack(...)
  return { n = select("#", ...), ... }
end

---@param packed table
---@param first? integer
---@return any ...
function values.unpack(packed, first)
  return unpack(packed, first or 1, packed.n)
end

return values

-- Finds what a program can call, by walking modules and objects.
local surface = {}

local MODULES =
  { "fanout", "fanout.http", "fanout.json", "fanout.testing", "fanout.cluster", "fanout.check" }

local function collect(found, prefix, holder, depth)
  for name, value in next, holder do
    if type(value) == "function" and not name:find("^__") then
      found[#found + 1] = { name = prefix .. name, call = value }
    elseif type(value) == "table" and depth > 0 then
      collect(found, prefix .. name .. ".", value, depth - 1)
    end
  end
  table.sort(found, function(a, b)
    return a.name < b.name
  end)
  return found
end

-- A list of { name, call }, in order of name.
function surface.functions()
  local fanout, found = require("fanout"), {}
  -- The names that load at first use are the keys of the table that __index consults.
  local index = getmetatable(fanout).__index
  for upvalue = 1, debug.getinfo(index, "u").nups do
    local _, lazy = debug.getupvalue(index, upvalue)
    for name in pairs(lazy ~= _G and lazy or {}) do
      assert(fanout[name])
    end
  end
  for _, module in ipairs(MODULES) do
    collect(found, module .. ".", require(module), 1)
  end
  return found
end

-- Likewise for an object, and empty for any other value.
function surface.methods(value)
  local metatable = type(value) ~= "string" and debug.getmetatable(value) or {}
  local methods = metatable.methods or metatable.__index
  return collect({}, ":", type(methods) == "table" and methods or {}, 0)
end

-- Makes garbage whose finalizer is `fn`.
function surface.on_collect(fn)
  if newproxy then
    local proxy = newproxy(true)
    getmetatable(proxy).__gc = fn
    return proxy
  end
  return setmetatable({}, { __gc = fn })
end

return surface

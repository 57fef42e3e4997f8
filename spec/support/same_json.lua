-- Whether two JSON values are equal, down to which empty tables are arrays.
local function same(a, b)
  if type(a) ~= "table" or type(b) ~= "table" then
    return a == b
  end
  for key in pairs(b) do
    if a[key] == nil then
      return false
    end
  end
  for key in pairs(a) do
    if not same(a[key], b[key]) then
      return false
    end
  end
  return getmetatable(a) == getmetatable(b)
end

return same

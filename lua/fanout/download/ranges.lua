-- A set of byte offsets, kept as sorted spans that neither touch nor overlap.

---From `from` up to, but not including, `to`.
---@class fanout.download.Span
---@field from number
---@field to number

---@class fanout.download.Ranges
---@field spans fanout.download.Span[]
---@field count number of bytes
local Ranges = {}
Ranges.__index = Ranges

---@return fanout.download.Ranges
function Ranges.new()
  return setmetatable({ spans = {}, count = 0 }, Ranges)
end

---The index of the first span that ends at `offset` or later.
---@param spans fanout.download.Span[]
---@param offset number
---@return integer
local function search(spans, offset)
  local low, high = 1, #spans + 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    if spans[middle].to < offset then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

---@param from number
---@param to number
function Ranges:add(from, to)
  if from >= to then
    return
  end
  local spans = self.spans
  local index = search(spans, from)
  while spans[index] and spans[index].from <= to do
    local merged = table.remove(spans, index)
    from, to = math.min(from, merged.from), math.max(to, merged.to)
    self.count = self.count - (merged.to - merged.from)
  end
  table.insert(spans, index, { from = from, to = to })
  self.count = self.count + (to - from)
end

---The first span within `from` and `to` that is not in the set.
---@param from number
---@param to number
---@return number? from
---@return number? to
function Ranges:gap(from, to)
  local index = search(self.spans, from)
  local span = self.spans[index]
  if span and span.from <= from then
    from, span = span.to, self.spans[index + 1]
  end
  if from >= to then
    return nil
  end
  return from, span and math.min(span.from, to) or to
end

---Iterates over the gaps within `from` and `to`. The set may grow meanwhile.
---@param from number
---@param to number
---@return fun(): number?, number
function Ranges:gaps(from, to)
  return function()
    local first, last = self:gap(from, to)
    from = last or to
    return first, from
  end
end

return Ranges

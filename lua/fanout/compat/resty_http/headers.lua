-- Headers as lua-resty-http has them: names keep their case, indexing ignores it, and a repeated
-- header is a list.

---@alias fanout.compat.Headers table<string, string|string[]>

local headers = {}

local lower = string.lower

---@type fun(items: number, fields: number): table
local new_table = jit and require("table.new") or function(_, _)
  return {}
end

---@param fields table
---@param name any
---@return string? name as the table spells it
local function spelling(fields, name)
  if type(name) ~= "string" then
    return nil
  end
  local wanted = lower(name)
  for key in next, fields do
    if type(key) == "string" and #key == #wanted and lower(key) == wanted then
      return key
    end
  end
  return nil
end

---Finds a header in any table.
---@param fields table
---@param name string
---@return any
function headers.get(fields, name)
  return rawget(fields, spelling(fields, name) or name)
end

local metatable = { __index = headers.get }

function metatable.__newindex(fields, name, value)
  rawset(fields, spelling(fields, name) or name, value)
end

---@return fanout.compat.Headers
function headers.new()
  return setmetatable({}, metatable)
end

---@param fields table
---@return integer
local function count_of(fields)
  local count = 0
  for _ in next, fields do
    count = count + 1
  end
  return count
end

---@param list string[] names and values in turn
---@param joined? table the same by lower-case name, which shows cheaply that none is repeated
---@return fanout.compat.Headers
function headers.from_list(list, joined)
  local fields = new_table(0, #list / 2)
  if joined and 2 * count_of(joined) == #list then
    for index = 1, #list, 2 do
      fields[list[index]] = list[index + 1]
    end
    return setmetatable(fields, metatable)
  end
  local spellings = {}
  for index = 1, #list, 2 do
    local name, value = list[index], list[index + 1]
    local folded = lower(name)
    local first = spellings[folded]
    if not first then
      spellings[folded], fields[name] = name, value
    elseif type(fields[first]) == "table" then
      table.insert(fields[first], value)
    else
      fields[first] = { fields[first], value }
    end
  end
  return setmetatable(fields, metatable)
end

---Whether a header, which may be a list, has this word in any case.
---@param value any
---@param word string in lower case
---@return boolean
function headers.mentions(value, word)
  local text = type(value) == "table" and table.concat(value, ",") or value
  return type(text) == "string" and lower(text):find(word, 1, true) ~= nil
end

---@param fields table
---@return boolean
function headers.is_chunked(fields)
  return headers.mentions(headers.get(fields, "Transfer-Encoding"), "chunked")
end

return headers

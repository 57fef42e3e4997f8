-- Builds any Lua value from the input. It is refused as invalid, or else written as valid JSON that
-- holds the same values.
local json = require("fanout.json")

local input, place, tables

local function byte()
  place = place + 1
  return input:byte(place) or 0
end

local function bytes()
  local length = byte()
  place = place + length
  return input:sub(place - length + 1, place)
end

local ODD = { true, false, json.null, 0 / 0, math.huge, print, json.decode(("9"):rep(30)) }

local function build(depth)
  local kind = byte() % (depth < 12 and 9 or 6)
  if kind == 0 then
    return byte()
  elseif kind == 1 then
    return bytes()
  elseif kind == 2 then
    return (byte() * 256 + byte() - 32768) / 100
  elseif kind == 3 then
    return tonumber(("0x%x.%02x%02xp%d"):format(byte(), byte(), byte(), byte() * 8 - 1070))
  elseif kind == 4 then
    return ODD[byte() % #ODD + 1]
  elseif kind == 5 then
    -- A few shared tables make cycles. Many would make the text exponentially long.
    return table.remove(tables) or ""
  end
  local made = kind == 6 and json.array() or {}
  tables[1] = depth < 3 and made or nil
  for index = 1, byte() % 16 do
    local key = kind == 8 and build(depth + 1) or index
    made[key == key and key or 0] = build(depth + 1)
  end
  return made
end

local function check(value, read)
  if type(value) ~= "table" then
    return assert(value == read or json.is_big(read) and read + 0 == value, "a value changed")
  end
  for key, member in pairs(value) do
    local name = getmetatable(read) and key or type(key) == "string" and key or json.encode(key)
    -- Of 1 and "1", only one can be read back.
    if name == key and not tonumber(key) or getmetatable(read) then
      check(member, read[name])
    else
      assert(read[name] ~= nil, "a key was lost")
    end
  end
end

return function(data)
  input, place, tables = data, 0, {}
  local value = build(0)
  local written, text = pcall(json.encode, value)
  if not written then
    return assert(text.kind == "invalid", text)
  end
  local read, err = json.decode(text)
  assert(not err, text)
  check(value, read)
end

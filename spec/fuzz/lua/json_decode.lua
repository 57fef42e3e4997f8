-- Any text is refused by every way in, or else survives a round trip and agrees with lua-cjson.
-- What follows the last NUL is a JSON Pointer to pick.
local cjson = require("cjson")
local json = require("fanout.json")
local same = require("spec.support.same_json")

-- lua-cjson rounds every number, and reads an array as a plain table.
local function rounded(value)
  if type(value) ~= "table" then
    return (type(value) == "number" or json.is_big(value)) and value + 0.0 or value
  end
  local copy = {}
  for key, member in pairs(value) do
    copy[key] = rounded(member)
  end
  return copy
end

local function follow(value, pointer)
  for step in pointer:gmatch("/([^/]*)") do
    if type(value) ~= "table" then
      return nil
    elseif getmetatable(value) then
      value = value[(step == "0" or step:find("^[1-9]%d*$")) and step + 1.0]
    else
      value = value[step:gsub("~1", "/"):gsub("~0", "~")]
    end
  end
  return value
end

return function(input)
  local text, pointer = input:match("^(.*)%z(.*)$")
  text, pointer = text or input, pointer and "/" .. pointer or ""
  pointer = pointer:gsub("~[01]", ""):find("~") and "" or pointer
  local value, err = json.decode(text)
  local picked, raw = json.decode(text, { pointer }), json.raw(text)
  if err then
    return assert(err.kind == "invalid" and not picked and not raw)
  end
  assert(same(picked[1], follow(value, pointer)), "a pick differs")
  assert(same(value, json.decode(json.encode(raw))), "the raw text differs")
  local again = json.decode(json.encode(value))
  assert(same(value, again) or jit and same(rounded(value), rounded(again)), "a value changed")
  if not text:find("\\u[dD]") then
    local theirs = cjson.decode((text:gsub("^\239\187\191", "")))
    assert(same(rounded(value), theirs), "lua-cjson reads it otherwise")
  end
end

-- Wide cases: JSON, in the shapes that could cost more than their length.

local json = require("fanout.json")
local kit = require("bench.wide.kit")

local list = kit.list

local function joined(count, format)
  return table.concat(
    list(count, function(index)
      return format:format(index)
    end),
    ","
  )
end

local function round_trip(text)
  local value = assert(json.decode(text))
  assert(#json.encode(value) == #text)
  return value
end

local cases = kit.cases()

cases.count(
  "small documents",
  20000,
  kit.in_turn(function(index)
    return round_trip('{"id":' .. index .. ',"tags":["a","b"]}')
  end)
)

cases.shape("items of an array", 20000, 5, function(count)
  return #round_trip("[" .. joined(count, '{"id":%d}') .. "]")
end)

cases.shape("members of an object", 10000, 5, function(count)
  return round_trip("{" .. joined(count, '"key%d":1') .. "}")["key" .. count] * count
end)

cases.shape("levels", 100, 200, function(depth)
  return #json.encode(json.decode(("["):rep(depth) .. ("]"):rep(depth))) / 2
end)

cases.shape("big numbers", 5000, 5, function(count)
  return #round_trip("[" .. joined(count, "1234567890123456789%08d") .. "]")
end)

cases.shape("escapes in one string", 50000, 10, function(count)
  return #json.decode(json.encode(json.decode('"' .. ("\\n\\ud800"):rep(count) .. '"'))) / 4
end)

-- Formatting each item would cost several times as much as the pick.
cases.shape("items before a pick", 20000, 5, function(count)
  local text = ('[%s{"id":%d}]'):format(('{"id":12345},'):rep(count - 1), count)
  return json.decode(text, { ("/%d/id"):format(count - 1) })[1]
end)

cases.shape("raw texts", 5000, 5, function(count)
  return #json.decode(json.encode(list(count, function(index)
    return json.raw("[" .. index .. "]")
  end)))
end)

return cases

-- Random values survive encoding and decoding. SEED picks other ones.
local json = require("fanout.json")
local same = require("spec.support.same_json")

local SEED, VALUES = tonumber(os.getenv("SEED")) or 1, 1500

local state = SEED

local function random(count)
  state = state * 48271 % 2147483647
  return state % count + 1
end

local function one_of(list)
  return list[random(#list)]
end

local PIECES =
  { "a", "plain text", '"', "\\", "/", "~", "\0", "\n", "\31", "é", "€", "😀", "\\ud800" }

local function text()
  local pieces = {}
  for index = 1, random(8) - 1 do
    pieces[index] = one_of(PIECES)
  end
  return table.concat(pieces)
end

local function whole()
  local digits = { one_of({ "", "-" }), random(9) }
  for index = 3, random(30) do
    digits[index] = random(10) - 1
  end
  local number = json.decode(table.concat(digits))
  assert.equal(table.concat(digits), json.encode(number))
  return number
end

local function float()
  local mantissa = (random(2 ^ 26) * 2 ^ 27 + random(2 ^ 27)) / 2 ^ 53
  local exponent = one_of({ random(40) - 20, random(2090) - 1070 })
  -- From 2^53 to 2^63 a float is written as an integer, which LuaJIT reads as a big number.
  if jit and exponent > 53 and exponent < 80 then
    exponent = 0
  end
  return one_of({ 1, -1 }) * mantissa * 2 ^ exponent
end

local function word()
  return one_of({ true, false, json.null })
end

-- Also lists each value inside under its JSON Pointer.
local function generate(depth, pointer, places)
  local kind = random(depth > 0 and 7 or 4)
  local value
  if kind <= 4 then
    value = ({ text, whole, float, word })[kind]()
  else
    value = kind == 5 and json.array() or {}
    for index = 1, random(5) - 1 do
      local key = kind == 5 and index or text()
      local step = kind == 5 and index - 1 or key:gsub("~", "~0"):gsub("/", "~1")
      if value[key] == nil then
        value[key] = generate(depth - 1, pointer .. "/" .. step, places)
      end
    end
  end
  places[pointer] = value
  return value
end

describe("a random value", function()
  it("comes back the same: whole, raw and picked", function()
    local cjson = require("cjson")
    for _ = 1, VALUES do
      local places, picks = {}, {}
      local value = generate(4, "", places)
      for pointer in pairs(places) do
        picks[pointer] = pointer
      end
      local encoded = json.encode(value)
      local label = ("seed %d: %s"):format(SEED, encoded)
      assert.is_true(same(value, json.decode(encoded)), label)
      assert.is_true(same(places, json.decode(encoded, picks)), label)
      assert.equal(encoded, json.encode(json.raw(encoded)))
      assert.is_true(pcall(cjson.decode, encoded), label)
    end
  end)
end)

local json = require("fanout.json")
local kit = require("spec.support.kit")

local DIGITS = "123456789012345678901234567890"

describe("a big number", function()
  local big = json.decode(DIGITS)

  it("begins where the interpreter's whole numbers end", function()
    local edges = jit and { "9007199254740992", "9007199254740993" }
      or { "9223372036854775807", "9223372036854775808" }
    assert.is_number(json.decode(edges[1]))
    assert.is_true(json.is_big(json.decode(edges[2])))
    assert.is_false(json.is_big(edges[2]))
  end)

  it("gives its digits", function()
    assert.equal(DIGITS, tostring(big))
    assert.equal("/items/" .. DIGITS .. "/1", "/items/" .. big .. "/" .. 1)
    assert.equal(DIGITS .. DIGITS, big .. big)
    assert.equal("-" .. DIGITS, ("%s"):format(json.decode("[-" .. DIGITS .. "]")[1]))
    assert.has_error(function()
      return big .. {}
    end)
  end)

  it("is one value and one key, however it was read", function()
    local seen = { [json.decode("18446744073709551615")] = true }
    collectgarbage()
    local again = json.decode("[18446744073709551615, " .. DIGITS .. "]")
    assert.is_true(seen[again[1]])
    assert.is_true(rawequal(big, again[2]))
    assert.is_false(big == again[1])
  end)

  it("keeps 4,000 neighbouring ids apart", function()
    local ids = {}
    for index = 1, 4000 do
      ids[index] = ("123456789012345%04d"):format(index)
    end
    local rows = {}
    for index, id in ipairs(json.decode("[" .. table.concat(ids, ",") .. "]")) do
      assert.equal(ids[index], tostring(id))
      assert.is_nil(rows[id])
      rows[id] = true
    end
  end)

  it("gives floats in arithmetic", function()
    local float = tonumber(DIGITS)
    assert.same(
      { float + 1, 1 - float, float * float, float / 2, -float, float ^ 2, 7 },
      { big + 1, 1 - big, big * big, big / 2, -big, big ^ 2, 7 % big }
    )
    kit.misuse(function()
      return big + {}
    end, "must be a number")
  end)

  it("sorts exactly", function()
    local sorted = "[-100000000000000000001,-100000000000000000000,-99999999999999999999,"
      .. "99999999999999999999,100000000000000000000,100000000000000000001]"
    local list = json.decode(sorted)
    list[1], list[2], list[5], list[6] = list[6], list[5], list[2], list[1]
    table.sort(list)
    assert.equal(sorted, json.encode(list))
    assert.is_true(big <= big and not (big < big)) -- luacheck: ignore 581
  end)

  it("compares with numbers, where the interpreter compares unlike types", function()
    if jit and not rawlen then
      return assert.has_error(function()
        return big > 0
      end)
    end
    local next_to_float = json.decode("100000000000000000001")
    assert.is_true(big > 0 and big > -1.5 and big < 1e300 and big < math.huge and -math.huge < big)
    assert.is_true(next_to_float > 1e20)
    assert.is_false(big < 0 / 0 or big >= 0 / 0)
  end)

  it("is collected", function()
    local weak = setmetatable({ json.decode(DIGITS .. "1") }, { __mode = "v" })
    kit.memory()
    assert.is_nil(weak[1])
  end)
end)

local json = require("fanout.json")
local kit = require("spec.support.kit")

local function refused(value, text)
  kit.contains(kit.is_kind("invalid", kit.raises(json.encode, value)), text)
end

describe("json.encode", function()
  it("writes every kind of value", function()
    assert.equal(
      '[1,2.5,"x",true,false,null,{"a":{}}]',
      json.encode({ 1, 2.5, "x", true, false, json.null, { a = {} } })
    )
    assert.equal("null", json.encode(nil))
  end)

  it("writes a number's shortest exact digits, and a whole one with no point", function()
    assert.equal(
      "[0.30000000000000004,5,1700000000123456,1152921504606846976,1e+19,-0.0]",
      json.encode({ 0.1 + 0.2, 10 / 2, 1700000000123456.0, 2 ^ 60, 1e19, -1 / math.huge })
    )
  end)

  it("writes prices as they were read", function()
    local text = "[0.01,-0.5,19.99,0.07,1.005,999999999999.99,1000000000000.25]"
    assert.equal(text, json.encode(json.decode(text)))
  end)

  it("escapes what must be escaped, wherever it is in a string", function()
    local escapes = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\0"] = "\\u0000" }
    escapes["\31"], escapes["é"], escapes["/ !#\127"] = "\\u001f", "é", "/ !#\127"
    for text, escaped in pairs(escapes) do
      for before = 0, 17 do
        for after = 0, 9 do
          local left, right = ("a"):rep(before), ("b"):rep(after)
          assert.equal('"' .. left .. escaped .. right .. '"', json.encode(left .. text .. right))
        end
      end
    end
    assert.equal('"' .. ("\\u0001é"):rep(9000) .. '"', json.encode(("\1é"):rep(9000)))
  end)

  it("refuses a byte that is not UTF-8, wherever it is among escapes", function()
    for before = 0, 17 do
      for after = 0, 9 do
        local left, right = ("a"):rep(before), ("b"):rep(after)
        for _, text in ipairs({ "\255", "\n\255", "\255\n", "\195\n\169" }) do
          refused(left .. text .. right, "not UTF-8")
        end
      end
    end
  end)

  it("tells lists from objects by their keys", function()
    assert.equal("[1,null,3]", json.encode({ [3] = 3, [1] = 1 }))
    assert.equal('{"0":true}', json.encode({ [0] = true }))
    assert.equal('{"1.5":true}', json.encode({ [1.5] = true }))
    assert.same({ ["1"] = "a", ["2"] = "b", n = 2 }, json.decode(json.encode({ "a", "b", n = 2 })))
    local id = "123456789012345678901234567890"
    assert.equal('{"' .. id .. '":1}', json.encode({ [json.decode(id)] = 1 }))
  end)

  it("writes a table with __len as a list", function()
    local proxy = setmetatable({}, {
      __len = function()
        return 2
      end,
      __index = function(_, index)
        return json.encode({ index })
      end,
    })
    assert.equal('["[1]","[2]"]', json.encode(proxy))
    assert.equal('{"a":1}', json.encode(setmetatable({ a = 1 }, { __index = { b = 2 } })))
  end)

  it("knows the markers of OpenResty's lua-cjson, whenever that is loaded", function()
    local original = package.loaded["cjson.safe"]
    finally(function()
      package.loaded["cjson.safe"] = original
    end)
    local cjson = { empty_array = debug.upvalueid(refused, 1), array_mt = {}, empty_array_mt = {} }
    package.loaded["cjson.safe"] = cjson
    assert.equal(
      '[[],[],[1],[],{"a":1}]',
      json.encode({
        cjson.empty_array,
        setmetatable({}, cjson.array_mt),
        setmetatable({ 1, n = 1 }, cjson.array_mt),
        setmetatable({}, cjson.empty_array_mt),
        setmetatable({ a = 1 }, cjson.empty_array_mt),
      })
    )
  end)

  it("writes the interpreter's 64-bit integers", function()
    local source = jit and "return { -9223372036854775807LL, 9007199254740993ULL }"
      or "return { -9223372036854775807, 9007199254740993 }"
    assert.equal("[-9223372036854775807,9007199254740993]", json.encode(load(source)()))
    if jit then
      refused({ require("ffi").new("int[1]") }, "value[1] is a cdata")
    end
  end)

  it("names the path of what JSON cannot hold", function()
    refused({ items = { 1, { price = 0 / 0 } } }, "value.items[2].price is NaN")
    refused({ ["a b"] = math.huge }, 'value["a b"] is infinite')
    refused({ [0] = { print } }, "value[0][1] is a function")
    refused(io.stdout, "value is a userdata")
    refused({ name = "caf\233" }, "value.name is a string that is not UTF-8")
    refused({ a = { ["\255"] = 1 } }, "value.a has a key that is not UTF-8")
    refused({ a = { [true] = 1 } }, "value.a has a key that is not a string")
    refused({ { [7] = 1, ["7"] = 2 } }, "value[1] has the key 7 as a number and as a string")
    refused({ by_id = { [1000] = 1 } }, "value.by_id is a list that is mostly gaps")
    refused({ [2 ^ 53] = 1 }, "mostly gaps")
    refused({ json.array({ total = 1 }) }, "value[1] is an array with a key")
  end)

  it("refuses a cycle, but not a table that appears twice", function()
    local shared = { 1 }
    assert.equal("[[1],[1]]", json.encode({ shared, shared }))
    shared[2] = { back = shared }
    refused(shared, "contains itself")
  end)

  it("names the limit past 1,000 levels", function()
    local value = {}
    for _ = 1, 1000 do
      value = { a = value }
    end
    assert.equal(999 * 6 + 2, #json.encode(value.a))
    refused(value, "1000 levels")
  end)

  it("passes on an error from a metamethod, and works afterwards", function()
    local failure = {}
    local broken = setmetatable({}, {
      __len = function()
        error(failure)
      end,
    })
    assert.equal(failure, kit.raises(json.encode, { "written already", broken }))
    assert.equal("[1]", json.encode({ 1 }))
  end)
end)

describe("json.array", function()
  it("keeps a list an array when it is empty", function()
    local list = { 1 }
    assert.equal(list, json.array(json.array(list)))
    list[1] = nil
    assert.equal("[[],[],{}]", json.encode({ list, json.array(), {} }))
  end)

  it("will not replace a metatable", function()
    kit.misuse(function()
      json.array(setmetatable({}, {}))
    end, "has a metatable")
    kit.misuse(function()
      json.array("list")
    end, "list must be a table")
  end)
end)

describe("json.raw", function()
  it("is written as it is", function()
    local text = '{ "price": 1.10 }'
    assert.equal('{"item":' .. text .. "}", json.encode({ item = json.raw(text) }))
    assert.equal(text, tostring(json.raw(text)))
  end)

  it("cannot add members to what holds it", function()
    kit.fails("invalid", json.raw('1, "admin": true'))
  end)
end)

local json = require("fanout.json")
local kit = require("spec.support.kit")

local function nested(depth, innermost)
  return ("["):rep(depth) .. innermost .. ("]"):rep(depth)
end

-- The three ways in must agree on what is JSON.
local function refused(text, cause)
  kit.contains(kit.fails("invalid", json.decode(text)), cause)
  kit.contains(kit.fails("invalid", json.decode(text, {})), cause)
  kit.contains(kit.fails("invalid", json.raw(text)), cause)
end

describe("json.decode", function()
  it("builds every kind of value", function()
    assert.same(
      { a = { 1, 2.5, "x\n\0é😀", true, false, json.null }, [""] = { b = {} } },
      json.decode(
        ' {"a": [1, 2.5, "x\\n\\u0000é\\ud83d\\ude00", true, false, null], "": {"b": {}}}\r\n'
      )
    )
  end)

  it("gives each item of a list its own keys, however like its neighbour's they are", function()
    local wide, other = {}, {}
    for index = 1, 100 do
      wide["key" .. index], other["kez" .. index] = index, index
    end
    local items = {
      { [""] = 1 },
      { ab = 1 },
      { ac = 1 },
      { a = 1 },
      { ["a\0b"] = { { x = 1 }, { y = { z = 1 } } } },
      { ["a\0c"] = { { y = 1 }, { x = { x = 1 } } } },
      wide,
      wide,
      other,
      { wide, { other } },
    }
    local text = json.encode({ first = items, second = items })
    assert.same({ first = items, second = items }, json.decode(text))
    assert.same({ items, items }, json.decode(text, { "/first", "/second" }))
  end)

  it("takes any value at the top, and returns it alone", function()
    assert.same({ n = 1, false }, kit.pack(json.decode("false")))
    assert.equal(json.null, json.decode("null"))
    assert.equal("", json.decode('""'))
    assert.equal(-7, json.decode("-7"))
  end)

  it("shares its null with lua-cjson and nginx", function()
    assert.equal(require("cjson").null, json.null)
    assert.equal(ngx and ngx.null or json.null, json.null)
  end)

  it("gives whole numbers that print without a point", function()
    local numbers = json.decode("[2, 2.0, 2e2, -0]")
    assert.equal("2 2 200 0", table.concat(numbers, " "))
  end)

  it("changes no value on the way back", function()
    for _, text in ipairs({
      '{"id":1234567890123456789}',
      '{"tags":[]}',
      '[{},[],[[]],null,-0.0,0.1,1e+300,5e-324,"\\"\\\\\\u001f"]',
      "[9007199254740993,-9223372036854775808,18446744073709551615,-9223372036854775809]",
    }) do
      assert.equal(text, json.encode(json.decode(text)))
    end
  end)

  it("lets the last of equal keys count", function()
    assert.same({ a = 2 }, json.decode('{"a":1,"a":2}'))
    assert.same({ a = 2 }, json.decode('{"a":1,"a":2}', { a = "/a" }))
  end)

  it("keeps keys apart that differ only in their length or their end", function()
    local records = {}
    for index = 1, 400 do
      local zeros = ("\0"):rep(index % 12)
      records[index] = { ["a long key " .. 1000 + index] = 1, [zeros] = 2, ["k" .. index] = 3 }
    end
    assert.same(records, json.decode(json.encode(records)))
  end)

  it("skips a byte-order mark", function()
    assert.same({ 1 }, json.decode("\239\187\191[1]"))
    assert.equal("[[1]]", json.encode({ json.raw("\239\187\191[1]") }))
  end)

  it("turns half a surrogate pair into U+FFFD", function()
    local mark = "\239\191\189"
    assert.same(
      { mark, "a" .. mark .. "b", mark .. "😀" .. mark, "\\ud800", [[\]] .. mark },
      json.decode([=[["\ud83d", "a\uDE00b", "\ud83d\ud83d\ude00\ude00", "\\ud800", "\\\ud800"]]=])
    )
  end)

  it("says why a text is not JSON", function()
    refused("", "empty")
    refused(" \n", "empty")
    refused('"caf\233"', "not UTF-8")
    refused("\255\254[\0]\0", "not UTF-8")
    refused('["a]', "not closed")
    refused('["\\x"]', "bad escape")
    refused('["\\ud800\\u12"]', "bad escape")
    refused('["a\nb"]', "control character")
    refused("[01]", "number")
    refused("[1e999]", "too large")
    refused("[tru]", "true, false or null")
    for _, text in ipairs({ "[1,]", "{", "[1] 2", "<html>", "NaN", "1\0", "[true\0]", "null\0" }) do
      refused(text, "not JSON")
    end
  end)

  it("is as strict beside a long integer", function()
    local long = ("9"):rep(25)
    for _, wrong in ipairs({ "0" .. long, "--" .. long, long .. "x", long .. ".", long .. " 1" }) do
      refused("[" .. wrong .. "]", "not JSON")
    end
    assert.same({ long, 1e25 }, json.decode(('["%s", %s.0]'):format(long, long)))
  end)

  it("takes 1,000 levels, and names the limit past them", function()
    for _, innermost in ipairs({ "", "1" }) do
      local text = nested(1000, innermost)
      assert.equal(text, json.encode(json.decode(text)))
      refused(nested(1001, innermost), "1000 levels")
    end
    refused(('{"a":'):rep(1001) .. "1" .. ("}"):rep(1001), "1000 levels")
    refused(("["):rep(1e6), "1000 levels")
    assert.is_table(json.decode(nested(1, '"' .. ("["):rep(2000) .. '\\ud800"')))
  end)

  it("serves as a mapper", function()
    assert.same({ { 1 }, 2 }, require("fanout").all({ "[1]", "2" }, json.decode))
  end)

  it("raises for what is not text", function()
    kit.misuse(function()
      json.decode(nil)
    end, "json.decode: text must be a string, got nil")
  end)

  it("is not disturbed by a finalizer that uses JSON", function()
    local text = "[" .. ('{"name":"some text"},'):rep(5000) .. "1]"
    local inner, stopped = 0, false
    local function arm()
      require("spec.robust.surface").on_collect(function()
        inner = inner + #json.decode(json.encode({ ("x"):rep(100) }))
        return stopped or arm()
      end)
    end
    arm()
    repeat
      assert.is_true(text == json.encode(json.decode(text)))
    until inner >= 5
    stopped = true
  end)
end)

describe("picks", function()
  local TEXT = [[{"user": {"name": "Ada", "tags": [], "boss": null}, "rows": [[1.5, {}], {"id": 7}],
    "a/b": 1, "m~n": 2, "": 3, "0": 4, "off": false, "long": 123456789012345678901234567890}]]

  local function pick(pointer)
    return json.decode(TEXT, { pointer })[1]
  end

  it("gives the values by key", function()
    assert.same(
      { name = "Ada", id = 7, boss = json.null, off = false },
      json.decode(
        TEXT,
        { name = "/user/name", id = "/rows/1/id", boss = "/user/boss", off = "/off" }
      )
    )
    assert.equal("[]", json.encode(pick("/user/tags")))
    assert.equal("123456789012345678901234567890", tostring(pick("/long")))
    assert.same(json.decode(TEXT), pick(""))
  end)

  it("reads escapes and odd keys", function()
    assert.same({ 1, 2, 3, 4 }, json.decode(TEXT, { "/a~1b", "/m~0n", "/", "/0" }))
  end)

  it("leaves out what is absent", function()
    local absent = "/none /use /users /user/name/x /rows/2 /rows/- /rows/01 /rows/ /rows/x "
      .. "/user/tags/0 /rows/18446744073709551616"
    for pointer in absent:gmatch("%S+") do
      assert.is_nil(pick(pointer), pointer)
    end
  end)

  it("checks the parts that it does not build", function()
    kit.fails("invalid", json.decode('{"a":1,"b":[tru]}', { a = "/a" }))
  end)

  it("raises for what is not a pointer", function()
    for _, picks in ipairs({ { "user" }, { "/a~2" }, { "/a~" }, { true }, "/a" }) do
      kit.misuse(function()
        json.decode("not even JSON", picks)
      end, "pick")
    end
  end)
end)

-- A list of URLs as people save it, through fs.list and as a set of mirrors.
local fanout = require("fanout")
local fs = require("fanout.fs")

describe("a saved list", function()
  local path

  before_each(function()
    path = os.tmpname()
    assert(fs.write(
      path,
      table.concat({
        "## Mirrors",
        "#",
        " # Europe",
        "#Server = https://old.test",
        "\194\160 https://a.test\194\160 \194\160",
        "\194\160",
        "https://b.test/voil\195\160",
        "#1234",
      }, "\r\n")
    ))
  end)

  after_each(function()
    os.remove(path)
  end)

  it("gives fs.list its items, without comments or no-break spaces", function()
    assert.same(
      { "https://a.test", "https://b.test/voil\195\160", "#1234" },
      fanout.all(fs.list(path), tostring)
    )
  end)

  it("gives a set of mirrors the same", function()
    local asked = {}
    fanout.mirrors((fs.lines(path))):call(function(base)
      asked[#asked + 1] = base
      return nil, "down"
    end)
    assert.same(fanout.all(fs.list(path), tostring), asked)
  end)
end)

local http = require("fanout.http")
local json = require("fanout.json")
local kit = require("spec.support.kit")

describe("http.escape", function()
  it("keeps a name in one segment of the path", function()
    local url = http.join("http://a.test/files", http.escape("a/c# 100%?.tgz"))
    assert.equal("http://a.test/files/a%2Fc%23%20100%25%3F.tgz", url)
  end)

  it("keeps every digit of an id", function()
    for _, id in ipairs({ "7", "123456789012345", "123456789012345678901" }) do
      assert.equal(id, http.escape(json.decode(id)))
    end
  end)

  it("raises for what cannot be a segment", function()
    for _, value in ipairs({ "", ".", "..", true, {} }) do
      kit.contains(select(2, pcall(http.escape, value)), "http.escape: value must be")
    end
  end)
end)

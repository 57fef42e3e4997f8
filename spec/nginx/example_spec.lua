local kit = require("spec.support.kit")
local process = require("spec.support.process")

describe("the example gateway", function()
  local output

  setup(function()
    output = process.check({ "examples/openresty/demo" })
  end)

  it("shows a dashboard that survives a failing and a slow service", function()
    assert.same({
      profile = { plan = "team" },
      orders = { open = 3 },
      messages = { unread = 12 },
      weather = { celsius = 18 },
      adverts = { unavailable = "status" },
      suggestions = { unavailable = "timeout" },
    }, require("cjson").decode(output:match("GET /dashboard.-\n(.-)\n")))
    kit.contains(output, "/widgets/suggestions: closed by the gateway")
  end)

  it("fails over to the good mirror and closes the stalled one", function()
    kit.contains(output, '{"mirror":"good"}')
    kit.contains(output, "/mirrors/broken: answered 500")
    kit.contains(output, "/mirrors/stalled: closed by the gateway")
  end)

  it("reads 1,000 keys over as many connections as its pool has slots", function()
    kit.contains(output, '"units":3000')
    kit.contains(output, "Redis counted 8 connections")
  end)

  it("serves 20 clients from one fetch", function()
    kit.contains(output, '20 {"EUR":1.08}\n    /rates: answered 200\n\n')
  end)

  it("stops its work and cleans up when the client leaves", function()
    kit.contains(output, "/report/costs: closed by the gateway")
    kit.contains(output, "/report/sales: closed by the gateway")
    kit.contains(output, "/report/unlock: answered 200")
  end)
end)

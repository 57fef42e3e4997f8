local kit = require("spec.support.kit")
local process = require("spec.support.process")

describe("the example gateway", function()
  local output

  setup(function()
    output = process.check({ "examples/openresty/demo" })
  end)

  it("passes its own specs", function()
    local lpath = "--lpath=examples/openresty/?.lua"
    local busted = process.check("command -v busted"):match("[^\n]*")
    local spec = "examples/openresty/gateway_spec.lua"
    kit.contains(process.check({ os.getenv("FANOUT_LUA"), busted, lpath, spec }), "9 successes")
  end)

  it("shows a page that survives a failing and a slow service, and passes its trace on", function()
    local page = require("fanout.json").decode(output:match("GET /dashboard.-\n(.-)\n"))
    assert.matches("^00%-4bf92f", page.profile.trace)
    assert.is_true(tonumber(page.profile.deadline) <= 3000)
    page.profile = nil
    assert.same({
      orders = { open = {} },
      messages = { unread = 12 },
      adverts = { unavailable = "status" },
      suggestions = { unavailable = "timeout" },
    }, page)
    kit.contains(output, "/widgets/suggestions: closed by the gateway")
  end)

  it("turns 20 clients away after one check, whose redirect it does not follow", function()
    kit.contains(output, '20 {"error":"log in first"}\n    /auth/check: answered 302\n\n')
  end)

  it("fails over to the replica that has events, and closes the silent one", function()
    kit.contains(output, "id: 1\nevent: price\ndata: 101\n\nid: 2\nevent: price\ndata: 102\n\n")
    kit.contains(output, "/events/west: answered 500")
    kit.contains(output, "/events/east: closed by the gateway")
  end)

  it("relays an upload and a compressed download", function()
    kit.contains(output, '{"stored":20000000}')
    kit.contains(output, "\n100000 lines")
  end)

  it("counts its upstream calls", function()
    kit.contains(output, 'upstream_requests_total{service="widgets",outcome="200"} 3')
    kit.contains(output, 'upstream_requests_total{service="report",outcome="cancelled"} 2')
  end)

  it("reads 1,000 keys over as many connections as its pool has slots", function()
    kit.contains(output, '"units":3000')
    kit.contains(output, "Redis counted 8 connections")
  end)

  it("stops its work and cleans up when the client leaves", function()
    kit.contains(output, "/report/costs: closed by the gateway")
    kit.contains(output, "/report/sales: closed by the gateway")
    kit.contains(output, "/report/unlock: answered 200")
  end)
end)

-- The resty.http adapter inside a content handler, from its own spec file.
require("spec.support.resty.bridge").describe("spec/compat/*_spec.lua")

local host = require("spec.support.resty.host")
local server = require("spec.support.server")

describe("the adapter as a proxy", function()
  local upstream, web

  setup(function()
    upstream = server.start()
    web = host.start({
      vars = { UPSTREAM = upstream.port },
      server = [[
        location / {
          content_by_lua_block {
            local client = require("fanout.compat.resty_http").new()
            assert(client:connect({ scheme = "http", host = "127.0.0.1", port = ${UPSTREAM} }))
            client:proxy_response(assert(client:proxy_request(4)), 4)
          }
        }
      ]],
    })
  end)

  teardown(function()
    upstream:stop()
    host.finish(web, { "cut short" })
  end)

  it("passes on the method, path, query, headers and body, and the answer", function()
    local tag = upstream:tag()
    local path = server.path({ tag = tag, status = 201, echo = true }) .. "/a%20b%3Fc?q=1"
    local answer = { web:get(path, { "-X", "PUT", "-d", "ten bytes.", "-H", "traceparent: 00-1" }) }
    assert.same({ "ten bytes.", 201 }, answer)
    local seen = upstream:last(tag)
    assert.same(
      { "PUT", "/a%20b%3Fc", "q=1", "00-1" },
      { seen.method, seen.path, seen.query, seen.headers.traceparent }
    )
  end)

  it("does not end a body in good order if the upstream's was cut", function()
    local url = web:url(server.path({ size = 100, close = "body" }))
    local _, code = require("spec.support.process").run({ "curl", "-qs", url })
    assert.is_true(code == 18 or code == 52, "curl exited with " .. code)
  end)
end)

-- Every call works as the first of a new worker, whatever the master did before it forked.
local calls = require("spec.support.resty.first_calls")
local host = require("spec.support.resty.host")
local process = require("spec.support.process")
local server = require("spec.support.server")

local SERVER = [[
  location / {
    content_by_lua_block {
      local call = require("spec.support.resty.first_calls")[ngx.var.arg_call]
      ngx.print(tostring(select(2, pcall(call, "${UPSTREAM}", "${PREFIX}"))))
    }
  }
]]

local USES_IO = [[init_by_lua_block {
  assert(require("fanout.http").get("${UPSTREAM}"))
  assert(require("fanout.fs").read("${PREFIX}/nginx.conf"))
}]]

local upstream

setup(function()
  upstream = server.start()
end)

teardown(function()
  upstream:stop()
end)

for master, init in pairs({
  ["has not loaded fanout"] = "",
  ["has loaded fanout"] = 'init_by_lua_block { require("fanout") require("fanout.http") }',
  ["has used fanout's I/O"] = USES_IO,
}) do
  describe("when the master " .. master .. ", a worker's first call may be", function()
    local web

    setup(function()
      web = host.start({ http = init, server = SERVER, vars = { UPSTREAM = upstream.origin } })
      process.write(web.prefix .. "/ok", "ok")
    end)

    teardown(function()
      host.finish(web)
    end)

    -- The master replaces a worker that exits at once, where a reload takes it 100 ms.
    after_each(function()
      local used = web:workers()[1]
      process.check({ "kill", "-s", "TERM", used })
      process.wait_for("a new worker", function()
        return (web:workers()[1] or used) ~= used
      end)
    end)

    for name in pairs(calls) do
      it(name, function()
        assert.equal("ok", (host.get(web, "/?call=" .. name)))
      end)
    end
  end)
end

-- What a detached closure sees of its handler's locals once ngx_lua has cut that handler short.
local host = require("spec.support.resty.host")
local process = require("spec.support.process")

local SERVER = [[
  lua_check_client_abort on;
  location / {
    content_by_lua_block {
      local fanout = require "fanout"
      local user = ngx.var.arg_user
      fanout.detach(function(expected)
        go:wait()
        collectgarbage()
        ngx.log(ngx.WARN, "seen ", expected, "=", rawequal(user, expected), ";")
      end, user)
      if user == "exit" then
        ngx.exit(204)
      elseif user == "redirect" then
        ngx.redirect("/elsewhere")
      end
      ngx.say("waiting")
      ngx.flush(true)
      fanout.sleep(60)
    }
  }
  location = /timers { content_by_lua_block { ngx.print(require("fanout").stats().timers) } }
  location = /go { content_by_lua_block { go:resolve(true) } }
]]

it("a detached closure keeps its locals with lua_thread_cache_max_entries 0", function()
  local web = host.start({
    http = [[
      lua_thread_cache_max_entries 0;
      init_by_lua_block { go = require("fanout").future() }
    ]],
    server = SERVER,
  })
  finally(function()
    host.finish(web, { "seen " })
  end)
  assert.equal(204, select(2, web:get("/?user=exit")))
  assert.equal(302, select(2, web:get("/?user=redirect")))
  local client = assert(require("socket").connect("127.0.0.1", web.port))
  client:settimeout(30)
  assert(client:send("GET /?user=gone HTTP/1.1\r\nHost: test\r\n\r\n"))
  assert(client:receive())
  client:close()
  process.wait_for("the disconnect", function()
    return host.get(web, "/timers") == "0"
  end)
  host.get(web, "/go")
  for _, user in ipairs({ "exit", "redirect", "gone" }) do
    local intact = process.wait_for("the task of " .. user, function()
      return web:error_log():match("seen " .. user .. "=(%a+);")
    end)
    assert.equal("true", intact, user)
  end
end)

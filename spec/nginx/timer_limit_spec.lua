-- Work that needs a timer is not lost when nginx has none to give.
local host = require("spec.support.resty.host")
local process = require("spec.support.process")

local SERVER = [[
  location = /occupy {
    content_by_lua_block {
      ngx.timer.at(0, function()
        repeat ngx.sleep(0.005) until package.loaded.released
      end)
      ngx.sleep(0.01)
    }
  }
  location = /release { content_by_lua_block { package.loaded.released = true } }
  location = /detach {
    content_by_lua_block {
      local task, err = require("fanout").detach(function() package.loaded.ran = "ran" end)
      ngx.print(task and "started" or err.kind)
    }
  }
  location = /exit {
    content_by_lua_block {
      local fanout = require "fanout"
      assert(not ngx.var.arg_queue or ngx.timer.at(0.3, function() end))
      fanout.run(function()
        fanout.defer(function() package.loaded.ran = "ran" end)
        ngx.exit(204)
      end)
    }
  }
  location = /ran { content_by_lua_block { require("fanout").yield() ngx.print(package.loaded.ran) } }
]]

local web

after_each(function()
  host.finish(web, { "lua_max_running_timers" })
end)

local function await_run()
  process.wait_for("the function to run", function()
    return host.get(web, "/ran") == "ran"
  end)
end

for name, path in pairs({ ["a detached task"] = "/detach", ["a deferred function"] = "/exit" }) do
  it(name .. " runs although nginx dropped its timer", function()
    web = host.start({ http = "lua_max_running_timers 1;", server = SERVER })
    host.get(web, "/occupy")
    host.get(web, path)
    process.wait_for("nginx to drop the timer", function()
      return web:error_log():find("lua_max_running_timers", 1, true)
    end)
    host.get(web, "/release")
    await_run()
  end)
end

it("a deferred function runs although nginx refused its timer", function()
  web = host.start({ http = "lua_max_pending_timers 1;", server = SERVER })
  host.get(web, "/exit?queue=1")
  await_run()
end)

it("detach says so when nginx refuses its timer", function()
  web = host.start({ http = "lua_max_pending_timers 0;", server = SERVER })
  assert.equal("overloaded", (host.get(web, "/detach")))
end)

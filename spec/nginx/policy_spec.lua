-- The policies inside nginx: their own specs, and what only happens there.
local bridge = require("spec.support.resty.bridge")
local host = require("spec.support.resty.host")
local process = require("spec.support.process")

bridge.describe("spec/policy/[bcmrst]*_spec.lua spec/nginx/policy/*.lua")

it("retry's jitter differs between workers forked after it was first used", function()
  local web = host.start({
    workers = 2,
    http = [[
      init_by_lua_block {
        function first_delay()
          local first
          require("fanout").retry(function() return nil, "down" end, {
            attempts = 2, delay = 0.001, on_retry = function(_, _, delay) first = delay end,
          })
          return first
        end
        first_delay()
      }
      init_worker_by_lua_block {
        ngx.timer.at(0, function() ngx.log(ngx.WARN, "jitter=", first_delay(), ";") end)
      }
    ]],
  })
  finally(function()
    host.finish(web, { "jitter=" })
  end)
  local delays = process.wait_for("both workers", function()
    local found = { web:error_log():match("jitter=(.-);.*jitter=(.-);") }
    return found[2] and found
  end)
  assert.not_equal(delays[1], delays[2])
end)

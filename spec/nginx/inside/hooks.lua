local fanout = require("fanout")
local http = require("fanout.http")
local site = require("spec.support.resty.site")

local scene = require("spec.support.resty.scene")(before_each)

describe("a call whose caller dies before on_request begins runs neither hook:", function()
  local function call()
    local api = http.client({
      on_request = function()
        scene.note("on_request")
      end,
      on_done = function()
        scene.note("on_done")
      end,
    })
    return api:get(site.url())
  end

  local function assert_silent(handler)
    site.call(handler)
    site.await_idle()
    assert.same({}, scene.events)
  end

  -- The second entry starts as soon as the call first waits, ahead of the hook.
  it("by ngx.exit", function()
    assert_silent(function()
      fanout.all({
        call,
        function()
          ngx.exit(403)
        end,
      })
    end)
  end)

  -- Likewise the handler is woken ahead of the thread that would run the hook.
  it("by ngx.thread.kill", function()
    assert_silent(function()
      local reached = require("ngx.semaphore").new()
      local thread = ngx.thread.spawn(fanout.run, function()
        ngx.sleep(0.001)
        reached:post()
        call()
      end)
      assert(reached:wait(10))
      assert(ngx.thread.kill(thread))
    end)
  end)
end)

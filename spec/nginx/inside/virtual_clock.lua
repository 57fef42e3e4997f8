local fanout = require("fanout")
local testing = require("fanout.testing")

describe("while the clock is virtual", function()
  it("a thread that loops over calls which end at once lets nginx take its turns", function()
    local woke, calls = false, 0
    local function spin()
      while not woke and calls < 1e6 do
        fanout.yield()
        calls = calls + 1
      end
    end
    testing.run(function()
      local thread = ngx.thread.spawn(spin)
      ngx.sleep(0.001)
      woke = true
      ngx.thread.wait(thread)
    end)
    assert.is_true(calls < 1e6)
  end)
end)

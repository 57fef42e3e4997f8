local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local testing = require("fanout.testing")

local fail, succeed = kit.after(0, nil, "down"), kit.after(0, "up")

local function virtually(name, body)
  it(name, kit.virtual(body))
end

-- A breaker that has opened, and whose cooldown of 10 seconds has just passed.
local function ready_to_probe()
  local breaker = fanout.breaker({ failures = 1, cooldown = 10 })
  breaker:run(fail)
  fanout.sleep(10.001)
  return breaker
end

describe("fanout.breaker", function()
  it("passes arguments, values and failures through unchanged", function()
    local breaker, err = fanout.breaker(), {}
    assert.same({ n = 3, 1, nil, 3 }, kit.pack(breaker:run(kit.unpack, { 1, nil, 3 }, 1, 3)))
    assert.equal(err, select(2, breaker:run(kit.after(0, nil, err))))
    assert.equal(err, kit.raises(breaker.run, breaker, error, err))
  end)

  virtually("opens after five failures in a row, and refuses calls for 30 seconds", function()
    local breaker = fanout.breaker()
    for _ = 1, 5 do
      assert.equal("closed", breaker:state())
      breaker:run(fail)
    end
    fanout.sleep(29.9)
    assert.equal("open", breaker:state())
    kit.fails("unavailable", breaker:run(error, "must not run"))
    fanout.sleep(0.2)
    assert.equal("half_open", breaker:state())
  end)

  virtually("counts raised errors, and starts again after a success", function()
    local breaker = fanout.breaker({ failures = 2 })
    breaker:run(fail)
    breaker:run(succeed)
    breaker:run(fail)
    assert.equal("closed", breaker:state())
    kit.raises(breaker.run, breaker, error, "bug")
    assert.equal("open", breaker:state())
  end)

  virtually("lets one probe through, and closes if it succeeds", function()
    local breaker = ready_to_probe()
    local probe = fanout.spawn(breaker.run, breaker, kit.after(5, "up"))
    fanout.sleep(1)
    assert.equal("half_open", breaker:state())
    kit.fails("unavailable", breaker:run(succeed))
    assert.equal("up", probe:wait())
    assert.equal("closed", breaker:state())
  end)

  virtually("lets one probe through from a burst", function()
    local breaker, ran = ready_to_probe(), 0
    fanout.all_settled(kit.range(20), function()
      return breaker:run(function()
        ran = ran + 1
        return fanout.sleep(1)
      end)
    end)
    assert.equal(1, ran)
  end)

  virtually("opens for another cooldown if the probe fails", function()
    local breaker = ready_to_probe()
    breaker:run(kit.after(5, nil, "down"))
    fanout.sleep(9.9)
    assert.equal("open", breaker:state())
    kit.fails("unavailable", breaker:run(succeed))
    fanout.sleep(0.2)
    assert.equal("up", breaker:run(succeed))
  end)

  virtually("does not stay half open after a cancelled probe", function()
    local breaker = ready_to_probe()
    kit.fails("timeout", fanout.timeout(1, breaker.run, breaker, kit.after(5)))
    assert.equal("open", breaker:state())
    assert.equal("up", breaker:run(succeed))
    assert.equal("closed", breaker:state())
  end)

  virtually("replaces a probe that has not reported back within a cooldown", function()
    local breaker = ready_to_probe()
    local lost = fanout.spawn(breaker.run, breaker, kit.after(100, nil, "late"))
    fanout.sleep(10.1)
    assert.equal("open", breaker:state())
    assert.equal("up", breaker:run(succeed))
    lost:wait()
    assert.equal("closed", breaker:state())
  end)

  virtually("closes on a probe that takes longer than the cooldown", function()
    local breaker = ready_to_probe()
    breaker:run(kit.after(25, "up"))
    assert.equal("closed", breaker:state())
  end)

  virtually("counts a cancelled or aborted call as neither success nor failure", function()
    local breaker = fanout.breaker({ failures = 2, when = tostring })
    breaker:run(fail)
    kit.fails("timeout", fanout.timeout(1, breaker.run, breaker, kit.after(5)))
    kit.fails("aborted", breaker:run(fanout.with, fanout.signal.aborted(), succeed))
    assert.equal("closed", breaker:state())
    breaker:run(fail)
    assert.equal("open", breaker:state())
  end)

  virtually("counts a timeout inside the call", function()
    local breaker = fanout.breaker({ failures = 1 })
    breaker:run(fanout.timeout, 1, fanout.sleep, 5)
    assert.equal("open", breaker:state())
  end)

  virtually("ignores calls that began before it opened", function()
    local breaker = fanout.breaker({ failures = 1, cooldown = 10 })
    fanout.all_settled({ kit.after(5, "up"), kit.after(9, nil, "down"), fail }, function(work)
      return breaker:run(work)
    end)
    assert.equal("open", breaker:state())
    fanout.sleep(1.1)
    assert.equal("half_open", breaker:state())
  end)

  it("takes a 404 for no failure, and a 429 or 5xx for one, after any method", function()
    for status, state in pairs({
      [403] = "closed",
      [404] = "closed",
      [429] = "open",
      [501] = "open",
    }) do
      kit.virtual(function()
        testing.http({ ["http://*"] = { status = status } })
        local direct, mirrored = fanout.breaker({ failures = 1 }), fanout.breaker({ failures = 1 })
        kit.fails("status", direct:run(http.post, "http://a.test/"))
        kit.fails("aggregate", mirrored:run(fanout.any, { "http://a.test/" }, http.get))
        assert.same({ state, state }, { direct:state(), mirrored:state() })
      end)()
    end
  end)

  virtually("lets `when` say what a failure is", function()
    local breaker = fanout.breaker({
      failures = 1,
      when = function(err)
        return err == "down"
      end,
    })
    breaker:run(kit.after(0, nil, "no such user"))
    assert.equal("closed", breaker:state())
    breaker:run(fail)
    assert.equal("open", breaker:state())
  end)

  it("raises at the caller's line for misuse", function()
    kit.misuse(function()
      fanout.breaker({ failures = 0 })
    end, "failures")
    kit.misuse(function()
      fanout.breaker({ threshold = 1 })
    end, "threshold")
    kit.misuse(function()
      fanout.breaker().run(succeed)
    end, "self must be a breaker")
    kit.misuse(function()
      fanout.breaker():run()
    end, "fn must be a function")
  end)

  virtually("learns nothing from a request that was never sent", function()
    local breaker = fanout.breaker({ failures = 1 })
    kit.fails("invalid", breaker:run(http.get, "no URL"))
    kit.fails("aggregate", breaker:run(fanout.any, { "no URL", "" }, http.get))
    assert.equal("closed", breaker:state())
    breaker = ready_to_probe()
    kit.fails("invalid", breaker:run(http.get, "no URL"))
    assert.equal("open", breaker:state())
    assert.equal("up", breaker:run(succeed))
  end)

  virtually("counts an answer that is not JSON", function()
    testing.http({ ["http://service.test/"] = { body = "<html>" } })
    local breaker = fanout.breaker({ failures = 1 })
    breaker:run(function()
      return assert(http.get("http://service.test/")):json()
    end)
    assert.equal("open", breaker:state())
  end)

  virtually("says what opened it, and when to come back", function()
    local breaker = fanout.breaker({ failures = 1, cooldown = 10 })
    breaker:run(fail)
    fanout.sleep(4)
    local err = kit.fails("unavailable", breaker:run(succeed))
    kit.contains(err, "down")
    assert.equal("down", err.reason)
    assert.near(6, err.retry_after, 1e-6)
  end)
end)

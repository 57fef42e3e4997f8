local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local testing = require("fanout.testing")

local fail, succeed = kit.after(0, nil, "down"), kit.after(0, "up")

local function virtually(name, body)
  it(name, kit.virtual(body))
end

-- A call that is cancelled after a second, because another entry has won.
local function lose_race(breaker)
  local function call()
    return breaker:run(kit.after(5))
  end
  assert.equal("other", fanout.race({ call, kit.after(1, "other") }))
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
    lose_race(breaker)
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

  virtually("counts a race's loser or an aborted call as neither success nor failure", function()
    local breaker = fanout.breaker({ failures = 2, when = tostring })
    breaker:run(fail)
    lose_race(breaker)
    kit.fails("aborted", breaker:run(fanout.with, fanout.signal.aborted(), succeed))
    kit.fails("aborted", fanout.with(kit.abort_after(1), breaker.run, breaker, kit.after(5)))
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

  describe("and deadlines", function()
    local URL = "http://service.test/"

    -- Each makes one call to the service that may take `seconds`.
    local PLACES = {
      ["the request's timeout"] = function(breaker, seconds)
        return breaker:run(http.get, URL, { timeout = seconds })
      end,
      ["a timeout inside"] = function(breaker, seconds)
        return breaker:run(fanout.timeout, seconds, http.get, URL)
      end,
      ["a timeout signal inside"] = function(breaker, seconds)
        return breaker:run(http.get, URL, { signal = fanout.signal.timeout(seconds) })
      end,
      ["a timeout around"] = function(breaker, seconds)
        return fanout.timeout(seconds, breaker.run, breaker, http.get, URL)
      end,
      ["a timeout signal around"] = function(breaker, seconds)
        return fanout.with(fanout.signal.timeout(seconds), breaker.run, breaker, http.get, URL)
      end,
      ["a combinator's timeout"] = function(breaker, seconds)
        return fanout.all({ URL }, function(url)
          return breaker:run(http.get, url)
        end, { timeout = seconds })
      end,
      ["attempt_timeout"] = function(breaker, seconds)
        return fanout.retry(function()
          return breaker:run(http.get, URL)
        end, { attempts = 1, attempt_timeout = seconds })
      end,
      ["a timeout around singleflight"] = function(breaker, seconds)
        local get = fanout.singleflight(function(url)
          return breaker:run(http.get, url)
        end)
        return fanout.timeout(seconds, get, URL)
      end,
    }

    local function calls_until_open(breaker, call, seconds)
      for count = 1, 60 do
        kit.fails("timeout", call(breaker, seconds))
        if breaker:state() == "open" then
          return count
        end
      end
    end

    for place, call in pairs(PLACES) do
      virtually("opens on a hung service under " .. place, function()
        testing.http({ [URL] = { delay = 1000 } })
        local breaker = fanout.breaker()
        assert.equal(5, calls_until_open(breaker, call, 2))
        kit.is_kind("timeout", kit.fails("unavailable", breaker:run(succeed)).reason)
        assert.equal(25, calls_until_open(fanout.breaker(), call, 0.02))
      end)

      virtually("stays closed on a healthy service under a tiny " .. place, function()
        testing.http({ [URL] = { delay = 0.5 } })
        local breaker = fanout.breaker()
        assert.is_nil(calls_until_open(breaker, call, 0))
        assert.is_nil(calls_until_open(breaker, call, 0.001))
        assert(call(breaker, 1))
        assert.is_nil(calls_until_open(breaker, call, 0.15))
      end)
    end

    virtually(
      "counts a short deadline in full once the service has been seen to meet it",
      function()
        testing.http({ [URL] = { { delay = 0.002 }, { delay = 1000 } } })
        local breaker, call = fanout.breaker(), PLACES["a timeout around"]
        assert(call(breaker, 0.01))
        assert.equal(5, calls_until_open(breaker, call, 0.01))
      end
    )

    virtually("does not let one slow answer excuse a hung service for ever", function()
      testing.http({ [URL] = { { delay = 9 }, { delay = 1000 } } })
      local breaker, call = fanout.breaker(), PLACES["a timeout around"]
      assert(call(breaker, 10))
      assert.equal(25, calls_until_open(breaker, call, 1))
    end)

    virtually("opens again when the probe hangs", function()
      local breaker = ready_to_probe()
      kit.fails("timeout", fanout.timeout(1, breaker.run, breaker, kit.after(5)))
      assert.near(10, kit.fails("unavailable", breaker:run(succeed)).retry_after, 1e-6)
    end)

    virtually("counts a timeout that the service reports, however soon", function()
      testing.http({ [URL] = { error = "timeout" } })
      local breaker = fanout.breaker({ failures = 1 })
      breaker:run(http.get, URL)
      assert.equal("open", breaker:state())
    end)

    virtually("does not count a call that is cancelled because its sibling timed out", function()
      local breaker = fanout.breaker({ failures = 1 })
      kit.fails(
        "timeout",
        fanout.all({
          function()
            return breaker:run(kit.after(5))
          end,
          function()
            return fanout.timeout(1, fanout.sleep, 5)
          end,
        })
      )
      assert.equal("closed", breaker:state())
    end)
  end)

  virtually("learns nothing from the caller's own full pool, with or without `when`", function()
    for _, opts in ipairs({ { failures = 1 }, { failures = 1, when = tostring } }) do
      local breaker = fanout.breaker(opts)
      local refusing, queueing = fanout.pool({ limit = 1, max_queue = 0 }), fanout.pool(1)
      fanout.spawn(refusing.run, refusing, fanout.sleep, 10)
      fanout.spawn(queueing.run, queueing, fanout.sleep, 10)
      fanout.yield()
      kit.fails("overloaded", breaker:run(refusing.run, refusing, succeed))
      kit.fails("timeout", fanout.timeout(2, breaker.run, breaker, queueing.run, queueing, succeed))
      kit.fails("timeout", breaker:run(fanout.timeout, 2, queueing.run, queueing, succeed))
      assert.equal("closed", breaker:state())
    end
  end)

  virtually("learns nothing from the caller's full disk", function()
    testing.http({ ["http://*"] = { body = "data" } })
    local breaker = fanout.breaker({ failures = 1 })
    kit.fails("io", breaker:run(http.download, "http://a.test/", "/dev/null/file"))
    assert.equal("closed", breaker:state())
  end)

  virtually("learns nothing from excused work that fails or stalls", function()
    local excuse = fanout.excuse
    local breaker, pool =
      fanout.breaker({ failures = 1 }), fanout.pool({ limit = 4, adaptive = true })
    assert.same({ nil, "down" }, { breaker:run(pool.run, pool, excuse, fail) })
    assert.equal("bug", kit.raises(breaker.run, breaker, excuse, kit.raise_after(0, "bug")))
    kit.fails(
      "timeout",
      fanout.timeout(1, breaker.run, breaker, pool.run, pool, excuse, kit.after(9))
    )
    assert.same({ "closed", 4 }, { breaker:state(), pool:stats().limit })
    breaker:run(fanout.timeout, 1, function()
      excuse(succeed)
      fanout.sleep(9)
    end)
    assert.equal("open", breaker:state())
  end)

  virtually("takes a body past max_body, or one working mirror's 404, for an answer", function()
    testing.http({
      ["http://a.test/*"] = { error = "connect" },
      ["http://b.test/*"] = { status = 404 },
      ["http://c.test/*"] = { body = "too much" },
    })
    local breaker = fanout.breaker({ failures = 1 })
    local mirrors = fanout.mirrors({ "http://a.test", "http://b.test" })
    kit.fails("aggregate", breaker:run(mirrors.get, mirrors, "/missing"))
    kit.fails("too_large", breaker:run(http.get, "http://c.test/", { max_body = 1 }))
    assert.equal("closed", breaker:state())
  end)

  virtually("learns nothing from an upload's reader or a hook that fails or stalls", function()
    testing.http({ ["http://*"] = {} })
    local breaker = fanout.breaker({ failures = 1 })
    local url, gone = "http://a.test/", kit.after(0, nil, "client aborted")
    assert.same({ nil, "client aborted" }, { breaker:run(http.put, url, { body = gone }) })
    kit.fails("timeout", breaker:run(http.put, url, { body = kit.after(99), idle_timeout = 1 }))
    kit.fails(
      "timeout",
      fanout.timeout(1, breaker.run, breaker, http.put, url, { body = kit.after(99) })
    )
    local client = http.client({ on_request = kit.after(0, nil, "no token") })
    assert.same({ nil, "no token" }, { breaker:run(client.get, client, url) })
    assert.equal("closed", breaker:state())
  end)

  describe("with a ratio", function()
    local function alternate(breaker, pairs_of_calls, pause)
      for _ = 1, pairs_of_calls do
        breaker:run(succeed)
        breaker:run(fail)
        fanout.sleep(pause)
      end
    end

    virtually("opens when that share of at least 20 calls has failed", function()
      local breaker, plain = fanout.breaker({ ratio = 0.5, window = 10 }), fanout.breaker()
      alternate(breaker, 9, 0.1)
      assert.equal("closed", breaker:state())
      alternate(breaker, 1, 0.1)
      assert.equal("down", kit.fails("unavailable", breaker:run(succeed)).reason)
      alternate(plain, 100, 0.1)
      assert.equal("closed", plain:state())
    end)

    virtually("stays closed below the ratio, and forgets what has left the window", function()
      local tolerant, brief = fanout.breaker({ ratio = 0.6 }), fanout.breaker({ window = 5 })
      alternate(tolerant, 100, 0.1)
      alternate(brief, 100, 1)
      assert.same({ "closed", "closed" }, { tolerant:state(), brief:state() })
    end)

    virtually("starts a new window when it closes", function()
      local breaker = fanout.breaker({ ratio = 0.5, window = 1000, cooldown = 1 })
      alternate(breaker, 10, 0)
      fanout.sleep(1.1)
      alternate(breaker, 9, 0)
      assert.equal("closed", breaker:state())
    end)

    it("raises for a share or a window that makes no sense", function()
      for name, value in pairs({ ratio = 50, window = 0 }) do
        kit.misuse(function()
          fanout.breaker({ [name] = value })
        end, name)
      end
    end)
  end)

  virtually("tells on_change of each change, once", function()
    local heard = {}
    local breaker = fanout.breaker({
      failures = 2,
      cooldown = 1,
      on_change = function(state)
        heard[#heard + 1] = state
      end,
    })
    for _, work in ipairs({ succeed, fail, fail, fail, succeed, succeed }) do
      breaker:run(work)
      fanout.sleep(1.1)
      breaker:state()
    end
    assert.same({ "open", "half_open", "open", "half_open", "closed" }, heard)
  end)

  virtually("reports an on_change that raises, and leaves the call alone", function()
    local breaker = fanout.breaker({ failures = 1, on_change = error })
    assert.same({ nil, "down" }, { breaker:run(fail) })
    assert.equal(1, #kit.reported())
  end)
end)

local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local script = require("spec.support.script")
local testing = require("fanout.testing")

local URL = "http://service.test/"

-- Retries work that always returns `err`, and gives the times of its attempts and its results.
local function attempt_times(err, opts)
  local times = {}
  local results = kit.pack(kit.run(fanout.retry, function(attempt)
    times[attempt] = kit.elapsed()
    return nil, err
  end, opts))
  return times, kit.unpack(results, 1, results.n)
end

describe("fanout.retry", function()
  it("returns all the values of the first success", function()
    local results = kit.pack(kit.run(fanout.retry, function(attempt)
      if attempt < 3 then
        return nil, "not yet"
      end
      return attempt, nil, "c", nil
    end))
    assert.same({ n = 4, 3, nil, "c" }, results)
  end)

  it("takes a bare nil or false for a success", function()
    for _, answer in ipairs({ { n = 0 }, { n = 1, false } }) do
      local calls = 0
      local results = kit.pack(fanout.retry(function()
        calls = calls + 1
        return kit.unpack(answer, 1, answer.n)
      end))
      assert.same({ answer, 1 }, { results, calls })
    end
  end)

  it("makes three attempts, 0.1 and then 0.2 seconds apart", function()
    assert.same({ 0, 0.1, 0.3 }, (attempt_times("down", { jitter = false })))
  end)

  it("doubles the delay up to max_delay, which is 10 unless given", function()
    local times = attempt_times("down", { attempts = 5, delay = 4, jitter = false })
    assert.same({ 0, 4, 12, 22, 32 }, times)
    times = attempt_times("down", { delay = 60, max_delay = 90, jitter = false })
    assert.same({ 0, 60, 150 }, times)
  end)

  it("keeps the delay finite through thousands of attempts", function()
    for delay, total in pairs({ [0] = 0, [1] = 1999 }) do
      local opts = { attempts = 2000, delay = delay, max_delay = 1, jitter = false }
      assert.equal(total, attempt_times("down", opts)[2000])
    end
  end)

  it("ends with the last failure, as it was returned", function()
    local errors = { {}, {}, {} }
    local value, err, more = kit.run(fanout.retry, function(attempt)
      return false, errors[attempt], "more"
    end)
    assert.is_false(value)
    assert.equal(errors[3], err)
    assert.equal("more", more)
  end)

  it("retries an engine error only if it is retryable", function()
    assert.equal(1, #attempt_times(fanout.error("tls", "bad certificate")))
    assert.equal(3, #attempt_times(fanout.error("network", "reset", { retryable = true })))
  end)

  it("never retries another raised error, and raises it unchanged", function()
    for _, bug in ipairs({ "a bug", { retryable = true } }) do
      local calls = 0
      local err = kit.raises(kit.run, fanout.retry, function()
        calls = calls + 1
        error(bug, 0)
      end)
      assert.equal(bug, err)
      assert.equal(1, calls)
    end
  end)

  it("retries a raised engine error that is retryable, and raises the last", function()
    local errors = {}
    local err = kit.raises(kit.run, fanout.retry, function(attempt)
      errors[attempt] = fanout.error("network", "reset", { retryable = true })
      error(errors[attempt])
    end)
    assert.equal(errors[3], err)
  end)

  it("lets `when` decide, for raised errors too", function()
    local seen = {}
    local value, err = kit.run(fanout.retry, function(attempt)
      if attempt == 1 then
        error("busy", 0)
      end
      return nil, "fatal"
    end, {
      when = function(failure)
        seen[#seen + 1] = failure
        return failure == "busy"
      end,
    })
    assert.same({ nil, "fatal", { "busy", "fatal" } }, { value, err, seen })
  end)

  it("retries neither a cancellation nor a deadlock, whatever `when` says #standalone", function()
    local calls = 0
    local function stuck()
      calls = calls + 1
      return fanout.future():wait()
    end
    local always = { when = tostring }
    kit.fails("timeout", kit.run(fanout.timeout, 1, fanout.retry, stuck, always))
    kit.is_kind("deadlock", kit.raises(kit.run, fanout.retry, stuck, always))
    assert.equal(2, calls)
  end)

  it("runs each attempt as a task of its own", function()
    local events = {}
    kit.run(fanout.retry, function(attempt)
      events[#events + 1] = "start " .. attempt
      fanout.defer(function()
        events[#events + 1] = "end " .. attempt
      end)
      fanout.spawn(kit.after(1, nil, "a child failed"))
    end, { attempts = 2 })
    assert.same({ "start 1", "end 1", "start 2", "end 2" }, events)
  end)

  it("tells on_retry the failure, the attempt that failed and the delay", function()
    local calls = {}
    attempt_times("down", {
      jitter = false,
      on_retry = function(...)
        calls[#calls + 1] = { ... }
      end,
    })
    assert.same({ { "down", 1, 0.1 }, { "down", 2, 0.2 } }, calls)
  end)

  describe("jitter", function()
    local slow = { attempts = 30, delay = 60, max_delay = 60 }

    it("only shortens a delay, by half at most", function()
      local times, distinct, count = attempt_times("down", slow), {}, 0
      for attempt = 2, #times do
        local delay = times[attempt] - times[attempt - 1]
        assert.is_true(delay >= 30 and delay <= 60)
        count, distinct[delay] = count + (distinct[delay] and 0 or 1), true
      end
      assert.equal(29, count)
    end)

    it("is the same in every run on the virtual clock", function()
      assert.same(attempt_times("down", slow), (attempt_times("down", slow)))
    end)

    it("leaves math.random alone", function()
      math.randomseed(7)
      local expected = math.random()
      math.randomseed(7)
      attempt_times("down")
      assert.equal(expected, math.random())
    end)

    it("differs between processes #standalone", function()
      local source = [[
        require("fanout").retry(function() return nil, "down" end, {
          delay = 0.001,
          on_retry = function(_, _, delay) print(delay) end,
        })
      ]]
      local first, status = script.run(source)
      assert.equal(0, status)
      assert.not_equal(first, (script.run(source)))
    end)
  end)

  describe("deadlines", function()
    it("cover all attempts and delays with `timeout`", function()
      local opts = { attempts = math.huge, delay = 1, timeout = 5, jitter = false }
      local times, value, err = attempt_times("down", opts)
      kit.fails("timeout", value, err)
      assert.same({ 0, 1, 3 }, times)
    end)

    it("retry an attempt that passes attempt_timeout", function()
      kit.virtual(function()
        local value = fanout.retry(function(attempt)
          fanout.sleep(attempt < 3 and 100 or 0.5)
          return attempt
        end, { attempt_timeout = 1, jitter = false })
        assert.same({ 3, 2.8 }, { value, kit.elapsed() })
        local err = kit.fails("timeout", fanout.retry(kit.after(100), { attempt_timeout = 1 }))
        kit.contains(err, "attempt 3 of fanout.retry timed out after 1 s")
      end)()
    end)

    it("do not retry a plain fanout.timeout, even beside attempt_timeout", function()
      for _, opts in ipairs({ {}, { attempt_timeout = 5 } }) do
        local calls = 0
        kit.fails(
          "timeout",
          kit.run(fanout.retry, function()
            calls = calls + 1
            return fanout.timeout(1, fanout.sleep, 2)
          end, opts)
        )
        assert.equal(1, calls)
      end
    end)

    it("include a signal, which also ends a delay", function()
      kit.virtual(function()
        local controller = fanout.controller()
        fanout.spawn(function()
          fanout.sleep(1)
          controller:abort("enough")
        end)
        local opts = { delay = 8, signal = controller.signal }
        local err = kit.fails("aborted", fanout.retry(kit.after(0, nil, "down"), opts))
        assert.same({ "enough", 1 }, { err.reason, kit.elapsed() })
        kit.fails("aborted", fanout.retry(error, opts))
      end)()
    end)
  end)

  describe("over HTTP", function()
    local function request(replies, method, opts)
      local log
      local res, err = kit.run(function()
        log = testing.http({ [URL] = replies })
        return fanout.retry(function()
          return http.request({ method = method, url = URL })
        end, opts)
      end)
      return log, res, err
    end

    it("waits out Retry-After in full", function()
      local log, res = request({ { status = 429, headers = { ["Retry-After"] = "7" } }, {} }, "GET")
      assert.equal(200, res.status)
      assert.near(7, log[2].at, 1e-6)
    end)

    it("gives up at once if Retry-After is past max_delay", function()
      local log, res, err = request({ status = 503, headers = { ["Retry-After"] = "11" } }, "GET")
      assert.equal(11, kit.fails("status", res, err).retry_after)
      assert.equal(1, #log)
    end)

    it("says why it gave up before its last attempt", function()
      local busy = { status = 503, headers = { ["Retry-After"] = "20" } }
      local _, _, err = request(busy, "GET", { attempts = 10 })
      kit.contains(err, "503")
      kit.contains(err, "gave up after attempt 1: it was asked to wait 20 s, and max_delay is 10 s")
      assert.same({ 503, 503 }, { err.status, err.response.status })
      _, _, err = request({ status = 503 }, "GET", { budget = fanout.budget({ reserve = 1 }) })
      kit.contains(err, "gave up after attempt 2: its budget is spent")
    end)

    it("waits out a Retry-After with a fraction", function()
      for text, seconds in pairs({ ["2.0"] = 2, ["0.75"] = 0.75 }) do
        local log = request({ { status = 429, headers = { ["Retry-After"] = text } }, {} }, "GET")
        assert.near(seconds, log[2].at, 1e-6)
      end
    end)

    it("repeats a GET after a 503, but not after a 404, and not a POST", function()
      assert.equal(3, #request({ status = 503 }, "GET"))
      assert.equal(1, #request({ status = 404 }, "GET"))
      assert.equal(1, #request({ status = 503 }, "POST"))
    end)

    it("retries an aggregate if a member is retryable", function()
      for status, requests in pairs({ [503] = 6, [403] = 2 }) do
        kit.virtual(function()
          local log =
            testing.http({ [URL .. "a"] = { status = 404 }, [URL .. "b"] = { status = status } })
          kit.fails(
            "aggregate",
            fanout.retry(function()
              return fanout.any({ URL .. "a", URL .. "b" }, http.get)
            end)
          )
          assert.equal(requests, #log)
        end)()
      end
    end)
  end)

  it("raises at the caller's line for misuse", function()
    for text, opts in pairs({
      tries = { tries = 2 },
      ["attempts must be a whole number of 1 or more, got 0"] = { attempts = 0 },
      ["got 1.5"] = { attempts = 1.5 },
      delay = { delay = 0 / 0 },
      timeout = { timeout = "1" },
      when = { when = true },
      budget = { budget = {} },
      signal = { signal = fanout.controller() },
    }) do
      kit.misuse(function()
        fanout.retry(error, opts)
      end, text)
    end
    kit.misuse(function()
      fanout.retry("work")
    end, "fn must be a function")
  end)

  it("leaves an error that it explains as it was, for whoever else holds it", function()
    local shared = fanout.error("status", "busy", { retryable = true, retry_after = 20 })
    kit.contains(kit.raises(kit.run, fanout.retry, kit.raise_after(0, shared)), "gave up")
    assert.equal("busy", shared.message)
  end)

  it("does not cap a long delay by the default max_delay", function()
    assert.same({ 0, 30, 60 }, (attempt_times("down", { delay = 30, jitter = false })))
  end)

  it("keeps the last failure when its timeout ends it", function()
    local _, value, err = attempt_times("down", { delay = 2, timeout = 3, jitter = false })
    kit.fails("timeout", value, err)
    assert.matches("^fanout%.retry.* after 3 s; attempt 2 failed with: down$", err.message)
    assert.equal("down", err.reason)
  end)

  it("hands back a timeout of the work itself unchanged", function()
    local own = fanout.error("timeout", "slow")
    assert.equal(own, select(3, attempt_times(own, { timeout = 3 })))
  end)
end)

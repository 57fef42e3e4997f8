local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local overload = require("spec.policy.support.overload")
local testing = require("fanout.testing")

local A, B, C = "http://a.test", "http://b.test", "http://c.test"
local GOOD, DEAD, STALLED = { delay = 0.02, body = "ok" }, { error = "connect" }, { delay = 20 }
local SHA256_OF_OK = "2689367b205c16ce32ed4200942b8b8b1e262dfc70d9bc9fbc77c49699a4f1df"

local function virtually(name, body)
  it(name, kit.virtual(body))
end

-- Mirrors that answer from `replies`, a table that the spec may go on changing.
local function three_mirrors(replies, opts)
  local routes = {}
  for index, base in ipairs({ A, B, C }) do
    routes[base .. "/*"] = function()
      local reply = replies[index] or GOOD
      return type(reply) == "function" and reply() or reply
    end
  end
  return fanout.mirrors({ A, B, C }, opts), testing.http(routes)
end

local function outcomes(result)
  local list = {}
  for index, attempt in ipairs(result.attempts) do
    list[index] = ("%s %s %.3f"):format(attempt.mirror, attempt.outcome, attempt.elapsed)
  end
  return list
end

-- Makes calls that must all succeed. Returns the wins by mirror, and the 99th percentile.
local function load(mirrors, calls, limit)
  local wins = { [A] = 0, [B] = 0, [C] = 0 }
  local latencies = assert(fanout.all(kit.range(calls), function()
    local started = fanout.now()
    local res = assert(mirrors:get("/file", { sha256 = SHA256_OF_OK }))
    wins[res.mirror] = wins[res.mirror] + 1
    return fanout.now() - started
  end, { limit = limit or 1 }))
  table.sort(latencies)
  return wins, latencies[math.ceil(calls * 0.99)]
end

describe("fanout.mirrors", function()
  virtually("sends one request when the first mirror answers in time", function()
    local mirrors, log = three_mirrors({})
    local res = assert(mirrors:get("/file", { query = { v = 1 }, headers = { accept = "x" } }))
    assert.same({ "ok", A, { A .. " won 0.020" } }, { res.body, res.mirror, outcomes(res) })
    assert.same({ 1, A .. "/file?v=1", "x" }, { #log, log[1].url, log[1].headers.accept })
  end)

  virtually("lists who failed, who was cancelled and who won", function()
    local mirrors, log = three_mirrors({ STALLED, { status = 500, delay = 0.01 } }, { stagger = 1 })
    local res = assert(mirrors:get("/file"))
    assert.same({ A .. " cancelled 1.030", B .. " failed 0.010", C .. " won 0.020" }, outcomes(res))
    assert.equal(500, res.attempts[2].error.status)
    assert.is_nil(res.attempts[1].error)
    assert.equal("cancelled", log[1].outcome)
  end)

  virtually("passes over wrong bytes that come fast, and records why", function()
    local res = assert(three_mirrors({ { body = "evil" } }):get("/file", { sha256 = SHA256_OF_OK }))
    assert.equal(B, res.mirror)
    kit.is_kind("verify", res.attempts[1].error)
  end)

  virtually("has one winner when two answer at the same moment", function()
    local res = three_mirrors({}, { stagger = 0 }):get("/file")
    assert.same(
      { A .. " won 0.020", B .. " cancelled 0.020", C .. " cancelled 0.020" },
      outcomes(res)
    )
  end)

  virtually("fails with an aggregate keyed as the list, whatever order it asked in", function()
    local replies = { DEAD }
    local mirrors = three_mirrors(replies)
    assert(mirrors:get("/file"))
    replies[2], replies[3] = { status = 404 }, { status = 503 }
    local err = kit.fails("aggregate", mirrors:get("/file"))
    assert.same({ B .. " failed 0.000", C .. " failed 0.000", A .. " failed 0.000" }, outcomes(err))
    assert.same(
      { "connect", 404, 503 },
      { err.errors[1].kind, err.errors[2].status, err.errors[3].status }
    )
    assert.is_true(err.retryable)
  end)

  virtually("applies `timeout` and `signal` to the whole call", function()
    local mirrors = three_mirrors({ STALLED, STALLED, STALLED }, { stagger = 1 })
    local err = kit.fails("timeout", mirrors:get("/file", { timeout = 1.5 }))
    assert.same({ A .. " cancelled 1.500", B .. " cancelled 0.500" }, outcomes(err))
    assert.is_true(err.retryable)

    local signal = fanout.signal.timeout(0.5)
    assert.equal(1, #kit.fails("timeout", mirrors:get("/file", { signal = signal })).attempts)
    assert.is_nil(signal.reason.attempts)
    assert.same(
      {},
      kit.fails("aborted", mirrors:get("/", { signal = fanout.signal.aborted() })).attempts
    )
  end)

  virtually("hands over the winner's stream", function()
    local res = assert(three_mirrors({ STALLED }):get("/file", { stream = true }))
    assert.same({ B, "ok" }, { res.mirror, res:read() })
    res:close()
  end)

  virtually("joins base and path with one slash, and names the base as given", function()
    local log = testing.http({ ["http://*"] = {} })
    assert.equal(A .. "/pub/", fanout.mirrors({ A .. "/pub/" }):get("/x").mirror)
    fanout.mirrors({ A }):get(".evil.test/x")
    assert.same({ A .. "/pub/x", A .. "/.evil.test/x" }, { log[1].url, log[2].url })
  end)

  virtually("puts the path before a mirror's own query", function()
    local log = testing.http({ ["http://*"] = {} })
    assert(fanout.mirrors({ A .. "/pub?token=t" }):get("/x?v=1"))
    assert.equal(A .. "/pub/x?v=1&token=t", log[1].url)
  end)

  virtually("takes a list with CRLF, blank lines and a byte-order mark", function()
    local log = testing.http({ [A .. "/x"] = DEAD, [B .. "/x"] = {} })
    assert(fanout.mirrors({ "\239\187\191" .. A .. "\r", "\r", "", " " .. B .. "\r" }):get("/x"))
    assert.equal(2, #log)
  end)

  virtually("takes an iterator of lines, and names a winner as its stats do", function()
    testing.http({ ["http://*"] = {} })
    local mirrors = fanout.mirrors(("\239\187\191" .. A .. "\r\n\r\n" .. B):gmatch("[^\n]+"))
    assert.same(
      { A, A, 2 },
      { mirrors:get("/").mirror, mirrors:stats()[1].mirror, #mirrors:stats() }
    )
    kit.is_kind("io", kit.raises(fanout.mirrors, fanout.fs.lines("/dev/null/missing")))
  end)

  virtually("gives the aggregate a status that every mirror agrees on", function()
    local missing = { status = 404 }
    local replies = { missing, missing, missing }
    local mirrors = three_mirrors(replies)
    assert.equal(404, kit.fails("aggregate", mirrors:get("/file")).status)
    assert.equal(
      404,
      kit.fails("aggregate", mirrors:download("/file", "/tmp/never-written")).status
    )
    for _, other in ipairs({ DEAD, { status = 403 } }) do
      replies[2] = other
      assert.is_nil(kit.fails("aggregate", mirrors:get("/file")).status)
    end
  end)

  describe("hedging", function()
    virtually("follows the observed latency, down and up", function()
      local replies = {}
      local mirrors, log = three_mirrors(replies)
      load(mirrors, 10)
      replies[1] = STALLED
      assert.same({ A .. " cancelled 0.050", B .. " won 0.020" }, outcomes(mirrors:get("/file")))

      for index = 1, 3 do
        replies[index] = { delay = 0.5, body = "ok" }
      end
      load(mirrors, 5)
      local before = #log
      load(mirrors, 100)
      assert.equal(100, #log - before)
    end)

    for _, share in ipairs({ 0.7, 0.9 }) do
      virtually(
        ("does not deepen an overload that takes %g of the capacity"):format(share),
        function()
          local result = overload(function(names)
            local mirrors = fanout.mirrors(names)
            return function(ask, timeout)
              return mirrors:call(ask, { timeout = timeout })
            end
          end, { load = share, seconds = 25 })
          assert.is_true(result.failed < 0.01, result.failed)
          assert.is_true(result.requests < 1.05, result.requests)
        end
      )
    end

    virtually("goes back to the preferred mirror once an overload is over", function()
      local replies, slow = {}, { delay = 0.2, body = "ok" }
      local mirrors = three_mirrors(replies)
      load(mirrors, 100, 2)
      replies[1], replies[2], replies[3] = slow, slow, slow
      assert.is_true(load(mirrors, 300, 30)[A] < 150)
      replies[1], replies[2], replies[3] = GOOD, GOOD, GOOD
      load(mirrors, 1200, 2)
      assert.is_true(load(mirrors, 100, 2)[A] >= 95)
    end)

    virtually("keeps to a given stagger", function()
      local replies = {}
      local mirrors = three_mirrors(replies, { stagger = 3 })
      load(mirrors, 10)
      replies[1] = STALLED
      assert.same({ A .. " cancelled 3.020", B .. " won 0.020" }, outcomes(mirrors:get("/file")))
    end)
  end)

  describe("health", function()
    virtually("rests a mirror that failed", function()
      local mirrors = three_mirrors({ DEAD })
      load(mirrors, 20)
      local a, b = kit.unpack(mirrors:stats())
      assert.same({ mirror = A, healthy = false, requests = 1, won = 0, failed = 1 }, a)
      assert.same({ true, 20, 20, 0 }, { b.healthy, b.requests, b.won, b.failed })
      assert.near(0.02, b.latency, 1e-6)
    end)

    virtually("forgives one lost hedge, but not a mirror that keeps losing", function()
      local replies = {}
      local mirrors = three_mirrors(replies)
      load(mirrors, 3)
      replies[1] = STALLED
      load(mirrors, 1)
      assert.is_true(mirrors:stats()[1].healthy)
      load(mirrors, 15)
      assert.same({ false, 5 }, { mirrors:stats()[1].healthy, mirrors:stats()[1].requests })
    end)

    virtually("does not blame a hedge for losing to an earlier request", function()
      local mirrors = three_mirrors({}, { stagger = 0.001 })
      load(mirrors, 10)
      assert.is_true(mirrors:stats()[2].healthy)
    end)

    virtually("blames a 404 only if another mirror has the file", function()
      local missing = { status = 404 }
      local replies = { GOOD, missing, missing }
      local mirrors = three_mirrors(replies)
      load(mirrors, 1)
      replies[1] = missing
      for _ = 1, 5 do
        kit.fails("aggregate", mirrors:get("/file"))
      end
      assert.is_true(mirrors:stats()[1].healthy)
      replies[2] = GOOD
      load(mirrors, 2)
      assert.is_false(mirrors:stats()[1].healthy)
    end)

    virtually("blames nobody when the caller cancels, or gives a bad URL", function()
      local mirrors = three_mirrors({})
      for _ = 1, 5 do
        kit.fails("timeout", fanout.timeout(0.01, mirrors.get, mirrors, "/file"))
        kit.fails("aggregate", mirrors:get("/a\0b"))
      end
      assert.is_true(mirrors:stats()[1].healthy)
    end)

    virtually("leaves a mirror that uses up the timeout before any hedge", function()
      local mirrors = three_mirrors({ STALLED }, { stagger = 5 })
      mirrors:get("/file", { timeout = 1 })
      mirrors:get("/file", { timeout = 1 })
      assert.equal(B, mirrors:get("/file", { timeout = 1 }).mirror)
    end)

    virtually("leaves it too when the deadline is around the call", function()
      local mirrors = three_mirrors({ STALLED }, { stagger = 5 })
      fanout.timeout(1, mirrors.get, mirrors, "/file")
      fanout.timeout(1, mirrors.get, mirrors, "/file")
      assert.equal(B, fanout.timeout(1, mirrors.get, mirrors, "/file").mirror)
    end)

    virtually("blames nobody for a deadline that no mirror could meet", function()
      local mirrors = three_mirrors({})
      load(mirrors, 1)
      for _ = 1, 10 do
        kit.fails("timeout", mirrors:get("/file", { timeout = 0.01 }))
      end
      assert.is_true(mirrors:stats()[1].healthy)
    end)

    virtually("finds a much faster mirror further down the list", function()
      local slow = { delay = 0.1, body = "ok" }
      local mirrors = three_mirrors({ slow, slow })
      load(mirrors, 50)
      assert.is_true(load(mirrors, 100)[C] >= 96)
    end)

    virtually("still asks resting mirrors when nothing else is left", function()
      local replies = { DEAD, DEAD, DEAD }
      local mirrors = three_mirrors(replies)
      kit.fails("aggregate", mirrors:get("/file"))
      replies[3] = GOOD
      assert.equal(C, mirrors:get("/file").mirror)
    end)

    virtually("probes once after 30 quiet seconds, and takes a recovered mirror back", function()
      local replies = { DEAD }
      local mirrors = three_mirrors(replies)
      load(mirrors, 1)
      fanout.sleep(30)
      load(mirrors, 10, 10)
      assert.equal(2, mirrors:stats()[1].requests)
      replies[1] = GOOD
      fanout.sleep(30)
      assert.equal(5, load(mirrors, 5)[A])
    end)

    virtually("probes again after a probe that was cancelled", function()
      local replies = { DEAD }
      local mirrors = three_mirrors(replies)
      load(mirrors, 1)
      replies[1] = GOOD
      fanout.sleep(30)
      kit.fails("timeout", fanout.timeout(0.01, mirrors.get, mirrors, "/file"))
      fanout.sleep(30)
      assert.equal(A, mirrors:get("/file").mirror)
    end)

    virtually("sends no probe before a mirror's Retry-After", function()
      local mirrors = three_mirrors({ { status = 429, headers = { ["Retry-After"] = "120" } } })
      load(mirrors, 100)
      fanout.sleep(100)
      load(mirrors, 1)
      assert.equal(1, mirrors:stats()[1].requests)
      fanout.sleep(20)
      load(mirrors, 1)
      assert.equal(2, mirrors:stats()[1].requests)
    end)
  end)

  describe("with stalls of 2 s on 5% of requests", function()
    local function stalling()
      local state = 1
      return function()
        state = state * 16807 % 2147483647
        return state % 20 == 0 and { delay = 2, body = "ok" } or GOOD
      end
    end

    for name, first in pairs({
      ["no other trouble"] = false,
      ["one dead"] = DEAD,
      ["one silent"] = STALLED,
      ["one wrong"] = { body = "evil" },
    }) do
      virtually("has a p99 under 0.2 s at 1.15 requests a call, given " .. name, function()
        local reply = stalling()
        local mirrors, log = three_mirrors({ first or reply, reply, reply })
        local _, p99 = load(mirrors, 2000, 16)
        assert.is_true(p99 < 0.2, p99)
        assert.is_true(#log <= 2000 * 1.15, #log)
      end)
    end

    virtually("goes back to a mirror that recovers midway", function()
      local reply = stalling()
      local replies = { DEAD, reply, reply }
      local mirrors = three_mirrors(replies)
      assert.equal(0, load(mirrors, 500, 16)[A])
      replies[1] = reply
      assert.is_true(load(mirrors, 500, 16)[A] > 250)
    end)
  end)

  describe("update", function()
    virtually("keeps what is known of the mirrors that stay, and drops the rest", function()
      local mirrors, log = three_mirrors({ DEAD })
      load(mirrors, 3)
      mirrors:update({ A, "", C .. "\r" })
      local a, c, none = kit.unpack(mirrors:stats())
      assert.same({ A, false, 1, C, 0 }, { a.mirror, a.healthy, a.failed, c.mirror, c.requests })
      assert.is_nil(none)
      local before = #log
      assert(mirrors:get("/file"))
      assert.same({ 1, C .. "/file" }, { #log - before, log[#log].url })
    end)

    virtually("leaves a call that is under way with the list it began with", function()
      local mirrors = three_mirrors({ { delay = 0.1, status = 500 }, DEAD, { status = 404 } })
      local call = fanout.spawn(mirrors.get, mirrors, "/file")
      fanout.sleep(0.01)
      mirrors:update({ C })
      local errors = kit.fails("aggregate", call:wait()).errors
      assert.same({ 500, "connect", 404 }, { errors[1].status, errors[2].kind, errors[3].status })
      assert.equal(404, kit.fails("aggregate", mirrors:get("/file")).errors[1].status)
    end)

    it("raises for a bad list, and keeps the old one", function()
      local mirrors = fanout.mirrors({ A })
      for text, urls in pairs({ ["at least one"] = { "" }, ["urls[2]"] = { B, 2 } }) do
        kit.misuse(function()
          mirrors:update(urls)
        end, text)
      end
      assert.equal(A, mirrors:stats()[1].mirror)
    end)
  end)

  describe("with spread", function()
    local SPREAD = { spread = true }

    virtually("shares calls equally among equals, in turn or in a burst", function()
      for _, limit in ipairs({ 1, 30, 300 }) do
        local mirrors, log = three_mirrors({}, SPREAD)
        for _, wins in pairs((load(mirrors, 300, limit))) do
          assert.near(100, wins, 10)
        end
        assert.equal(300, #log)
      end
    end)

    virtually("gives a slow mirror less, and a dead one only probes", function()
      local wins = load(three_mirrors({ { delay = 0.06, body = "ok" } }, SPREAD), 1000, 30)
      assert.is_true(wins[A] > 0 and wins[A] < wins[B] / 3, wins[A])
      local mirrors = three_mirrors({ DEAD }, SPREAD)
      wins = load(mirrors, 1000, 30)
      assert.near(wins[B], wins[C], 50)
      assert.is_true(mirrors:stats()[1].requests <= 10 + 1000 / 25)
    end)

    virtually("counts no load for calls that were cancelled", function()
      local mirrors = three_mirrors({}, SPREAD)
      load(mirrors, 3)
      kit.fails("timeout", fanout.timeout(0.001, mirrors.get, mirrors, "/file"))
      kit.fails("aborted", mirrors:get("/file", { signal = fanout.signal.aborted() }))
      assert.same({ [A] = 4, [B] = 4, [C] = 4 }, (load(mirrors, 12)))
    end)

    virtually("gives a new mirror its share", function()
      local _ = three_mirrors({})
      local mirrors = fanout.mirrors({ A, B }, SPREAD)
      load(mirrors, 100, 10)
      mirrors:update({ A, B, C })
      assert.near(100, load(mirrors, 300, 9)[C], 15)
    end)
  end)

  describe("call", function()
    virtually("hedges any function, and returns the winner's values untouched", function()
      local results = kit.pack(fanout.mirrors({ "one", "two" }):call(function(base)
        fanout.sleep(base == "one" and 10 or 0)
        return { base }, nil, 3
      end))
      assert.same({ n = 3, { "two" }, nil, 3 }, results)
    end)

    virtually("names the winner on a response", function()
      assert.equal(
        B,
        three_mirrors({ DEAD }):call(function(base)
          return http.head(base .. "/file")
        end).mirror
      )
    end)

    virtually("moves on after a raised error, a returned one and a nil", function()
      local answers = { raises = kit.raise_after(0, "bug"), fails = kit.after(0, false, "no") }
      local err = kit.fails(
        "aggregate",
        fanout.mirrors({ "raises", "fails", "nothing" }):call(function(base)
          return (answers[base] or kit.after(0))()
        end)
      )
      assert.same({ "bug", "no" }, { err.attempts[1].error, err.attempts[2].error })
      kit.is_kind("empty", err.attempts[3].error)
    end)
  end)

  it("raises at the caller's line for misuse", function()
    local mirrors = fanout.mirrors({ A })
    for text, call in pairs({
      ["at least one"] = { fanout.mirrors, {} },
      ["urls must be a table"] = { fanout.mirrors, A },
      ["urls[2]"] = { fanout.mirrors, { A, 2 } },
      hedge = { fanout.mirrors, { A }, { hedge = 1 } },
      self = { mirrors.get, "/file" },
      path = { mirrors.get, mirrors },
      stagger = { mirrors.get, mirrors, "/file", { stagger = 1 } },
      sha = { mirrors.download, mirrors, "/file", "file", { sha = "" } },
      ["sent twice"] = { mirrors.get, mirrors, "/file", { body = io.read } },
      split = { mirrors.download, mirrors, "/file", "file", { split = 0 } },
      ["file must be"] = { mirrors.download, mirrors, "/file" },
      ["fn must be"] = { mirrors.call, mirrors, A },
    }) do
      kit.misuse(function()
        call[1](kit.unpack(call, 2))
      end, text)
    end
    assert.same({ true, 0 }, { mirrors:stats()[1].healthy, mirrors:stats()[1].failed })
  end)

  it("raises for an option, a name or a hole in the list", function()
    for text, urls in pairs({
      ["'stagger'"] = { A, B, stagger = 0.1 },
      ["'eu'"] = { eu = A },
      ["item 2 is nil"] = { A, nil, C },
    }) do
      kit.misuse(function()
        fanout.mirrors(urls)
      end, text)
    end
  end)

  virtually("refuses a whole URL as the path", function()
    local mirrors, log = three_mirrors({})
    kit.contains(kit.fails("invalid", mirrors:get(A .. "/file")), "whole URL")
    assert.same({}, kit.fails("invalid", mirrors:download(A .. "/file", "file")).attempts)
    assert.same({}, log)
  end)

  virtually("shows a password nowhere", function()
    testing.http({ [A .. "/*"] = DEAD, [B .. "/*"] = { GOOD, DEAD } })
    local urls =
      { "http://u:secret@a.test", "http://u:secret/@c.test", "http://u:secret@b.test/@x" }
    local mirrors = fanout.mirrors(urls)
    local res = assert(mirrors:get("/file"))
    assert.equal(B .. "/@x", res.mirror)
    for index, shown in ipairs({ A, C, B .. "/@x" }) do
      assert.same({ shown, shown }, { res.attempts[index].mirror, mirrors:stats()[index].mirror })
    end
    assert.is_nil(kit.fails("aggregate", mirrors:get("/file")).message:find("secret"))
  end)

  virtually("shows no query value in a message, an attempt or its stats", function()
    testing.http({ [A .. "/*"] = DEAD, [B .. "/*"] = { status = 500 }, [C .. "/*"] = STALLED })
    local urls = { A .. "/?token=SECRET", B .. "?token=SECRET" }
    local mirrors, stalled = fanout.mirrors(urls), fanout.mirrors({ C .. "?token=SECRET" })
    local path, opts = "/file?key=SECRET", { query = { sign = "SECRET" }, timeout = 1 }
    local shown = { mirrors:stats()[1].mirror }
    for _, set in ipairs({ mirrors, stalled }) do
      for _, err in ipairs({
        select(2, set:get(path, opts)),
        select(2, set:download(path, "/tmp/never-written", opts)),
        (select(2, set:get("/../.." .. path))),
      }) do
        shown[#shown + 1] = err.message
        for _, attempt in ipairs(err.attempts) do
          shown[#shown + 1] = attempt.mirror .. tostring(attempt.error)
        end
      end
    end
    local text = table.concat(shown, "\n")
    assert.is_nil(text:find("SECRET"), text)
    kit.contains(text, "token=")
    kit.contains(text, "mirrors:get /file?key=")
  end)

  virtually("refuses a path that climbs out of the base, and asks nobody", function()
    local mirrors, log = three_mirrors({})
    kit.fails("invalid", mirrors:get("/a/../../admin"))
    kit.fails("invalid", mirrors:download("/%2e%2e/admin", "file"))
    assert.same({}, log)
  end)

  virtually("names the call, the path and a budget that refused", function()
    local _, err = three_mirrors({ DEAD, DEAD, DEAD }):get("/a%20b")
    kit.contains(err, "mirrors:get /a%20b: 3 of 3 mirrors failed; [1] connect")
    _, err = three_mirrors({ DEAD }, { budget = fanout.budget({ reserve = 0 }) }):get("/file")
    kit.contains(err, "1 of 3 mirrors failed, and the budget refused another attempt")
    _, err = three_mirrors({ STALLED, STALLED, STALLED }):call(kit.after(9), { timeout = 1 })
    assert.matches("^mirrors:call .*timed out after 1 s", err.message)
  end)
end)

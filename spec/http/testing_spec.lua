-- testing.http: scripted replies under the real client logic, on the virtual clock.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")
local testing = require("fanout.testing")
local wire = require("spec.support.wire")

describe("testing.http", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  -- Real listeners, so that a request that escapes the script stays here and is noticed.
  local base, other

  before_each(function()
    base = site:url()
    other = other or site:another().origin
  end)

  local function script(reply)
    return testing.http({ [base .. "/*"] = reply })
  end

  local function get(opts)
    return http.get(base .. "/", opts)
  end

  local function outcomes(log)
    local list = {}
    for index, entry in ipairs(log) do
      list[index] = entry.outcome
    end
    return list
  end

  it("replaces the network until its run ends", function()
    kit.run(function()
      script({ body = "scripted" })
      assert.equal("scripted", assert(get()).body)
    end)
    assert.equal(0, site:seen().requests)
    assert.equal("ok", assert(get()).body)
    assert.equal("ok", assert(kit.run(get)).body)
  end)

  it("gives the network back after a run that raised", function()
    kit.raises(kit.run, function()
      script({ body = "scripted" })
      error("failed")
    end)
    assert.equal("ok", assert(get()).body)
  end)

  it("raises outside testing.run", function()
    kit.misuse(function()
      testing.http({})
    end, "testing.run")
  end)

  it(
    "answers 200 with an empty body unless told otherwise",
    kit.virtual(function()
      script({})
      local res = assert(get())
      assert.same({ 200, "", base .. "/" }, { res.status, res.body, res.url })
    end)
  )

  it(
    "answers with a reply's status, headers and body after its delay",
    kit.virtual(function()
      script({
        status = 201,
        headers = { ["X-Thing"] = "1", ["Set-Cookie"] = "a=1" },
        body = "made",
        delay = 20,
      })
      local res = assert(get())
      assert.same({ 201, "made", 20 }, { res.status, res.body, kit.elapsed() })
      assert.same({ "1", { "a=1" } }, { res.headers["x-THING"], res.headers["set-cookie"] })
      assert.near(20, res.elapsed, 1e-6)
    end)
  )

  it(
    "logs each request as the client built it",
    kit.virtual(function()
      fanout.sleep(2)
      local log = script({ delay = 1 })
      fanout.sleep(3)
      local client = http.client({ base_url = base, headers = { ["x-key"] = "k" } })
      assert(client:post("/orders", { query = { a = "b" }, form = { c = "d" } }))
      assert.equal(1, #log)
      local entry = log[1]
      assert.same({ "POST", base .. "/orders?a=b", "c=d" }, { entry.method, entry.url, entry.body })
      assert.same({ "k", "answered" }, { entry.headers["x-key"], entry.outcome })
      assert.near(5, entry.at, 1e-6)
    end)
  )

  it(
    "logs a 500 as answered, an error as failed and a loser as cancelled",
    kit.virtual(function()
      local log = script({ { status = 500 }, { error = "connect" }, { delay = 9 }, { delay = 1 } })
      assert(fanout.any(kit.range(4), function()
        return get()
      end))
      assert.same({ "answered", "failed", "cancelled", "answered" }, outcomes(log))
      assert.equal(1, kit.elapsed())
    end)
  )

  it(
    "prefers a whole URL, and then the longest prefix",
    kit.virtual(function()
      testing.http({
        ["*"] = { body = "any" },
        [base .. "/a*"] = { body = "short" },
        [base .. "/a/b*"] = { body = "long" },
        [base .. "/a/b"] = { body = "whole" },
        [base .. "/x.y*"] = { body = "dotted" },
      })
      local expected =
        { ["/a/b"] = "whole", ["/a/bc"] = "long", ["/a"] = "short", ["/xzy"] = "any" }
      for path, body in pairs(expected) do
        assert.equal(body, assert(http.get(base .. path)).body)
      end
    end)
  )

  it("uses a list in turn, repeats its last reply, and starts over in the next run", function()
    local replies = { { body = "1" }, { body = "2" } }
    for _ = 1, 2 do
      assert.equal(
        "122",
        kit.run(function()
          script(replies)
          return get().body .. get().body .. get().body
        end)
      )
    end
  end)

  it(
    "asks a function",
    kit.virtual(function()
      script(function(request)
        return {
          body = table.concat(
            { request.method, request.url, request.headers.a, request.body },
            " "
          ),
        }
      end)
      local res = assert(http.put(base .. "/x", { headers = { a = "b" }, body = "c" }))
      assert.equal("PUT " .. base .. "/x b c", res.body)
    end)
  )

  it(
    "fails as a reply's `error` says, retryable as for real",
    kit.virtual(function()
      for kind, retryable in pairs({ dns = true, connect = true, network = true, tls = false }) do
        script({ error = kind })
        local err = kit.fails(kind, get())
        assert.same({ base .. "/", retryable }, { err.url, err.retryable })
      end
    end)
  )

  it(
    "takes a POST as sent unless its error came first",
    kit.virtual(function()
      script({ { error = "connect" }, { error = "network" } })
      assert.is_true(kit.fails("connect", http.post(base .. "/")).retryable)
      assert.is_false(kit.fails("network", http.post(base .. "/")).retryable)
    end)
  )

  it("makes the whole run raise for an unmatched URL, whatever catches it", function()
    local hiders = {
      pcall,
      function(fn)
        return fanout.all_settled({ fn })
      end,
      function(fn)
        return fanout.any({ fn, kit.after(1, "fallback") })
      end,
    }
    for _, hide in ipairs(hiders) do
      local err = kit.raises(kit.run, function()
        testing.http({ [base .. "/known"] = {} })
        hide(function()
          return http.get(base .. "/known/not")
        end)
        return true
      end)
      kit.contains(err, base .. "/known/not")
      kit.reports()
    end
    assert.equal(0, site:seen().requests)
  end)

  describe("leaves to the real client", function()
    it(
      "the checks of the request",
      kit.virtual(function()
        local log = script({})
        kit.fails("invalid", get({ headers = { A = "b\r\n" } }))
        assert.equal(0, #log)
      end)
    )

    it(
      "the checks of the answer",
      kit.virtual(function()
        script({
          { status = 429, headers = { ["Retry-After"] = "7" } },
          { body = server.bytes(10) },
        })
        local err = kit.fails("status", get())
        assert.same({ 429, true, 7 }, { err.status, err.retryable, err.retry_after })
        assert(get({ max_body = 10, sha256 = wire.sha256(10) }))
        kit.fails("too_large", get({ max_body = 9 }))
        kit.fails("verify", get({ sha256 = wire.sha256(9) }))
      end)
    )

    it(
      "redirects",
      kit.virtual(function()
        local log = testing.http({
          [base .. "/a"] = { status = 303, headers = { Location = "b" } },
          [base .. "/b"] = { status = 302, headers = { Location = other .. "/c" } },
          [other .. "/c"] = { body = "there" },
        })
        local res = assert(http.post(base .. "/a", { body = "data", headers = { key = "k" } }))
        assert.same({ "there", other .. "/c" }, { res.body, res.url })
        assert.same({ "GET", "k" }, { log[2].method, log[2].headers.key })
        assert.is_nil(log[3].headers.key)
      end)
    )

    it(
      "streams and downloads",
      kit.virtual(function()
        script({ body = "content", delay = 1 })
        assert.equal("content", wire.drain(assert(get({ stream = true }))))
        assert(http.download(base .. "/", site.dir .. "/file"))
        kit.fails(
          "verify",
          http.download(base .. "/", site.dir .. "/bad", { sha256 = wire.sha256(1) })
        )
        assert.same(
          { "content", { "file" } },
          { process.read(site.dir .. "/file"), process.list(site.dir) }
        )
      end)
    )

    it(
      "signals",
      kit.virtual(function()
        local log = script({ delay = 10 })
        kit.fails("timeout", get({ signal = fanout.signal.timeout(2) }))
        assert.same({ 2, { "cancelled" } }, { kit.elapsed(), outcomes(log) })
      end)
    )

    it(
      "a timeout of 30 s for the whole call",
      kit.virtual(function()
        script({ status = 302, headers = { Location = "again" }, delay = 12 })
        assert.is_true(kit.fails("timeout", get()).retryable)
        assert.equal(30, kit.elapsed())
      end)
    )

    it(
      "no idle timeout for a plain call",
      kit.virtual(function()
        script({ delay = 3600 })
        assert(get({ timeout = math.huge }))
      end)
    )

    local long_calls = {
      stream = function(opts)
        opts.stream = true
        local res, err = get(opts)
        return res and wire.drain(res), err
      end,
      download = function(opts)
        return http.download(base .. "/", site.dir .. "/file", opts)
      end,
    }
    for name, call in pairs(long_calls) do
      it(
        "30 s without a byte for a " .. name,
        kit.virtual(function()
          script({ delay = 3600 })
          kit.fails("timeout", call({}))
          -- The clock moves at real speed while a download's file is made and removed.
          assert.near(30.5, kit.elapsed(), 0.5)
        end)
      )

      it(
        "no overall timeout for a " .. name,
        kit.virtual(function()
          script({ delay = 3600 })
          assert(call({ idle_timeout = math.huge }))
        end)
      )
    end
  end)

  it(
    "raises for a field beside a list of replies, and for a status in quotes",
    kit.virtual(function()
      kit.misuse(function()
        testing.http({ [base] = { { status = 503 }, delay = 2 } })
      end, "'delay'; put it in each reply")
      kit.misuse(function()
        testing.http({ [base] = { status = "503" } })
      end, "status must be a number, got a string")
    end)
  )
end)

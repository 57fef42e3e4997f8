-- Deadlines and size limits on real sockets. Their defaults are checked on the virtual clock.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local wire = require("spec.support.wire")

describe("an HTTP call's", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  local MIB = 1024 * 1024

  describe("timeout", function()
    it("ends the wait, closes the socket and names its length and URL", function()
      local url, before = site:url({ stall = "head" }), fanout.now()
      local err = kit.fails("timeout", http.get(url, { timeout = 0.25 }))
      assert.is_true(fanout.now() - before >= 0.25)
      assert.same({ url, true }, { err.url, err.retryable })
      kit.contains(err.message, "0.25")
      kit.contains(err.message, site.upstream.origin)
      site:await({ aborted = 1, open = 0 })
    end)

    it("is not put off by a body that trickles", function()
      kit.fails("timeout", http.get(site:url({ size = 1000, drip = 0.01 }), { timeout = 0.1 }))
    end)

    it("ends a stalled body with no length, which is never a short success", function()
      local url = site:url({ size = 1000, framing = "close", stall = "body" })
      kit.fails("timeout", http.get(url, { timeout = 0.1 }))
    end)

    it("covers `verify`", function()
      local err =
        kit.fails("timeout", http.get(site:url(), { timeout = 0.1, verify = kit.after(5, true) }))
      assert.is_string(err.url)
    end)

    it("may be math.huge, and means zero when negative", function()
      assert(http.get(site:url({ delay = 0.01 }), { timeout = math.huge }))
      kit.fails("timeout", http.get(site:url({ stall = "head" }), { timeout = -1 }))
    end)

    it("does not hand a late answer to the next request", function()
      local origin = site:another()
      assert(http.get(site:url({}, origin)))
      kit.fails(
        "timeout",
        http.get(site:url({ stall = "head", body = "A" }, origin), { timeout = 0.05 })
      )
      site:release()
      assert.equal("B", assert(http.get(site:url({ body = "B" }, origin))).body)
    end)

    it("spares an answer that came while another task held the thread", function()
      local function held(call)
        site:retag()
        local url = site:url({ size = 50000, stall = "head" })
        return fanout.run(function()
          local started = fanout.now()
          local task = fanout.spawn(call, url)
          site:meet({ stalled = 1 })
          site.upstream:release(site.tag)
          site:await({ answered = 1 })
          process.check({ "sleep", tostring(math.max(started + 1.05 - fanout.now(), 0)) })
          return task:wait()
        end)
      end
      local calls = {
        function(url)
          return http.get(url, { timeout = 1, idle_timeout = 1 })
        end,
        function(url)
          return http.get(url, { signal = fanout.signal.timeout(1), verify = type })
        end,
        function(url)
          return fanout.timeout(1, http.get, url)
        end,
        function(url)
          return http.client({ on_done = type }):get(url, { timeout = 1, verify = type })
        end,
        function(url)
          return { body = assert(wire.drain(assert(http.get(url, { timeout = 1, stream = true })))) }
        end,
      }
      for index, call in ipairs(calls) do
        local res, err = held(call)
        assert.equal(50000, res and #res.body, index .. ": " .. tostring(err))
      end
    end)

    it("does not count time in a queue", function()
      local calls = { { delay = 1.1, timeout = 20 }, { timeout = 1 } }
      local responses = assert(fanout.all(calls, function(call)
        return http.get(site:url({ delay = call.delay }), { timeout = call.timeout })
      end, { limit = 1 }))
      assert.same({ 2, 1 }, { #responses, site:seen().peak })
    end)
  end)

  describe("connect_timeout", function()
    it("ends a connect that hangs", function()
      local url, before = site:another({ full = true }).origin .. "/", fanout.now()
      local err = kit.fails("timeout", http.get(url, { connect_timeout = 0.1 }))
      local elapsed = fanout.now() - before
      assert.is_true(elapsed >= 0.1 and elapsed < 9)
      assert.same({ url, true }, { err.url, err.retryable })
    end)

    it("ends a TLS handshake that hangs", function()
      local url = "https://127.0.0.1:" .. site.upstream:listen({ silent = site.tag })
      local before = fanout.now()
      kit.fails("timeout", http.get(url, { connect_timeout = 0.2 }))
      assert.is_true(fanout.now() - before < 9)
      site:await({ open = 0 })
    end)

    it("is over once connected", function()
      assert(http.get(site:url({ delay = 0.4 }, site:another()), { connect_timeout = 0.3 }))
    end)
  end)

  describe("idle_timeout", function()
    for _, phase in ipairs({ "head", "body" }) do
      it("ends a stall in the " .. phase, function()
        local url, before = site:url({ size = 100, stall = phase }), fanout.now()
        assert.is_true(kit.fails("timeout", http.get(url, { idle_timeout = 0.1 })).retryable)
        local elapsed = fanout.now() - before
        assert.is_true(elapsed >= 0.1 and elapsed < 20)
        site:await({ open = 0 })
      end)
    end

    it("starts again with each byte", function()
      local res = assert(http.get(site:url({ size = 60, drip = 0.02 }), { idle_timeout = 1 }))
      assert.equal(60, #res.body)
    end)
  end)

  describe("max_body", function()
    for _, framing in ipairs({ "length", "chunked", "close" }) do
      it("is exact for a body framed by " .. framing, function()
        local url = site:url({ size = 100000, framing = framing })
        assert.equal(100000, #assert(http.get(url, { max_body = 100000 })).body)
        local err = kit.fails("too_large", http.get(url, { max_body = 99999 }))
        assert.same({ url, false }, { err.url, err.retryable })
        kit.contains(err.message, "99999")
      end)
    end

    it("stops an endless body and closes its socket", function()
      kit.fails(
        "too_large",
        http.get(site:url({ size = 2 ^ 40, framing = "chunked" }), { max_body = MIB })
      )
      assert.is_true(site:await({ aborted = 1, open = 0 }).sent < 32 * MIB)
    end)

    it("refuses a declared length without waiting for the body", function()
      local head = wire.raw({ "HTTP/1.1 200 OK", "Content-Length: 1000000000000" }, "x")
      kit.fails("too_large", http.get(site:url({ raw = head, keep = true }), { timeout = 5 }))
    end)

    it("counts decoded bytes", function()
      for tool in pairs(wire.CODINGS) do
        local url = site:compressed(tool, 100000)
        assert(http.get(url, { max_body = 100000 }))
        kit.fails("too_large", http.get(url, { max_body = 99999 }))
      end
    end)

    it("does not count encoded bytes", function()
      assert.equal("tiny", assert(http.get(site:compressed("gzip", "tiny"), { max_body = 4 })).body)
    end)

    it("is 64 MiB by default, and may be lifted", function()
      local function get(size, opts)
        return http.get(site:url({ size = size, framing = "chunked" }), opts)
      end
      assert.equal(64 * MIB, #assert(get(64 * MIB)).body)
      kit.fails("too_large", get(64 * MIB + 1))
      assert.equal(64 * MIB + 1, #assert(get(64 * MIB + 1, { max_body = math.huge })).body)
    end)
  end)
end)

-- Which answers count as failures, what a failure says, and when it may be retried.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local wire = require("spec.support.wire")

describe("an HTTP failure", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  describe("of kind `status`", function()
    it("is any status from 400 up", function()
      for _, status in ipairs({ 200, 299, 304, 399 }) do
        assert.equal(status, assert(http.get(site:url({ status = status }))).status)
      end
      for _, status in ipairs({ 400, 404, 500, 599 }) do
        assert.equal(status, kit.fails("status", http.get(site:url({ status = status }))).status)
      end
    end)

    it("outranks whatever is wrong with the body, in each form of `accept`", function()
      local function only_200(status)
        return status == 200
      end
      local cases = {
        { "verify", {}, { sha256 = wire.sha256(1) } },
        { "too_large", {}, { max_body = 10 } },
        { "too_large", { framing = "chunked" }, { max_body = 10 } },
        { "network", { close = "body" }, {} },
      }
      for _, accept in ipairs({ { 200 }, only_200 }) do
        for _, case in ipairs(cases) do
          local kind, script, opts = case[1], case[2], case[3]
          script.size, script.status, opts.accept = 100, 404, accept
          local err = kit.fails("status", http.get(site:url(script), opts))
          assert.same({ 404, false }, { err.status, err.retryable })
          kit.fails("status", http.download(site:url(script), site.dir .. "/file", opts))
          script.status = 200
          kit.fails(kind, http.get(site:url(script), opts))
        end
      end
    end)

    it("holds the URL and the whole response", function()
      local url = site:url({ status = 404, body = "no such thing", headers = "X-Why: gone" })
      local err = kit.fails("status", http.get(url))
      assert.equal(url, err.url)
      local res = err.response
      assert.same({ 404, "no such thing", "gone" }, { res.status, res.body, res.headers["x-why"] })
      kit.contains(err.message, site.upstream.origin)
    end)

    it("keeps a fast 500 from winning `any`", function()
      local urls =
        { site:url({ status = 500 }), site:url({ after = 2, delay = 0.05, body = "good" }) }
      assert.equal("good", assert(fanout.any(urls, http.get)).body)
    end)

    it("never happens with accept = true", function()
      assert.equal(500, assert(http.get(site:url({ status = 500 }), { accept = true })).status)
    end)

    it("is any status that a list leaves out", function()
      local opts = { accept = { 201, 404 } }
      assert.equal(404, assert(http.get(site:url({ status = 404 }), opts)).status)
      assert.equal(200, kit.fails("status", http.get(site:url(), opts)).status)
    end)

    it("is any status that a function turns down", function()
      local opts = {
        accept = function(status)
          return status == 418
        end,
      }
      assert.equal(418, assert(http.get(site:url({ status = 418 }), opts)).status)
      kit.fails("status", http.get(site:url(), opts))
    end)

    it("has a stream's body too, when a function turns it down", function()
      local opts = { stream = true, accept = kit.after(0, false) }
      assert.equal("ok", kit.fails("status", http.get(site:url(), opts)).response.body)
      local err = kit.fails("status", http.get(site:url({ size = 2 ^ 40 }), opts))
      assert.equal(1024 * 1024, #err.response.body)
    end)

    it("is retryable for 408, 429, 500, 502, 503 and 504 alone", function()
      local retryable = {}
      for _, status in ipairs({ 400, 401, 404, 408, 409, 425, 429, 500, 501, 502, 503, 504, 505 }) do
        local err = kit.fails("status", http.get(site:url({ status = status })))
        assert.is_boolean(err.retryable)
        retryable[#retryable + 1] = err.retryable and status or nil
      end
      assert.same({ 408, 429, 500, 502, 503, 504 }, retryable)
    end)
  end)

  describe("has retry_after", function()
    local function retry_after(value)
      local url = site:url({ status = 503, headers = value and "Retry-After: " .. value })
      return kit.fails("status", http.get(url)).retry_after
    end

    it("from a number of seconds", function()
      assert.same({ 120, 0 }, { retry_after("120"), retry_after("0") })
    end)

    it("from a date", function()
      assert.near(3600, retry_after(os.date("!%a, %d %b %Y %H:%M:%S GMT", os.time() + 3600)), 10)
    end)

    it("as servers write it", function()
      for value, seconds in pairs({ ["2.0"] = 2, ["0.25"] = 0.25, [".5"] = 0.5, ["5, 5"] = 5 }) do
        assert.equal(seconds, retry_after(value))
      end
      local later = os.time() + 3600
      for _, value in ipairs({
        os.date("!%Y-%m-%dT%H:%M:%S.000Z", later),
        os.date("!%d %b %Y %H:%M:%S GMT", later),
        later,
      }) do
        assert.near(3600, retry_after(value), 30)
      end
    end)

    it("by the server's own clock", function()
      local value = "Sun, 06 Nov 1994 08:49:37 GMT\r\nDate: Sun, 06 Nov 1994 08:49:30 GMT"
      assert.equal(7, retry_after(value))
    end)

    it("of zero for a date that has passed", function()
      assert.equal(0, retry_after("Sun, 06 Nov 1994 08:49:37 GMT"))
    end)

    it("that does not wrap around for a huge number", function()
      assert.is_true(retry_after("99999999999999999999999") >= 3600)
    end)

    it("only when the header is well formed", function()
      assert.is_nil(retry_after(nil))
      for _, value in ipairs({ "-3", "soon", "", "0x10", "1e3", "5 minutes", "inf" }) do
        assert.is_nil(retry_after(value), value)
      end
    end)
  end)

  describe("of kind `verify`", function()
    it("is a body with another SHA-256", function()
      local url, sum = site:url({ size = 300000 }), wire.sha256(300000)
      assert.equal(300000, #assert(http.get(url, { sha256 = sum })).body)
      assert(http.get(url, { sha256 = sum:upper() }))
      local err = kit.fails("verify", http.get(url, { sha256 = wire.sha256(299999) }))
      assert.same({ url, false }, { err.url, err.retryable })
    end)

    it("is checked for an empty body too", function()
      assert(http.get(site:url({ size = 0 }), { sha256 = wire.sha256(0) }))
      kit.fails("verify", http.get(site:url({ size = 0 }), { sha256 = wire.sha256(1) }))
    end)

    it("is checked on the decoded body", function()
      assert(http.get(site:compressed("gzip", 5000), { sha256 = wire.sha256(5000) }))
    end)

    it("comes after the check of the status", function()
      kit.fails(
        "status",
        http.get(site:url({ status = 404 }), { sha256 = wire.sha256(1), verify = error })
      )
    end)

    it("is a nil or false result of `verify`, which may wait", function()
      local function get(verdict)
        return http.get(site:url({ body = "signed" }), {
          verify = function(res)
            assert.equal("signed", res.body)
            fanout.sleep(0.001)
            return verdict
          end,
        })
      end
      assert.equal("signed", assert(get(true)).body)
      assert.is_false(kit.fails("verify", get(false)).retryable)
      assert.is_string(kit.fails("verify", get(nil)).url)
    end)

    it("lets the mirror with the right bytes beat a faster one with wrong bytes", function()
      local sum, failures = wire.sha256(1000), {}
      local mirrors = { site:url({ body = "wrong" }), site:url({ size = 1000, stall = "head" }) }
      local res = assert(fanout.any(mirrors, function(url, index)
        local answer, err = http.get(url, { sha256 = sum })
        failures[index] = err
        if err then
          site:release()
        end
        return answer, err
      end))
      assert.equal(mirrors[2], res.url)
      kit.is_kind("verify", failures[1])
    end)
  end)

  it("is not made of what `accept` or `verify` raises, which passes unchanged", function()
    local thrown = {}
    local function throw()
      error(thrown)
    end
    assert.equal(thrown, kit.raises(http.get, site:url(), { accept = throw }))
    assert.equal(thrown, kit.raises(http.get, site:url(), { verify = throw }))
  end)

  it("is `connect` when the connection is refused", function()
    local closed = site:another({ refuse = true })
    local err = kit.fails("connect", http.get(closed.origin .. "/page"))
    assert.same({ closed.origin .. "/page", true }, { err.url, err.retryable })
    kit.contains(err.message, closed.origin .. "/page")
  end)

  describe("of a request that is not idempotent", function()
    for _, name in ipairs({ "post", "patch" }) do
      for _, ending in ipairs({ "close", "reset" }) do
        it(
          ("follows one %s when a reused connection ends by %s"):format(name:upper(), ending),
          function()
            local origin = site:another()
            assert(http.get(site:url({}, origin)))
            local url = site:url({ [ending] = "head", times = 2 }, origin)
            assert.is_false(kit.fails("network", http[name](url, { body = "pay" })).retryable)
            local seen = site:seen()
            assert.same({ 2, 1 }, { seen.requests, seen.connections })
          end
        )
      end
    end

    it("is retryable if the request was never sent", function()
      local refused, full = site:another({ refuse = true }), site:another({ full = true })
      assert.is_true(kit.fails("connect", http.post(refused.origin)).retryable)
      assert.is_true(kit.fails("timeout", http.post(full.origin, { timeout = 0.05 })).retryable)
    end)

    it("is retryable for a 429 and no other status", function()
      assert.is_true(kit.fails("status", http.post(site:url({ status = 429 }))).retryable)
      for _, status in ipairs({ 408, 500, 502, 503, 504 }) do
        assert.is_false(kit.fails("status", http.post(site:url({ status = status }))).retryable)
      end
    end)

    it("is not retryable after a timeout once the request was sent", function()
      local err = kit.fails("timeout", http.post(site:url({ stall = "head" }), { timeout = 1 }))
      site:await({ requests = 1 })
      assert.is_false(err.retryable)
    end)

    it("is not retryable when it comes from the GET that a 303 led to", function()
      local targets = {
        site:url({ status = 503 }),
        site:url({ status = 429 }),
        site:another({ refuse = true }).origin,
      }
      for _, target in ipairs(targets) do
        local _, err = http.post(site:url({ status = 303, redirect = target }), { body = "pay" })
        assert.is_false(err.retryable, target)
      end
    end)

    it("does not come from a connection that the server closed while it was idle", function()
      local origin = site:another()
      assert(http.get(site:url({ close = "end" }, origin)))
      site:await({ open = 0 })
      assert(http.post(site:url({}, origin), { body = "pay" }))
      assert.equal(2, site:seen().requests)
    end)
  end)

  it("is retryable for PUT and DELETE as for GET", function()
    for _, name in ipairs({ "put", "delete" }) do
      assert.is_true(kit.fails("status", http[name](site:url({ status = 503 }))).retryable)
      assert.is_true(kit.fails("network", http[name](site:url({ reset = "head" }))).retryable)
    end
  end)

  it("is spared a GET whose reused connection dies before any answer", function()
    local origin = site:another()
    assert(http.get(site:url({}, origin)))
    assert.equal("ok", assert(http.get(site:url({ close = "head", times = 2 }, origin))).body)
  end)

  describe("never shows a credential", function()
    local function signed(url)
      return (url:gsub("//", "//alice:hunter2@", 1))
    end

    local function discreet(kind, res, err)
      kit.fails(kind, res, err)
      assert.not_matches("hunter2", tostring(err) .. err.message .. (err.url or ""))
    end

    it("from the URL", function()
      discreet("status", http.get(signed(site:url({ status = 401 }))))
      discreet("network", http.get(signed(site:url({ reset = "head" }))))
      discreet("connect", http.get(signed(site:another({ refuse = true }).origin)))
      discreet("timeout", http.get(signed(site:url({ stall = "head" })), { timeout = 0.02 }))
      discreet("too_large", http.get(signed(site:url()), { max_body = 1 }))
      discreet("verify", http.get(signed(site:url()), { sha256 = wire.sha256(1) }))
      discreet("redirect", http.get(signed(site:url({ hops = 2 })), { redirects = 1 }))
    end)

    it("from a URL that is refused", function()
      local address = "127.0.0.1:" .. site.upstream.port
      discreet("invalid", http.get("ftp://alice:hunter2@" .. address))
      discreet("invalid", http.get("alice:hunter2@" .. address))
      discreet("invalid", http.get("http://alice:hunter2@127.0.0.1:99999/"))
      discreet("invalid", http.get(signed(site:url()) .. "/\n/"))
    end)

    it("from a header that is refused", function()
      discreet(
        "invalid",
        http.get(site:url(), { headers = { Authorization = "Bearer hunter2\n" } })
      )
    end)

    it("from the proxy's URL", function()
      local proxy = signed(site:another({ refuse = true }).origin)
      discreet("connect", http.get(site:url(), { proxy = proxy }))
    end)
  end)
end)

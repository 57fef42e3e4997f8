-- Responses as servers really send them, whole and broken.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")
local wire = require("spec.support.wire")

describe("an HTTP response", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  local function get_raw(lines, body)
    return http.get(site:url({ raw = wire.raw(lines, body) }))
  end

  it("has a status, headers, a body, its URL, a version and the time it took", function()
    local url = site:url({ status = 201, body = "a\0b", headers = "X-Thing: 1", delay = 0.05 })
    local before = fanout.now()
    local res = assert(http.get(url))
    assert.same({ 201, "a\0b", url, 1.1 }, { res.status, res.body, res.url, res.version })
    assert.equal("1", res.headers["x-thing"])
    assert.is_true(res.elapsed >= 0.05 and res.elapsed <= fanout.now() - before)
  end)

  it("has the status line's phrase, and its headers as they came if asked", function()
    local raw = wire.raw({ "HTTP/1.1 200 Quite Fine", "X-a: 1", "x-A: 2", "\tmore" })
    local res = assert(http.get(site:url({ raw = raw }), { raw_headers = true }))
    assert.same({ "Quite Fine", { "X-a", "1", "x-A", "2 more" } }, { res.reason, res.raw_headers })
  end)

  describe("headers", function()
    local function headers(lines)
      return assert(http.get(site:url({ headers = lines }))).headers
    end

    it("have lower-case names, and are looked up in any case", function()
      local found = headers({ "X-Mixed-Case: Value" })
      assert.equal("Value", found["X-MIXED-case"])
      assert.is_nil(found["X-Absent"])
      assert.is_nil(found[1])
      local listed = {}
      for name, value in pairs(found) do
        listed[name] = value
      end
      assert.same({ ["x-mixed-case"] = "Value", ["content-length"] = "2" }, listed)
    end)

    it("are joined when repeated", function()
      assert.equal("a, b, c", headers({ "Vary: a", "X: y", "vary: b", "VARY: c" }).vary)
    end)

    it("give set-cookie as a list, even of one", function()
      local dated = "a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT"
      assert.same({ dated }, headers({ "Set-Cookie: " .. dated })["set-cookie"])
      assert.same({ "a=1", "b=2" }, headers({ "Set-Cookie: a=1", "set-cookie: b=2" })["Set-Cookie"])
    end)

    it("may be empty, padded or hold colons", function()
      local found = headers({ "A:", "B: \t padded \t ", "C:tight", "D: 12:30:00", "E: é" })
      assert.same(
        { "", "padded", "tight", "12:30:00", "é" },
        { found.a, found.b, found.c, found.d, found.e }
      )
    end)

    it("are unfolded", function()
      local found = headers({ "X-Long: one", "\t two: three", "X-Next: 1" })
      assert.same({ "one two: three", "1" }, { found["x-long"], found["x-next"] })
    end)

    it("may be many and long", function()
      local lines = { "X-Long: " .. ("x"):rep(20000) }
      for index = 1, 300 do
        table.insert(lines, ("X-%d: %d"):format(index, index))
      end
      local found = headers(lines)
      assert.same({ 20000, "1", "300" }, { #found["x-long"], found["x-1"], found["x-300"] })
    end)

    it("come from the final answer, not from a 1xx before it", function()
      local final = wire.raw({ "HTTP/1.1 200 OK", "Link: final", "Content-Length: 2" }, "ok")
      local hints = wire.raw({ "HTTP/1.1 103 Early Hints", "Link: early", "X-Early: 1" }, final)
      local res = assert(get_raw({ "HTTP/1.1 100 Continue" }, hints))
      assert.same({ 200, "ok", "final" }, { res.status, res.body, res.headers.link })
      assert.is_nil(res.headers["x-early"])
    end)

    it("have their trailers apart, with raw_headers", function()
      local raw = wire.raw(
        { "HTTP/1.1 200 OK", "Transfer-Encoding: chunked" },
        "2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n"
      )
      local url = site:url({ raw = raw })
      assert.same({ "X-Sum", "1" }, assert(http.get(url, { raw_headers = true })).raw_trailers)
      local res = assert(http.get(url, { raw_headers = true, stream = true }))
      assert.same({ "ok", { "X-Sum", "1" } }, { wire.drain(res), res.raw_trailers })
    end)

    it("are not changed by trailers", function()
      local head = { "HTTP/1.1 200 OK", "Transfer-Encoding: chunked", "Content-Type: text/plain" }
      local res = assert(get_raw(head, "2;note=1\r\nok\r\n0\r\nContent-Type: text/html\r\n\r\n"))
      assert.same({ "ok", "text/plain" }, { res.body, res.headers["content-type"] })
    end)
  end)

  describe("body", function()
    for _, framing in ipairs({ "length", "chunked", "close" }) do
      it("is whole when framed by " .. framing, function()
        for _, size in ipairs({ 0, 1, 1000003 }) do
          local res = assert(http.get(site:url({ size = size, framing = framing })))
          assert.is_true(res.body == server.bytes(size))
        end
      end)
    end

    it("is read from HTTP/1.0", function()
      local res = assert(get_raw({ "HTTP/1.0 200 OK" }, "old"))
      assert.same({ "old", 1.0 }, { res.body, res.version })
    end)

    it("is read after bare line feeds and no reason phrase", function()
      local res =
        assert(http.get(site:url({ raw = "HTTP/1.1 200 \nA: b\nContent-Length: 2\n\nok" })))
      assert.same({ "ok", "b" }, { res.body, res.headers.a })
    end)

    it("is empty for HEAD, 204 and 304, and the connection goes on", function()
      local origin = site:another()
      local res = assert(http.head(site:url({ size = 2 ^ 30 }, origin)))
      assert.same({ "", "1073741824" }, { res.body, res.headers["content-length"] })
      assert.equal("", assert(http.get(site:url({ status = 204 }, origin))).body)
      local unchanged = site:url({ status = 304, headers = "Content-Length: 1073741824" }, origin)
      assert.equal("", assert(http.get(unchanged)).body)
      assert.equal("ok", assert(http.get(site:url({}, origin))).body)
      assert.equal(1, site:seen().connections)
    end)

    for tool, coding in pairs(wire.CODINGS) do
      it("is asked for and decoded as " .. tool, function()
        local res = assert(http.get((site:compressed(tool, 300000))))
        assert.is_true(res.body == server.bytes(300000))
        kit.contains(site:last().headers["accept-encoding"], coding)
      end)

      it("loses the headers of its " .. tool .. " form, unless decode = false", function()
        local url, file = site:compressed(tool, 12000)
        for _, stream in ipairs({ false, true }) do
          local res = assert(http.get(url, { stream = stream, raw_headers = true }))
          assert.same({ {}, {} }, { res.headers, res.raw_headers })
          res:close()
          res = assert(http.get(url, { stream = stream, decode = false }))
          local body = res.body or wire.drain(res)
          assert.equal(process.read(file), body)
          assert.same(
            { ["content-encoding"] = coding, ["content-length"] = tostring(#body) },
            res.headers
          )
          assert.equal("identity", site:last().headers["accept-encoding"])
        end
      end)

      it("is a failure when its " .. tool .. " data ends early", function()
        local whole = process.read((select(2, site:compressed(tool, 300000))))
        for _, size in ipairs({ math.floor(#whole * 0.7), #whole - 1 }) do
          local script = { body = whole:sub(1, size), headers = "Content-Encoding: " .. coding }
          local res, err = http.get(site:url(script))
          kit.fails("network", res and #res.body, err)
        end
      end)
    end

    describe("is decoded from", function()
      local cases = {
        { "one coding on top of another", "gzip, br", "printf text | gzip | brotli" },
        { "gzip in several members", "gzip", "printf te | gzip; printf xt | gzip" },
        { "zstd in several frames", "zstd", "printf te | zstd; printf xt | zstd" },
        { "deflate with no wrapper", "deflate", "printf text | gzip | tail -c +11 | head -c -8" },
        { "a coding named in upper case", "GZIP", "printf text | gzip" },
        { "identity", "identity", "printf text" },
      }
      for _, case in ipairs(cases) do
        it(case[1], function()
          local script =
            { body = process.check(case[3]), headers = "Content-Encoding: " .. case[2] }
          assert.equal("text", assert(http.get(site:url(script))).body)
          script.drip = 0.001
          assert.equal("text", assert(http.get(site:url(script))).body)
        end)
      end
    end)

    it("is left as it is, with its header, in a coding that is unknown", function()
      local res = assert(http.get(site:url({ body = "text", headers = "Content-Encoding: utf-8" })))
      assert.same({ "text", "utf-8" }, { res.body, res.headers["content-encoding"] })
    end)

    it("is asked for uncompressed by Range and HEAD, and a range is never decoded", function()
      local url = site:url({ status = 206, body = "piece", headers = "Content-Encoding: gzip" })
      local res = assert(http.get(url, { headers = { Range = "bytes=5-9" } }))
      assert.same({ "piece", "gzip" }, { res.body, res.headers["content-encoding"] })
      assert(http.head(site:url()))
      for _, request in ipairs(site:seen().log) do
        assert.equal("identity", request.headers["accept-encoding"])
      end
    end)

    it("is decoded in an error's response, and on the scripted network", function()
      local packed = process.check("printf text | gzip")
      local url = site:url({ status = 500, body = packed, headers = "Content-Encoding: gzip" })
      assert.equal("text", kit.fails("status", http.get(url)).response.body)
      local res = kit.run(function()
        require("fanout.testing").http({
          [url] = { body = packed, headers = { ["Content-Encoding"] = "gzip" } },
        })
        return http.get(url)
      end)
      assert.same({ "text", {} }, { res.body, res.headers })
    end)

    it("is decoded in slices, between which other tasks run", function()
      local size, turns = 16 * 1024 * 1024, 0
      local packed = process.read((select(2, site:compressed("gzip", size))))
      local res = kit.run(function()
        require("fanout.testing").http({
          ["*"] = { body = packed, headers = { ["Content-Encoding"] = "gzip" } },
        })
        return fanout.race({
          function()
            return http.get(site:url())
          end,
          function()
            repeat
              fanout.sleep(0)
              turns = turns + 1
            until turns == 1000
          end,
        })
      end)
      assert.is_true(res.body == server.bytes(size) and turns >= 8)
      assert.equal(size, #assert(http.get((site:compressed("gzip", size)))).body)
    end)

    it("may be empty although it names a coding", function()
      local headers = "Content-Encoding: gzip"
      assert.equal("", assert(http.head(site:url({ size = 10, headers = headers }))).body)
      assert.equal("", assert(http.get(site:url({ size = 0, headers = headers }))).body)
    end)

    it("is a failure when it is not the gzip that it claims to be", function()
      local res, err = http.get(site:url({ headers = "Content-Encoding: gzip", size = 100 }))
      assert.is_nil(res)
      assert.is_true(fanout.is_error(err))
    end)
  end)

  describe("json()", function()
    it("decodes the body", function()
      local res = assert(http.get(site:url({ body = '{"a":[1,"two",{"b":false}]}' })))
      assert.same({ a = { 1, "two", { b = false } } }, res:json())
    end)

    it("builds only the values that are picked", function()
      local res = assert(http.get(site:url({ body = '{"user":{"name":"a"},"list":[1,2]}' })))
      assert.same(
        { name = "a", last = 2 },
        res:json({ name = "/user/name", last = "/list/1", no = "/no" })
      )
    end)

    it("returns `invalid` for a body that is not JSON", function()
      for _, body in ipairs({ "<html>", "", '{"a":', "{} trailing", "0x10", "NaN" }) do
        kit.fails("invalid", assert(http.get(site:url({ body = body }))):json())
      end
    end)
  end)

  describe("is a `network` failure, never a short body, when", function()
    local cases = {
      ["the server closes without a word"] = { close = "head" },
      ["the server resets without a word"] = { reset = "head" },
      ["the body is shorter than its length"] = { size = 1000, close = "body" },
      ["the last chunk is missing"] = { size = 1000, close = "body", framing = "chunked" },
      ["a body with no length is reset"] = { size = 1000, reset = "body", framing = "close" },
      ["the head ends within a line"] = { raw = "HTTP/1.1 200 OK\r\nContent-Le" },
      ["the head ends between lines"] = { raw = "HTTP/1.1 200 OK\r\nServer: x\r\n" },
      ["only a 1xx arrives"] = { raw = "HTTP/1.1 100 Continue\r\n\r\n" },
      ["the answer is not HTTP"] = { raw = "SSH-2.0-Server\r\n" },
      ["a chunk's size is no number"] = {
        raw = wire.raw(
          { "HTTP/1.1 200 OK", "Transfer-Encoding: chunked" },
          "zz\r\nok\r\n0\r\n\r\n"
        ),
      },
    }
    for name, script in pairs(cases) do
      it(name, function()
        local url = site:url(script)
        local err = kit.fails("network", http.get(url))
        assert.same({ url, true }, { err.url, err.retryable })
        kit.contains(err.message, site.upstream.origin)
      end)
    end
  end)

  it("is refused when its head never ends", function()
    local head = "HTTP/1.1 200 OK\r\n" .. ("X-Filler: " .. ("x"):rep(1000) .. "\r\n"):rep(4000)
    process.write(site.dir .. "/head", head)
    local url = site:url({ file = site.dir .. "/head", framing = "none", stall = "end" })
    local res, err = http.get(url, { timeout = 10 })
    assert.is_nil(res)
    assert.is_true(err.kind == "too_large" or err.kind == "network", tostring(err))
    site:await({ open = 0 })
  end)
end)

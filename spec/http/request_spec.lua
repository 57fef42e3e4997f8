-- What goes onto the wire for each call and option, and what is refused before it does.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")
local wire = require("spec.support.wire")

describe("an HTTP request", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  local function fields(text)
    local found = {}
    for name, value in text:gsub("+", " "):gmatch("([^&=]*)=([^&]*)") do
      local function unescape(part)
        return (
          part:gsub("%%(%x%x)", function(hex)
            return string.char(tonumber(hex, 16))
          end)
        )
      end
      table.insert(found, unescape(name) .. " is " .. unescape(value))
    end
    table.sort(found)
    return found
  end

  describe("method", function()
    for _, name in ipairs({ "get", "head", "post", "put", "patch", "delete" }) do
      it("is " .. name:upper() .. " for http." .. name, function()
        assert.equal(200, assert(http[name](site:url())).status)
        assert.equal(name:upper(), site:last().method)
      end)
    end

    it("is any token for http.request, and GET unless given", function()
      assert(http.request({ method = "PROPFIND", url = site:url(), body = "<all/>" }))
      assert.same({ "PROPFIND", "<all/>" }, { site:last().method, site:last().body })
      assert(http.request({ url = site:url() }))
      assert.equal("GET", site:last().method)
    end)

    it("expects no body when http.request is given HEAD", function()
      local res = assert(http.request({ method = "HEAD", url = site:url({ size = 10 }) }))
      assert.equal("", res.body)
    end)

    it("is refused when it would break the request line", function()
      for _, method in ipairs({ "GET / HTTP/1.1\r\nX: y", "GET\n", "GE T", "GET\0X", "" }) do
        kit.fails("invalid", http.request({ method = method, url = site:url() }))
      end
      assert.equal(0, site:seen().requests)
    end)
  end)

  it("ignores a second argument of get and head that is no table, so they map", function()
    local urls = { site:url({ body = "a" }), site:url({ body = "b" }) }
    local responses = assert(fanout.pool(2):map(urls, http.get))
    assert.same({ "a", "b" }, { responses[1].body, responses[2].body })
    assert.equal(200, assert(fanout.all({ only = urls[1] }, http.head)).only.status)
  end)

  it("leaves the caller's tables as they were", function()
    local function options()
      return { headers = { ["X-One"] = "1" }, query = { a = "b" }, form = { c = "d" } }
    end
    local opts = options()
    assert(http.post(site:url({ hops = 1 }), opts))
    assert.same(options(), opts)
  end)

  it("carries nothing over from the request before it", function()
    local url = site:url():gsub("//", "//user:secret@")
    assert(http.patch(url, { body = "data", headers = { ["X-Secret"] = "1" }, max_body = 2 }))
    assert(http.head(site:url()))
    assert.equal("longer", assert(http.get(site:url({ body = "longer" }))).body)
    local request = site:last()
    assert.same({ "GET", "" }, { request.method, request.body })
    for _, name in ipairs({ "x-secret", "authorization", "content-length", "content-type" }) do
      assert.is_nil(request.headers[name], name)
    end
  end)

  it("keeps no cookies", function()
    assert(http.get(site:url({ headers = "Set-Cookie: session=1; Path=/" })))
    assert(http.get(site:url()))
    assert.is_nil(site:last().headers.cookie)
  end)

  describe("headers", function()
    it("are sent as given, numbers and empty values included", function()
      local headers = { ["X-Text"] = 'a; b="c"', ["X-Count"] = 42, ["X-Empty"] = "" }
      assert(http.get(site:url(), { headers = headers }))
      local seen = site:last().headers
      assert.same({ 'a; b="c"', "42", "" }, { seen["x-text"], seen["x-count"], seen["x-empty"] })
    end)

    it("keep every digit of a number", function()
      local headers = { id = 1700000000123456, whole = 6 / 2, time = 1700000000.123456 }
      assert(http.get(site:url(), { headers = headers }))
      local seen = site:last().headers
      assert.same(
        { "1700000000123456", "3", "1700000000.123456" },
        { seen.id, seen.whole, seen.time }
      )
    end)

    it("replace the client's own, in any case", function()
      local headers = { ["user-agent"] = "mine", ACCEPT = "text/csv", Host = "virtual.test" }
      assert(http.get(site:url(), { headers = headers }))
      local seen = site:last().headers
      assert.same(
        { "mine", "text/csv", "virtual.test" },
        { seen["user-agent"], seen.accept, seen.host }
      )
    end)

    it("cannot misstate the length of the body", function()
      for _, headers in ipairs({ { ["Content-Length"] = "2" }, { ["Content-Length"] = "99" } }) do
        assert(http.post(site:url(), { body = "whole", headers = headers, timeout = 5 }))
        assert.equal("whole", site:last().body)
      end
    end)

    it("are refused with CR, LF or NUL in a name or a value", function()
      for _, byte in ipairs({ "\r", "\n", "\0", "\r\n" }) do
        local text = "a" .. byte .. "X-Injected: 1"
        kit.fails("invalid", http.get(site:url(), { headers = { ["X-Name"] = text } }))
        kit.fails("invalid", http.get(site:url(), { headers = { [text] = "value" } }))
      end
      assert.equal(0, site:seen().requests)
    end)

    it("are refused with a name that is no token", function()
      for _, name in ipairs({ "", "Two Words", "Name: value" }) do
        kit.fails("invalid", http.get(site:url(), { headers = { [name] = "value" } }))
      end
    end)
  end)

  describe("query", function()
    it("keeps names and values as text", function()
      local query = { ["a b&c"] = "d=e&f+g#h%20?", word = "żółć\0\r\n", count = 3 }
      assert(http.get(site:url(), { query = query }))
      assert.same(
        { "a b&c is d=e&f+g#h%20?", "count is 3", "word is żółć\0\r\n" },
        fields(site:last().query)
      )
    end)

    it("adds to the URL's own, ahead of a fragment", function()
      assert(http.get(site:url() .. "/page?a=1#part", { query = { b = "2" } }))
      assert.same({ "/page", "a=1&b=2" }, { site:last().path, site:last().query })
    end)

    it("repeats a name for a list", function()
      assert(http.get(site:url(), { query = { id = { 1, 2 } } }))
      assert.equal("id=1&id=2", site:last().query)
    end)

    it("keeps every digit of a large number", function()
      assert(http.get(site:url(), { query = { id = 1234567890123456 } }))
      assert.equal("id=1234567890123456", site:last().query)
    end)

    it("names a number that has no digits", function()
      assert(http.get(site:url(), { query = { a = math.abs(0 / 0), b = -math.huge } }))
      assert.equal("a=nan&b=-inf", site:last().query)
    end)

    it("changes nothing when empty", function()
      assert(http.get(site:url() .. "/page", { query = {} }))
      assert.matches("/page$", site:last().target)
    end)
  end)

  describe("body", function()
    it("is sent byte for byte, and is not called a form", function()
      for _, name in ipairs({ "post", "put", "patch", "delete" }) do
        assert(http[name](site:url(), { body = "a\0b\r\n\255" }))
        local request = site:last()
        assert.same({ name:upper(), "a\0b\r\n\255" }, { request.method, request.body })
        assert.not_equal("application/x-www-form-urlencoded", request.headers["content-type"])
      end
    end)

    it("has length 0 on a POST or PUT without one", function()
      for _, name in ipairs({ "post", "put" }) do
        assert(http[name](site:url()))
        assert.equal("0", site:last().headers["content-length"])
      end
    end)

    it("is sent without waiting for 100 Continue when it is large", function()
      local body = server.bytes(3 * 1024 * 1024)
      assert.is_true(body == assert(http.post(site:url({ echo = true }), { body = body })).body)
      assert.is_nil(site:last().headers.expect)
    end)

    it("outlives the caller's last reference to it", function()
      local size = 8 * 1024 * 1024
      local res = assert(fanout.run(function()
        local opts = { body = server.bytes(size) }
        local task = fanout.spawn(http.post, site:url({ stall = "upload", echo = true }), opts)
        site:meet({ stalled = 1 })
        opts.body = nil
        kit.memory()
        site:release()
        return task:wait()
      end))
      assert.is_true(res.body == server.bytes(size))
    end)

    it("is encoded from `form`", function()
      assert(http.post(site:url(), { form = { name = "a&b=c d+e", age = 7 } }))
      local request = site:last()
      assert.equal("application/x-www-form-urlencoded", request.headers["content-type"])
      assert.same({ "age is 7", "name is a&b=c d+e" }, fields(request.body))
    end)

    it("is encoded from `json`", function()
      local value = { text = 'a "b"\n', list = { 1, 2.5, true }, nested = { key = "żółć" } }
      local res = assert(http.post(site:url({ echo = true }), { json = value }))
      assert.same(value, res:json())
      assert.matches("^application/json", site:last().headers["content-type"])
    end)

    it("keeps every digit of a large number in `json`", function()
      assert(http.post(site:url(), { json = { id = 1234567890123456 } }))
      assert.equal('{"id":1234567890123456}', site:last().body)
    end)

    it("writes a large round number in `json` without an exponent", function()
      assert(http.post(site:url(), { json = { 1700000000123400, -1e14 } }))
      assert.equal("[1700000000123400,-100000000000000]", site:last().body)
    end)

    it("may be the JSON value false", function()
      assert(http.post(site:url(), { json = false }))
      assert.equal("false", site:last().body)
    end)

    it("has the caller's content type over the implied one", function()
      assert(http.post(site:url(), { form = { a = 1 }, headers = { ["content-TYPE"] = "text/x" } }))
      assert.equal("text/x", site:last().headers["content-type"])
    end)
  end)

  describe("URL", function()
    it("may have spaces and non-ASCII text, and keeps its escapes", function()
      assert(http.get(site:url() .. "/my file/é%2F.txt?q=a b&r=é%26"))
      local request = site:last()
      assert.equal("/MY%20FILE/%C3%A9%2F.TXT", request.path:upper())
      assert.same({ "q is a b", "r is é&" }, fields(request.query))
      assert.is_nil(request.target:find("[ \128-\255]"))
    end)

    it("is sent the same whatever the request before it was", function()
      local targets = {
        { "/a/b?x=1&y=/2?", "/a/b?x=1&y=/2?" },
        { "/a?x=1+2", "/a?x=1+2" },
        { "/plain", "/plain" },
        { "", "" },
        { "?only=query", "?only=query" },
        { "//double//", "//double//" },
        { "/a/../b/./c", "/b/c" },
        { "/signed?key=%2F%2f", "/signed?key=%2F%2f" },
        { "/{a}|[b]^;c=@d?{e}|f", "/{a}|[b]^;c=@d?{e}|f" },
      }
      for _, before in ipairs({ "/earlier", "/earlier?z=9" }) do
        for _, target in ipairs(targets) do
          assert(http.get(site:url() .. before))
          assert(http.get(site:url() .. target[1]))
          assert.equal(site:url() .. target[2], site.upstream.origin .. site:last().target)
        end
      end
      for _, no_path in ipairs({ "", "?only=query" }) do
        assert(http.get(site:url({ body = "earlier" })))
        assert.equal("ok", assert(http.get(site.upstream.origin .. no_path)).body)
      end
    end)

    it("may have an upper-case scheme", function()
      assert.equal("ok", assert(http.get((site:url():gsub("^http", "HTTP")))).body)
    end)

    it("may have no path", function()
      assert.equal("ok", assert(http.get(site.upstream.origin)).body)
    end)

    it("may name an IPv6 address", function()
      local host = "[::1]:" .. site.upstream:listen({ host = "::1" })
      assert(http.get("http://" .. host .. server.path(site:script())))
      assert.equal(host, site:last().headers.host)
    end)

    it("gives its user and password as basic authentication", function()
      assert(http.get((site:url():gsub("//", "//user:p%%40ss@"))))
      assert.equal("Basic dXNlcjpwQHNz", site:last().headers.authorization)
    end)

    it("is refused unless its scheme is http or https", function()
      process.write(site.dir .. "/private", "private")
      kit.fails("invalid", http.get("file://" .. site.dir .. "/private"))
      local address = "127.0.0.1:" .. site.upstream:listen({ silent = site.tag })
      for _, prefix in ipairs({ "gopher://", "ftp://", "dict://", "ws://", "//", "" }) do
        kit.fails("invalid", http.get(prefix .. address .. "/1x", { timeout = 2 }))
      end
      assert.equal(0, site:seen().connections)
    end)

    it("is refused with CR, LF or NUL in it, never cut short", function()
      for _, ending in ipairs({ "/a\r\nX-Injected: 1", "/a\nb", "/a\0b", "?a=\rb" }) do
        kit.fails("invalid", http.get(site:url() .. ending))
      end
      assert.equal(0, site:seen().requests)
    end)

    it("is refused when malformed", function()
      for _, url in ipairs({ "", "http://", "/path", "http://127.0.0.1:99999/", "http://[::1/" }) do
        assert.is_not_true(kit.fails("invalid", http.get(url)).retryable)
      end
    end)
  end)

  it("goes through `unix_socket` for that request alone", function()
    local socket = site.upstream:listen({ unix = site.dir .. "/socket" })
    local url = site:url({ body = "local" }, site:another({ refuse = true }))
    assert.equal("local", assert(http.get(url, { unix_socket = socket })).body)
    kit.fails("connect", http.get(url))
  end)

  describe("raises at the caller's line for", function()
    local cases = {
      { "an unknown option", { timout = 1 }, "timout" },
      { "an unknown TLS option", { tls = { cafile = "x" } }, "cafile" },
      { "two bodies", { body = "a", form = { b = "c" } }, "form" },
      { "a body that is a table", { body = {} }, "body" },
      { "headers that are a string", { headers = "A: b" }, "headers" },
      { "a header that is a function", { headers = { A = print } }, "header" },
      { "a header that is true", { headers = { A = true } }, "got true" },
      { "a short digest", { sha256 = ("a"):rep(40) }, "got 40 characters" },
      { "progress without a download", { on_progress = print }, "only for downloads" },
      { "a timeout of NaN", { timeout = 0 / 0 }, "timeout" },
      { "a connect_timeout that is a table", { connect_timeout = {} }, "connect_timeout" },
      { "an idle_timeout of NaN", { idle_timeout = 0 / 0 }, "idle_timeout" },
      { "a negative max_body", { max_body = -1 }, "max_body" },
      { "a negative count of redirects", { redirects = -1 }, "redirects" },
      { "an accept that is a string", { accept = "200" }, "accept" },
      { "a verify that is no function", { verify = "yes" }, "verify" },
      { "a signal that is a table", { signal = {} }, "signal" },
      { "a proxy that is a table", { proxy = {} }, "proxy" },
      { "an unknown HTTP version", { http_version = 7 }, "http_version" },
      { "options that are a string", "body", "" },
    }
    for _, case in ipairs(cases) do
      it(case[1], function()
        kit.misuse(function()
          http.post(site:url(), case[2])
        end, case[3])
        assert.equal(0, site:seen().requests)
      end)
    end

    it("a missing URL or path", function()
      kit.misuse(function()
        http.get(nil)
      end)
      kit.misuse(function()
        http.request({ method = "GET" })
      end)
      kit.misuse(function()
        http.download(site:url())
      end)
    end)
  end)

  it(
    "takes a query string with its question mark",
    kit.virtual(function()
      local log = require("fanout.testing").http({ ["http://a.test/*"] = {} })
      assert(http.get("http://a.test/", { query = "?a=1" }))
      assert(http.get("http://a.test/?b=2", { query = "?a=1" }))
      assert.same({ "http://a.test/?a=1", "http://a.test/?b=2&a=1" }, { log[1].url, log[2].url })
    end)
  )

  it("says what is wrong with a URL that looks right, and names a Unix socket", function()
    kit.contains(kit.fails("invalid", http.get("")), "it is empty")
    local missing = site.dir .. "/missing"
    kit.contains(kit.fails("connect", http.get(site:url(), { unix_socket = missing })), missing)
  end)

  it("gives a client's on_progress to its downloads alone", function()
    local seen
    local client = http.client({
      on_progress = function(bytes)
        seen = bytes
      end,
    })
    assert(client:get(site:url({ size = 5 })))
    assert.is_nil(seen)
    assert(client:download(site:url({ size = 7 }), site.dir .. "/file"))
    assert.equal(7, seen)
  end)

  it("raises for a format given to res:read, which still serves a for loop", function()
    local res, size = assert(http.get(site:url({ size = 600000 }), { stream = true })), 0
    kit.misuse(function()
      res:read("*a")
    end, "takes no format")
    for chunk in res.read, res do
      size = size + #chunk
    end
    assert.equal(600000, size)
  end)

  it("blames the combinator's line when a mapper is misused", function()
    kit.misuse(function()
      fanout.all({ site:url() }, http.post)
    end, "options must be a table")
  end)
end)

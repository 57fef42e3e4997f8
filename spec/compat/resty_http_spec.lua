local adapter = require("fanout.compat.resty_http")
local fanout = require("fanout")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")
local testing = require("fanout.testing")
local tinyproxy = require("spec.support.tinyproxy")
local wire = require("spec.support.wire")

local function pieces(...)
  local list = { ... }
  return function()
    return table.remove(list, 1)
  end
end

describe("the resty.http adapter", function()
  local site =
    wire.site({ setup = setup, teardown = teardown, before_each = before_each, tls = true })

  local function fetch(script, params)
    return adapter.new():request_uri(site:url(script), params)
  end

  local function path(script)
    return server.path(site:script(script))
  end

  local function connected()
    local client = adapter.new()
    assert(client:connect({ scheme = "http", host = "127.0.0.1", port = site.upstream.port }))
    return client
  end

  describe("request_uri", function()
    it("returns any status, and follows no redirect", function()
      local res = assert(fetch({ status = 503, body = "busy" }))
      assert.same({ 503, "busy", true }, { res.status, res.body, res.has_body })
      assert.equal(302, assert(fetch({ redirect = "/elsewhere" })).status)
    end)

    it("asks for no compression, and decodes nothing", function()
      local res = assert(fetch({ body = "not gzip", headers = { "Content-Encoding: gzip" } }))
      assert.same({ "not gzip", "gzip" }, { res.body, res.headers["Content-Encoding"] })
      assert.same(
        { host = "127.0.0.1:" .. site.upstream.port, ["user-agent"] = adapter._USER_AGENT },
        site:last().headers
      )
    end)

    it("keeps the case of headers, ignores it in look-ups, and lists repeats", function()
      local headers = assert(fetch({ headers = { "X-One: 1", "X-Many: a", "x-many: b" } })).headers
      assert.equal("1", rawget(headers, "X-One"))
      assert.same({ "a", "b" }, headers["X-MANY"])
      headers["x-one"] = "2"
      assert.same({ "2" }, { rawget(headers, "X-One"), rawget(headers, "x-one") })
    end)

    it("sends the method, query, headers and body, and leaves its parameters alone", function()
      local function params()
        return {
          method = "put",
          query = { flag = true, off = false, id = { 1700000000123456, "a b&c" } },
          headers = { ["X-List"] = { "a", 2 }, Host = "shop.test" },
          body = { "one", { 2, "three" } },
        }
      end
      local given = params()
      assert(fetch({}, given))
      local seen = site:last()
      assert.same(
        { "PUT", "flag&id=1700000000123456&id=a%20b%26c", "shop.test", "one2three" },
        { seen.method, seen.query, seen.headers.host, seen.body }
      )
      kit.contains(seen.head, "X-List: a\r\nX-List: 2\r\n")
      assert.same(params(), given)
    end)

    it("sends a function's pieces, with a length or already chunked", function()
      local counted = { ["Content-Length"] = 6 }
      assert(fetch({}, { method = "POST", headers = counted, body = pieces("foo", "", { "bar" }) }))
      assert.equal("foobar", site:last().body)
      local body = pieces("3\r", "\nfoo\r\n4;x=1\r\nba", "rs\r\n0\r\n", "\r\n")
      assert(
        fetch({}, { method = "POST", headers = { ["Transfer-Encoding"] = "chunked" }, body = body })
      )
      assert.equal("foobars", site:last().body)
    end)

    it("fails if a body's function does, or stops short", function()
      local function post(headers, body)
        local res, err = fetch({}, { method = "POST", headers = headers, body = body })
        assert.is_nil(res)
        return err
      end
      local function broken()
        return nil, "disk on fire"
      end
      local chunked = { ["Transfer-Encoding"] = "chunked" }
      assert.equal("disk on fire", post({ ["Content-Length"] = 6 }, broken))
      assert.equal("closed", post(chunked, pieces("6\r\nfoo")))
      kit.contains(post(chunked, "3\r\nfoobar\r\n0\r\n\r\n"), "does not end")
      kit.contains(post(chunked, ("0"):rep(9000)), "8 KiB")
      kit.contains(post({}, pieces("foo")), "a length or chunked encoding")
      kit.contains(post({}, nil), "expects a body")
      assert.equal(0, site:seen().answered)
    end)

    it("fails with a cosocket's strings", function()
      local client = adapter.new()
      local closed = "http://127.0.0.1:" .. process.free_port()
      assert.same({ nil, "connection refused" }, { client:request_uri(closed) })
      assert.same({ nil, "closed" }, { fetch({ size = 100, close = "body" }) })
      assert.same({ nil, "bad uri: ftp://x" }, { client:request_uri("ftp://x") })
      client:set_timeouts(5000, 5000, 20)
      assert.same({ nil, "timeout" }, { client:request_uri(site:url({ stall = "head" })) })
    end)

    it("lets no host, path or header lead somewhere else", function()
      local address = "127.0.0.1:" .. site.upstream.port
      local client = adapter.new()
      assert.is_nil(client:request_uri("http://trusted.test@" .. address .. path()))
      assert.is_nil(client:connect({ scheme = "http", host = address .. "/#", port = 1 }))
      assert.is_nil(fetch({}, { headers = { Name = "a\r\nInjected: 1" } }))
      assert.is_nil(client:request_uri(site:url() .. "/public/%2e./admin"))
      assert.equal(0, site:seen().requests)
      assert(fetch({}, { path = path():sub(2) .. "/@other.test" }))
      assert.equal("/@other.test", site:last().path)
    end)

    it("keeps its connection, unless told not to", function()
      assert(fetch({}))
      assert(fetch({}, { keepalive = false }))
      site:await({ requests = 2, connections = 1, open = 0 })
    end)
  end)

  describe("connect and request", function()
    it("fails in connect when the server is down", function()
      local client = adapter.new()
      local options = { scheme = "http", host = "127.0.0.1", port = process.free_port() }
      assert.same({ nil, "connection refused" }, { client:connect(options) })
      assert.same({ nil, "closed" }, { client:request({}) })
      assert.same({ nil, "not initialized" }, { adapter:connect(options) })
    end)

    it("reads a body in pieces of the size asked for", function()
      local client = connected()
      local res = assert(client:request({ path = path({ size = 2500 }) }))
      local read = res.body_reader
      assert.same({ 1000, 1000, 500 }, { #read(1000), #read(1000), #read(1000) })
      assert.is_nil(read(1000))
      assert.equal(1, client:set_keepalive())
      assert.equal(1, connected():get_reused_times())
    end)

    it("hands over a chunked body as it comes, and aborts it on close", function()
      local client = connected()
      local script = { body = "abcd", framing = "chunked", stall = "body" }
      local res = assert(client:request({ path = path(script) }))
      assert.equal("ab", res.body_reader(1000))
      assert.equal(1, client:close())
      assert.same({ nil, "closed" }, { res.body_reader() })
      assert(require("fanout.http").get(site.upstream:await_url(site.tag, { aborted = 1 })))
    end)

    it("never passes a cut body for a whole one", function()
      local res = assert(connected():request({ path = path({ body = "abcd", close = "body" }) }))
      assert.same({ nil, "closed", "ab" }, { res:read_body() })
      assert.equal("closed", select(2, res.body_reader()))
    end)

    it("applies a timeout that is set after the request", function()
      local client = connected()
      local res = assert(client:request({ path = path({ size = 4, stall = "body" }) }))
      client:set_timeout(20)
      assert.equal("timeout", select(2, res:read_body()))
    end)

    it("reads trailers", function()
      local raw = "HTTP/1.1 200 OK\r\nTrailer: Sum\r\nTransfer-Encoding: chunked\r\n\r\n"
        .. "2\r\nok\r\n0\r\nSum: 7\r\n\r\n"
      local res = assert(connected():request({ path = path({ raw = raw }) }))
      assert.equal("ok", res:read_body())
      res:read_trailers()
      assert.equal("7", res.headers.sum)
    end)

    it("says when the server has closed the connection", function()
      local client = connected()
      local res = assert(client:request({ path = path({ headers = { "Connection: close" } }) }))
      assert(res:read_body())
      assert.same({ 2, "connection must be closed" }, { client:set_keepalive() })
    end)

    it("answers a pipeline in order, up to its first failure", function()
      local client = connected()
      local first, second = { path = path({ body = "1" }) }, { method = "HEAD", path = path() }
      local responses = assert(client:request_pipeline({ first, second }))
      assert.same({ "1", false }, { responses[1]:read_body(), responses[2].has_body })
      local broken = { path = path({ close = "head" }) }
      assert.same({ nil, "closed" }, { client:request_pipeline({ broken, first }) })
      client:close()
    end)

    it("reaches a Unix socket, given a Host", function()
      local socket = site.dir .. "/socket"
      site:another({ unix = socket })
      local client = adapter.new()
      assert(client:connect("unix:" .. socket))
      kit.contains(select(2, client:request({ path = path() })), "Host header")
      assert.equal("ok", client:request({ path = path(), headers = { Host = "x" } }):read_body())
    end)
  end)

  describe("over TLS", function()
    local function trusting()
      local compat = require("fanout.compat")
      compat.install("resty.http", { tls = site.front.tls })
      finally(function()
        compat.install("resty.http", { tls = {} })
      end)
      return adapter.new()
    end

    it("verifies unless told not to, in connect too", function()
      local client, port = adapter.new(), site.front.ports.h1
      kit.contains(select(2, client:request_uri(site:url({}, "h1"))), "certificate")
      kit.contains(
        select(2, client:connect({ scheme = "https", host = "127.0.0.1", port = port })),
        "certificate"
      )
      assert.equal(
        "ok",
        assert(client:request_uri(site:url({}, "h1"), { ssl_verify = false })).body
      )
    end)

    it("connects to the host, and verifies ssl_server_name", function()
      local client, url = trusting(), site:url({}, "misnamed")
      assert.is_nil(client:request_uri(url))
      assert.equal(
        "ok",
        assert(client:request_uri(url, { ssl_server_name = "elsewhere.test:443" })).body
      )
    end)

    it("has the old handshake, which no reused connection lets a caller skip", function()
      local client = trusting()
      for _ = 1, 2 do
        assert(client:connect("127.0.0.1", site.front.ports.h1))
        assert.equal(0, client:get_reused_times())
        assert(client:ssl_handshake(nil, "127.0.0.1", true))
        assert.equal("ok", client:request({ path = path() }):read_body())
        client:set_keepalive()
      end
    end)

    it("presents a client's certificate", function()
      local cert, key = process.read(site.front.cert_file), process.read(site.front.key_file)
      if ngx then
        local ssl = require("ngx.ssl")
        cert, key = ssl.parse_pem_cert(cert), ssl.parse_pem_priv_key(key)
      end
      local params = { ssl_client_cert = cert, ssl_client_priv_key = key }
      local res = assert(trusting():request_uri(site:url({}, "mutual"), params))
      assert.equal("CN=client", res.headers["X-Client"])
    end)

    it("takes one as files too, as lua-resty-etcd gives it", function()
      local params = { ssl_cert_path = site.front.cert_file, ssl_key_path = site.front.key_file }
      local client = trusting()
      assert.equal(400, assert(client:request_uri(site:url({}, "mutual"))).status)
      assert.equal(200, assert(client:request_uri(site:url({}, "mutual"), params)).status)
      assert.is_function(adapter.tls_handshake)
    end)
  end)

  it("uses the proxy that it is given, except for no_proxy", function()
    local proxy = tinyproxy.start("BasicAuth user secret")
    finally(function()
      proxy:stop()
    end)
    local client, authorization = adapter.new(), "Basic dXNlcjpzZWNyZXQ="
    client:set_proxy_options({ http_proxy = proxy.url, http_proxy_authorization = authorization })
    kit.contains(assert(client:request_uri(site:url())).headers.Via, "tinyproxy")
    assert(
      client:connect_proxy(proxy.url, "https", "127.0.0.1", site.front.ports.h1, authorization)
    )
    assert(client:ssl_handshake())
    assert.equal("ok", client:request({ path = path() }):read_body())
    assert.is_nil(site:last().headers["proxy-authorization"])

    client:set_proxy_options({ http_proxy = proxy.url, no_proxy = ".shop.test,127.0.0.1" })
    assert.is_nil(assert(client:request_uri(site:url())).headers.Via)
    assert.is_nil(client:get_proxy_uri("http", "www.shop.test"))
    assert.equal(proxy.url, client:get_proxy_uri("http", "workshop.test"))
  end)

  it("returns a cancellation as a failure, which still sticks", function()
    local results = {}
    assert(fanout.race({
      function()
        local client = connected()
        local res = client:request({ path = path({ size = 4, stall = "body" }) })
        results = { res and select(2, res:read_body()) or "cancelled", (select(2, fetch({}))) }
        fanout.sleep(0)
        results = nil
      end,
      function()
        site:meet({ stalled = 1 })
        return fanout.sleep(0.05)
      end,
    }))
    assert.same({ "cancelled", "cancelled" }, results)
    assert.equal("ok", assert(fetch({})).body)
  end)

  it(
    "runs on the scripted network",
    kit.virtual(function()
      local log = testing.http({
        ["https://api.test/slow"] = { delay = 100 },
        ["https://api.test/*"] = { status = 201, body = "made", headers = { ["X-Id"] = "7" } },
      })
      local client = adapter.new()
      assert(client:connect({ scheme = "https", host = "api.test" }))
      local res = assert(client:request({ method = "POST", path = "/items", body = "new" }))
      assert.same(
        { 201, "7", "made", "new" },
        { res.status, res.headers["x-id"], res:read_body(), log[1].body }
      )
      assert.same({ nil, "timeout" }, { client:request_uri("https://api.test/slow") })
      assert.equal(60, kit.elapsed())
    end)
  )

  it("takes a URI apart", function()
    local function parts(...)
      return { kit.unpack(assert(adapter:parse_uri(...))) }
    end
    assert.same({ "https", "a.test", 443, "/", "" }, parts("https://a.test"))
    assert.same({ "http", "[::1]", 81, "/p?q=1" }, parts("http://[::1]:81/p?q=1"))
    assert.same({ "http", "[::1]", 80, "/", "q=1" }, parts("http://[::1]?q=1", false))
  end)
end)

describe("compat.install", function()
  local compat = require("fanout.compat")

  after_each(function()
    package.loaded["resty.http"], package.loaded["resty.http_headers"] = nil, nil
  end)

  it("gives the adapter lua-resty-http's names", function()
    compat.install("resty.http")
    compat.install("resty.http")
    assert.equal(adapter, require("resty.http"))
    local headers = require("resty.http_headers").new()
    headers.Name = "value"
    assert.equal("value", headers.NAME)
  end)

  it("raises when it comes too late, or is asked for something else", function()
    package.loaded["resty.http"] = {}
    kit.misuse(function()
      compat.install("resty.http")
    end, "loaded already")
    kit.misuse(function()
      compat.install("resty.redis")
    end, "'resty.http' or 'socket'")
    kit.misuse(function()
      compat.install("resty.http", { tls = { cafile = "ca.pem" } })
    end, "cafile")
  end)
end)

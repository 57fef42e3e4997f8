-- TLS, HTTP/2 and proxies, against nginx and tinyproxy.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local node = require("spec.support.node")
local process = require("spec.support.process")
local server = require("spec.support.server")
local tinyproxy = require("spec.support.tinyproxy")
local wire = require("spec.support.wire")

describe("HTTPS", function()
  local site =
    wire.site({ setup = setup, teardown = teardown, before_each = before_each, tls = true })

  local function get(via, script, opts)
    opts = opts or {}
    opts.tls = opts.tls or site.front.tls
    opts.http_version = opts.http_version or (via == "h2" or via == "brief") and 2 or nil
    return http.get(site:url(script, via), opts)
  end

  local function connections(responses)
    local seen, count = {}, 0
    for _, res in ipairs(responses) do
      local id = res.headers["x-connection"]
      count, seen[id] = count + (seen[id] and 0 or 1), true
    end
    return count
  end

  it("refuses a certificate from an unknown CA by default, before sending anything", function()
    local url = site:url({}, "h1")
    local err = kit.fails("tls", http.get(url))
    assert.same({ url, false, 0 }, { err.url, err.retryable, site:seen().requests })
    kit.contains(err.message, "certificate")
  end)

  it("trusts `ca_file`, and no other CA with it", function()
    assert.equal("ok", assert(get("h1")).body)
    kit.fails("tls", get("h1", {}, { tls = { ca_file = site.front.other_ca_file } }))
  end)

  it("refuses a certificate for another name", function()
    kit.fails("tls", get("misnamed"))
  end)

  it("checks neither with verify = false", function()
    assert(get("misnamed", {}, { tls = { verify = false } }))
  end)

  it("never lends a laxer call's connection or session to a stricter call", function()
    for _, via in ipairs({ "h1", "h2" }) do
      assert(get(via, {}, { tls = { verify = false } }))
      assert(get(via))
      kit.fails("tls", http.get(site:url({}, via)))
      kit.fails("tls", get(via, {}, { tls = { verify = true } }))
    end
  end)

  it("fails for a `ca_file` that is missing or holds no certificate, and names it", function()
    local path = site.dir .. "/absent.pem"
    for _ = 1, 2 do
      local err = kit.fails("tls", get("h1", {}, { tls = { ca_file = path } }))
      kit.contains(err.message, "absent.pem")
      assert.is_false(err.retryable)
      process.write(path, "not PEM")
    end
    process.write(path, process.read(site.front.tls.ca_file))
    assert(get("h1", {}, { tls = { ca_file = path } }))
  end)

  it("reads a replaced `ca_file` again, and drops what the old one let in", function()
    local tls = { ca_file = site.dir .. "/ca.pem" }
    for _, via in ipairs({ "h1", "h2" }) do
      process.write(tls.ca_file, process.read(site.front.other_ca_file))
      kit.fails("tls", get(via, {}, { tls = tls }))
      process.write(tls.ca_file, process.read(site.front.tls.ca_file))
      assert(get(via, {}, { tls = tls }))

      process.write(tls.ca_file .. ".new", process.read(site.front.other_ca_file))
      assert(os.rename(tls.ca_file .. ".new", tls.ca_file))
      kit.fails(
        "tls",
        fanout.timeout(20, function()
          while true do
            local res, err = get(via, {}, { tls = tls })
            if not res then
              return nil, err
            end
            fanout.sleep(0.05)
          end
        end)
      )
    end
  end)

  it("takes PEM text in place of each file", function()
    local front = site.front
    local tls = { ca = process.read(front.tls.ca_file) }
    assert(get("h1", {}, { tls = tls }))
    tls.cert, tls.key = process.read(front.cert_file), process.read(front.key_file)
    assert.equal("CN=client", assert(get("mutual", {}, { tls = tls })).headers["x-client"])
    tls.cert, tls.key = tls.cert .. tls.key, nil
    assert.equal("CN=client", assert(get("mutual", {}, { tls = tls })).headers["x-client"])
    kit.fails("tls", get("h1", {}, { tls = { ca = process.read(front.other_ca_file) } }))
  end)

  it("refuses a key that is not the certificate's, and does not show it", function()
    local key = process.read(site.front.keys .. "/server.key")
    local tls = { verify = false, cert_file = site.front.cert_file, key = key }
    local err = kit.fails("tls", get("mutual", {}, { tls = tls }))
    kit.contains(err.message, "does not belong")
    assert.not_matches("BEGIN", err.message)
  end)

  it("opens a key with `password`, and fails at once without the right one", function()
    local front, key_file = site.front, site.dir .. "/locked.key"
    process.check({
      "openssl",
      "pkey",
      "-in",
      front.key_file,
      "-aes128",
      "-passout",
      "pass:sesame",
      "-out",
      key_file,
    })
    local function present(password)
      local tls = {
        ca_file = front.tls.ca_file,
        cert_file = front.cert_file,
        key_file = key_file,
        password = password,
      }
      return get("mutual", {}, { tls = tls })
    end
    assert.equal("CN=client", assert(present("sesame")).headers["x-client"])
    for _, password in ipairs({ false, "hunter2" }) do
      local err = kit.fails("tls", present(password or nil))
      kit.contains(err.message, "tls.password")
      assert.not_matches("hunter2", err.message)
    end
  end)

  it("raises for a file and a text of the same thing", function()
    kit.misuse(function()
      http.get(site:url({}, "h1"), { tls = { ca = "text", ca_file = "path" } })
    end, "not both")
  end)

  it("says that a client certificate which the server turns down is not retryable", function()
    local port = process.free_port()
    local keys = site.front.keys
    local strict = process.start({
      "openssl",
      "s_server",
      "-accept",
      "127.0.0.1:" .. port,
      "-www",
      "-Verify",
      1,
      "-cert",
      keys .. "/server.pem",
      "-key",
      keys .. "/server.key",
    })
    finally(function()
      strict:stop()
    end)
    strict:wait_port(port)
    local err = kit.fails("tls", http.get("https://127.0.0.1:" .. port, { tls = site.front.tls }))
    assert.is_false(err.retryable)
  end)

  describe("with `connect_to`", function()
    local peers = node.site({ setup = setup, teardown = teardown })

    it("connects there, and sends and checks the URL's host", function()
      local web = peers:open("https", { name = "misnamed" })
      local opts = { tls = peers.tls, connect_to = "127.0.0.1:" .. web.port }
      local res = assert(http.get("https://elsewhere.test/?id=1", opts))
      local seen = web:seen()
      assert.same(
        { opts.connect_to, "elsewhere.test", "elsewhere.test" },
        { res.peer, seen.headers.host, seen.server_name }
      )
      kit.fails("tls", http.get("https://another.test/?id=1", opts))
    end)

    it("keeps the connections to two addresses of one host apart", function()
      local webs = { peers:open("http"), peers:open("http") }
      for _ = 1, 2 do
        for _, web in ipairs(webs) do
          local address = "127.0.0.1:" .. web.port
          assert.equal(
            address,
            assert(http.get("http://service.test/?id=1", { connect_to = address })).peer
          )
        end
      end
      assert.same({ 2, 2 }, { webs[1]:seen().requests, webs[2]:seen().requests })
    end)

    it("tells of a new connection's steps in order, and of a reused one's not at all", function()
      local web = peers:open("https")
      local first = assert(http.get(web:url(), { tls = peers.tls }))
      local steps = first.timings
      assert.same({ false, 0 }, { first.reused, steps.dns })
      assert.is_true(
        0 < steps.connect and steps.connect < steps.tls and steps.tls <= steps.first_byte
      )
      local second = assert(http.get(web:url(), { tls = peers.tls }))
      assert.same(
        { true, first.peer, 0, 0 },
        { second.reused, second.peer, second.timings.connect, second.timings.tls }
      )
    end)
  end)

  it("fails against a server that does not speak TLS", function()
    local url = site.front.nginx:url("/"):gsub("^http", "https")
    assert.is_false(kit.fails("tls", http.get(url, { tls = site.front.tls })).retryable)
  end)

  it("presents a client certificate for the calls that give one", function()
    local front = site.front
    local tls =
      { ca_file = front.tls.ca_file, cert_file = front.cert_file, key_file = front.key_file }
    assert.equal("CN=client", assert(get("mutual", {}, { tls = tls })).headers["x-client"])
    assert.equal(400, kit.fails("status", get("mutual")).status)
  end)

  it("does not present that certificate to another origin that it is redirected to", function()
    local front = site.front
    local tls =
      { ca_file = front.tls.ca_file, cert_file = front.cert_file, key_file = front.key_file }
    local res =
      assert(get("h1", { redirect = site:url({}, "mutual") }, { tls = tls, accept = true }))
    assert.same({ 400 }, { res.status, res.headers["x-client"] })
  end)

  it("is followed to from HTTP on the same host, with the headers", function()
    local opts = { tls = site.front.tls, headers = { ["X-Api-Key"] = "secret" } }
    local target = site:url({}, "h1")
    assert.equal(target, assert(http.get(site:url({ redirect = target }), opts)).url)
    assert.equal("secret", site:last().headers["x-api-key"])
  end)

  it("falls back to HTTP/1.1, side by side, where HTTP/2 is asked for but not offered", function()
    local responses = assert(fanout.all(kit.range(10), function()
      return get("h1", { after = 10 }, { http_version = 2 })
    end))
    assert.same({ 1.1, 10 }, { responses[1].version, connections(responses) })
  end)

  describe("with HTTP/2", function()
    it("is spoken only when `http_version` asks for it", function()
      for _, case in ipairs({ { 1.1, "HTTP/1.1" }, { 1.1, "HTTP/1.1", 1.1 }, { 2, "HTTP/2.0", 2 } }) do
        local res =
          assert(http.get(site:url({}, "h2"), { tls = site.front.tls, http_version = case[3] }))
        assert.same({ case[1], case[2] }, { res.version, res.headers["x-protocol"] })
      end
    end)

    it("carries 100 requests to a cold host on one connection", function()
      -- A CA file by another name shares no connection with earlier specs.
      local tls = { ca_file = site.dir .. "/ca.pem" }
      process.write(tls.ca_file, process.read(site.front.tls.ca_file))
      local started = fanout.now()
      local responses = assert(fanout.all(kit.range(100), function(index)
        return get("h2", { after = 100, body = index }, { tls = tls })
      end, { limit = 100 }))
      -- On a machine so busy that a handshake takes 250 ms, one more request goes its own way.
      assert.is_true(connections(responses) <= 1 + (fanout.now() - started) / 0.25)
      for index, res in ipairs(responses) do
        assert.equal(index, tonumber(res.body))
      end
    end)

    it("runs beside HTTP/1.1 to the same host, each call on the version it chose", function()
      assert(fanout.each(kit.range(20), function(index)
        local version = index % 2 == 0 and 2 or 1.1
        local res = assert(
          get(
            "h2",
            { after = 20, body = index },
            { http_version = version, timeout = wire.PATIENCE }
          )
        )
        assert.same({ version, index }, { res.version, tonumber(res.body) })
      end))
    end)

    it("queues nothing when there are more requests than a connection may carry", function()
      assert(fanout.each(kit.range(300), function()
        return get("h2", { after = 300 }, { timeout = wire.PATIENCE })
      end, { limit = 300 }))
      assert.equal(300, site:seen().peak)
    end)

    it("sends and receives large bodies", function()
      local opts = { body = server.bytes(3000000), tls = site.front.tls, http_version = 2 }
      assert.is_true(assert(http.post(site:url({ echo = true }, "h2"), opts)).body == opts.body)
    end)

    it("gives repeated headers, HEAD and 204 as HTTP/1.1 does", function()
      local res =
        assert(get("h2", { status = 204, headers = { "X-A: 1", "X-A: 2", "Set-Cookie: a=1" } }))
      assert.same(
        { "", "1, 2", { "a=1" } },
        { res.body, res.headers["X-A"], res.headers["set-cookie"] }
      )
      assert.equal(
        "",
        assert(http.head(site:url({ size = 10 }, "h2"), { tls = site.front.tls, http_version = 2 })).body
      )
    end)

    it("downloads a file", function()
      local opts = { tls = site.front.tls, http_version = 2, sha256 = wire.sha256(3000000) }
      assert(http.download(site:url({ size = 3000000 }, "h2"), site.dir .. "/file", opts))
      assert.is_true(process.read(site.dir .. "/file") == server.bytes(3000000))
    end)

    it("fails for a stream that is cut short", function()
      for _, framing in ipairs({ "length", "chunked" }) do
        kit.fails("network", get("h2", { size = 100000, close = "body", framing = framing }))
      end
    end)

    it("is not held up by a stream that nobody reads", function()
      local paused = assert(get("h2", { size = 2 ^ 40 }, { stream = true }))
      fanout.sleep(0.2)
      local res, err = get("h2", { size = 3000000 }, { timeout = 10 })
      paused:close()
      assert.equal(3000000, #assert(res, err).body)
    end)

    it("loses no GET while the server retires connections", function()
      assert.equal(
        40,
        assert(fanout.each(kit.range(40), function()
          return get("brief")
        end, { limit = 4 }))
      )
    end)

    it("loses no POST, and sends none twice, while the server retires connections", function()
      local outcomes = fanout.all_settled(kit.range(40), function(index)
        return http.post(
          site:url({}, "brief"),
          { body = tostring(index), tls = site.front.tls, http_version = 2 }
        )
      end, { limit = 4 })
      local arrived = {}
      for _, request in ipairs(site:seen().log) do
        assert.is_nil(arrived[request.body])
        arrived[request.body] = true
      end
      for index, outcome in ipairs(outcomes) do
        assert(outcome.value, outcome.reason)
        assert.is_true(arrived[tostring(index)])
      end
    end)
  end)

  describe("and HTTP through a proxy", function()
    local proxy, url

    setup(function()
      proxy = tinyproxy.start("BasicAuth alice hunter2")
      url = proxy.url:gsub("//", "//alice:hunter2@")
    end)

    teardown(function()
      proxy:stop()
    end)

    it("pass by way of `proxy` for that call alone", function()
      assert.equal(
        "data",
        assert(http.post(site:url({ echo = true }), { proxy = url, body = "data" })).body
      )
      kit.contains(site:last().headers.via, "tinyproxy")
      assert(http.get(site:url()))
      assert.is_nil(site:last().headers.via)
    end)

    it("tunnel TLS, and show the origin's answer alone", function()
      local res = assert(get("h2", { status = 201 }, { proxy = url }))
      assert.same({ 201, 2 }, { res.status, res.version })
      assert.is_nil(res.headers["proxy-agent"])
      assert.is_nil(site:last().headers["proxy-authorization"])
      kit.contains(proxy:log(), "CONNECT 127.0.0.1:" .. site.front.ports.h2)
    end)

    it("return a tunnelled stream at the origin's headers", function()
      local res =
        assert(get("h1", { status = 201, body = "inside" }, { proxy = url, stream = true }))
      assert.same({ 201, "inside" }, { res.status, wire.drain(res) })
    end)

    it("still check the origin's certificate", function()
      kit.fails("tls", get("misnamed", {}, { proxy = url }))
    end)

    it("fail when the proxy refuses, and do not go around it", function()
      assert.equal(407, kit.fails("status", http.get(site:url(), { proxy = proxy.url })).status)
      local res, err = get("h1", {}, { proxy = proxy.url, accept = true })
      assert.is_nil(res)
      kit.contains(err.message, "407")
      assert.equal(0, site:seen().requests)
    end)
  end)
end)

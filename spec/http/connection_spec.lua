-- Connections that stall, break or go silent, and HTTP/2 against Node's server.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local node = require("spec.support.node")
local wire = require("spec.support.wire")

describe("a connection", function()
  local peers = node.site({ setup = setup, teardown = teardown })
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  local function call(peer, query, opts)
    opts = opts or {}
    opts.url, opts.tls = peer:url(query), peers.tls
    return http.request(opts)
  end

  local function relayed(opts)
    opts = opts or {}
    opts.to = peers:open("https").port
    return peers:open("relay", opts)
  end

  local function count_failures(outcomes)
    local failures = 0
    for _, outcome in ipairs(outcomes) do
      failures = failures + (outcome.value and 0 or 1)
    end
    return failures
  end

  for name, version in pairs({ ["by default"] = false, ["with http_version = 2"] = 2 }) do
    version = version or nil

    describe(name, function()
      it(
        "lets no cut body without a length pass for a whole one, beside larger responses",
        function()
          local web = peers:open("https")
          assert(fanout.each(kit.range(400), function(id)
            if id % 2 == 0 then
              local res = assert(call(web, { id = id, size = 200000 }, { http_version = version }))
              return assert(res.body == node.body(id, 0, 200000))
            end
            local how = not version and id % 4 == 1 and "quietly" or "loudly"
            local query = { id = id, size = 2000, unsized = true, cut = how }
            return kit.fails("network", call(web, query, { http_version = version }))
          end, { limit = 32 }))
        end
      )

      it("gives whole bodies without a length to requests that overlap", function()
        local web = peers:open("https")
        assert(fanout.each(kit.range(100), function(id)
          local query = { id = id, size = 30000, unsized = true }
          local res = assert(call(web, query, { http_version = version }))
          return assert(res.body == node.body(id, 0, 30000))
        end))
      end)

      it("runs each of 3,000 POSTs to Node's server once", function()
        local web = peers:open("https")
        assert(fanout.each(kit.range(3000), function(id)
          return call(web, { id = id }, { method = "POST", body = "pay", http_version = version })
        end, { limit = 2 }))
        local seen = web:seen()
        assert.same({ 3000, 0 }, { seen.posts, seen.twice })
      end)

      for _, method in ipairs({ "GET", "POST" }) do
        it(("loses none of 200 %ss where the server allows 10 streams"):format(method), function()
          local web = peers:open("https", { streams = 10 })
          assert(fanout.each(kit.range(200), function(id)
            local opts = { method = method, http_version = version }
            opts.connect_timeout, opts.timeout = wire.PATIENCE, wire.PATIENCE
            return call(web, { id = id, delay = 0.02 }, opts)
          end, { limit = 200 }))
          assert.equal(0, web:seen().twice)
        end)
      end

      for fault, kind in pairs({ reset = "connect", close = "connect", silence = "timeout" }) do
        it(
          "that is a host's first, and meets a " .. fault .. ", fails only its own request",
          function()
            local relay, answered = relayed({ first = fault }), 0
            local controller = fanout.controller()
            local outcomes = fanout.all_settled(kit.range(50), function(id)
              local res, err = call(
                relay,
                { id = id },
                { http_version = version, signal = controller.signal }
              )
              answered = answered + (res and 1 or 0)
              if answered == 49 and kind == "timeout" then
                controller:abort()
              end
              return res, err
            end)
            assert.same({ 49, 1 }, { answered, count_failures(outcomes) })
          end
        )
      end

      it("that stalls does not hold up a hedge", function()
        local relay = relayed({ first = "silence" })
        local res = assert(fanout.any({ 1, 2 }, function(id)
          return call(relay, { id = id }, { http_version = version, connect_timeout = 60 })
        end, { stagger = 0.05, timeout = 20 }))
        assert.equal(node.body(2), res.body)
      end)

      for how, within in pairs({
        ["its own timeout"] = function(relay)
          return call(relay, nil, { http_version = version, timeout = 0.1 })
        end,
        ["an outer one"] = function(relay)
          return fanout.timeout(0.1, call, relay, nil, { http_version = version })
        end,
      }) do
        it("that has gone silent is not used after a request runs into " .. how, function()
          local relay = relayed()
          assert(fanout.each(kit.range(5), function(id)
            return call(relay, { id = id, delay = 0.02 }, { http_version = version })
          end))
          relay:silence()
          fanout.run(function()
            -- This one keeps the connection open.
            local lingering = fanout.spawn(call, relay, nil, { http_version = version })
            kit.fails("timeout", within(relay))
            assert(call(relay, nil, { http_version = version, timeout = 20 }))
            lingering:abort()
          end)
        end)
      end
    end)
  end

  it("with HTTP/2 outlives a request that times out while others are answered", function()
    local web = peers:open("https")
    assert(call(web, nil, { http_version = 2 }))
    fanout.run(function()
      local controller = fanout.controller()
      local keeper = fanout.spawn(
        call,
        web,
        { id = 1, delay = 60 },
        { http_version = 2, signal = controller.signal }
      )
      local slow = fanout.spawn(
        call,
        web,
        { id = 2, delay = 60 },
        { http_version = 2, timeout = 1 }
      )
      repeat
        assert(call(web, nil, { http_version = 2 }))
        fanout.sleep(0.02)
      until slow:done()
      kit.fails("timeout", slow:wait())
      assert(call(web, nil, { http_version = 2 }))
      controller:abort()
      kit.fails("aborted", keeper:wait())
    end)
    assert.equal(1, web:seen().connections)
  end)

  it("takes no cookie's host from the request before", function()
    local origin, api = site:another(), http.client({ cookies = true })
    assert(api:get(site:url({}, origin), { headers = { Host = "other.localhost" } }))
    assert(api:get(site:url({ headers = "Set-Cookie: secret=1" }, origin)))
    assert(api:get(site:url({}, origin)))
    assert.equal("secret=1", site:last().headers.cookie)
    assert(api:get((site:url({}, origin):gsub("127%.0%.0%.1", "other.localhost"))))
    assert.is_nil(site:last().headers.cookie)
  end)

  it("speaks HTTP/2 without TLS when asked to, request after request", function()
    local web = peers:open("h2c")
    assert(fanout.each(kit.range(30), function(id)
      local res = assert(call(web, { id = id }, { http_version = 2 }))
      assert.same({ 2, node.body(id) }, { res.version, res.body })
    end, { limit = 3 }))
  end)

  it(
    "that is reset or closed in the TLS handshake gives a retryable failure, for a POST too",
    function()
      for _, fault in ipairs({ "reset", "close" }) do
        local err = kit.fails("connect", call(relayed({ first = fault }), nil, { method = "POST" }))
        assert.is_true(err.retryable)
      end
    end
  )

  describe("whose server gives a Keep-Alive timeout", function()
    local function connections_after(header, seconds)
      local origin = site:another()
      site:retag()
      fanout.run(function()
        assert(http.get(site:url({ headers = header }, origin)))
        kit.run(fanout.sleep, seconds)
        assert(http.post(site:url({}, origin), { body = "pay" }))
      end)
      return site:seen().connections
    end

    it("is used until shortly before that, and not after #standalone", function()
      assert.equal(1, connections_after("Keep-Alive: timeout=20, max=100", 10))
      assert.equal(2, connections_after("Keep-Alive: timeout=20, max=100", 19.1))
      assert.equal(2, connections_after("keep-alive: max=5, Timeout=1", 0.6))
      assert.equal(1, connections_after("Keep-Alive: max=5", 19.1))
    end)
  end)

  it("that is refused says so, and whether it was the proxy's", function()
    local closed = site:another({ refuse = true }).origin
    kit.contains(kit.fails("connect", http.get(closed)).message, "connect: connection refused")
    local err = kit.fails("connect", http.get(site:url(), { proxy = closed }))
    kit.contains(err.message, "to the proxy: connection refused")
  end)

  it("is made to another of a host's addresses if the first refuses", function()
    local origin = site:another({ host = "::1" })
    for _ = 1, 2 do
      local url = site:url({ framing = "close" }, origin):gsub("127%.0%.0%.1", "localhost")
      assert.equal("[::1]:" .. origin.port, assert(http.get(url)).peer)
    end
  end)

  it("is made to another address if the one that has just answered is gone", function()
    local web = peers:open("http", { host = "::1", once = true })
    local url = web:url():gsub("127%.0%.0%.1", "localhost")
    local opts = { headers = { Connection = "close" } }
    assert.equal("[::1]:" .. web.port, assert(http.get(url, opts)).peer)
    assert.equal("127.0.0.1:" .. web.port, assert(http.post(url, opts)).peer)
  end)

  it("resumes the TLS session of the one before", function()
    local web = peers:open("https")
    for _ = 1, 4 do
      assert(call(web, nil, { headers = { Connection = "close" } }))
    end
    local seen = web:seen()
    assert.same({ 4, 3 }, { seen.connections, seen.resumed })
  end)

  describe("through a proxy", function()
    local SECRET = { ["Proxy-Authorization"] = "Bearer hunter2" }

    it("gives Proxy-Authorization to the proxy alone", function()
      local web, proxy = peers:open("https"), peers:open("proxy")
      assert(call(web, nil, { proxy = proxy.origin, headers = SECRET }))
      assert.equal("Bearer hunter2", proxy:seen().headers["proxy-authorization"])
      assert.is_nil(web:seen().headers["proxy-authorization"])

      proxy = peers:open("proxy")
      assert.equal(
        "proxied",
        assert(http.get(site:url(), { proxy = proxy.origin, headers = SECRET })).body
      )
      assert.same(
        { "Bearer hunter2", "fanout" },
        { proxy:seen().headers["proxy-authorization"], proxy:seen().headers["user-agent"] }
      )

      assert(call(web, nil, { headers = SECRET }))
      assert.is_nil(web:seen().headers["proxy-authorization"])
    end)

    it("that speaks TLS checks it by the `tls` options", function()
      local web, proxy = peers:open("https"), peers:open("proxy", { secure = true })
      assert.equal(node.body(0), assert(call(web, nil, { proxy = proxy.origin })).body)
      assert.equal(2, assert(call(web, nil, { proxy = proxy.origin, http_version = 2 })).version)
      assert.equal(
        "proxied",
        assert(http.get(site:url(), { proxy = proxy.origin, tls = peers.tls })).body
      )
      assert.is_false(kit.fails("tls", http.get(site:url(), { proxy = proxy.origin })).retryable)

      for _, name in ipairs({ "misnamed", "stranger" }) do
        local impostor = peers:open("proxy", { secure = true, name = name })
        kit.fails("tls", call(web, nil, { proxy = impostor.origin }))
        kit.fails("tls", call(peers:open("https", { name = name }), nil, { proxy = proxy.origin }))
        assert.is_nil(impostor:seen().target)
        assert(http.get(site:url(), { proxy = impostor.origin, tls = { verify = false } }))
      end
    end)

    it("that refuses a tunnel is retryable only if it might not next time", function()
      for status, retryable in pairs({ [403] = false, [407] = false, [429] = true, [502] = true }) do
        local proxy = peers:open("proxy", { status = status })
        local err = kit.fails("connect", call(peers:open("https"), nil, { proxy = proxy.origin }))
        assert.same({ status, retryable }, { status, err.retryable })
      end
    end)

    it("that speaks SOCKS reaches the server", function()
      local proxy = peers:open("socks")
      assert(call(peers:open("https"), nil, { proxy = proxy.origin }))
      assert.equal("127.0.0.1", proxy:seen().target)
    end)

    it("whose URL cannot be used is `invalid`", function()
      for _, proxy in ipairs({ "gopher://127.0.0.1:1", "http://alice:hunter2@127.0.0.1:port" }) do
        local err = kit.fails("invalid", http.get(site:url(), { proxy = proxy }))
        assert.is_false(err.retryable)
        assert.not_matches("hunter2", err.message)
      end
      assert.equal(0, site:seen().requests)
    end)
  end)
end)

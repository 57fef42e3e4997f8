-- Name look-ups, faked by a preloaded getaddrinfo.
local fanout = require("fanout")
local isolated = require("spec.support.isolated")
local node = require("spec.support.node")
local resolver = require("spec.support.resolver")
local wire = require("spec.support.wire")

describe("looking up a host name #standalone", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })
  local peers = node.site({ setup = setup, teardown = teardown })
  local names

  setup(function()
    names = resolver.build()
  end)

  teardown(function()
    names.remove()
  end)

  local function run(source, host, env)
    env = env or {}
    for name, value in pairs(names.env) do
      env[name] = value
    end
    names.take()
    isolated.run(source, { url = (site:url():gsub("127%.0%.0%.1", host)) }, { env = env })
  end

  it("finds the server, and keeps the name as Host", function()
    run([[assert.equal("ok", assert(http.get(url)).body)]], "0.found.test")
    assert.equal("0.found.test:" .. site.upstream.port, site:last().headers.host)
  end)

  it("fails with `dns` for an unknown name, retryable even for a POST", function()
    run(
      [[
      local err = kit.fails("dns", http.post(url))
      assert.same({ url, true }, { err.url, err.retryable })
      kit.contains(err.message, "unknown.test")
    ]],
      "unknown.test"
    )
  end)

  it("is aborted at once, while other timers and transfers are on time", function()
    run(
      [[
      local started = fanout.now()
      local results = fanout.all_settled({
        function() return http.get(url, { signal = fanout.signal.timeout(0.05) }) end,
        function() return http.get(url, { connect_timeout = 0.1 }) end,
        function() return fanout.timeout(0.15, http.get, url) end,
        function() return fanout.sleep(0.2) and http.get((url:gsub("50000.found", "0.found"))) end,
      })
      assert.is_true(fanout.now() - started < 20)
      for index = 1, 3 do
        kit.is_kind("timeout", results[index].reason)
      end
      assert.equal("ok", results[4].value.body)
      os.exit(0)
    ]],
      "50000.found.test"
    )
    assert.equal(1, site:seen().requests)
  end)

  it("that was aborted does not hold up the end of the process", function()
    local started = fanout.now()
    run([[kit.fails("timeout", http.get(url, { timeout = 0.05 }))]], "50000.found.test")
    assert.is_true(fanout.now() - started < 25)
  end)

  it("that was aborted may end after the Lua state has closed", function()
    run(
      [[kit.fails("timeout", http.get(url, { timeout = 0.05 }))]],
      "1000.found.test",
      { RESOLVER_LINGER = 1300 }
    )
  end)

  it("that was aborted sends nothing, and leaves no descriptor behind", function()
    run(
      [[
      local function descriptors()
        local count = -2
        for _ in require("lfs").dir("/proc/self/fd") do
          count = count + 1
        end
        return count
      end
      assert(http.get((url:gsub("200.found", "0.found"))))
      local before = descriptors()
      for delay = 200, 219 do
        kit.fails("timeout", http.get((url:gsub("200.found", delay .. ".found")), { timeout = 0.005 }))
      end
      assert(fanout.timeout(10, function()
        repeat
          assert(http.get((url:gsub("200.found", "0.found"):gsub("tag=", "other="))))
          fanout.sleep(0.05)
        until descriptors() <= before
        return true
      end))
    ]],
      "200.found.test"
    )
    assert.equal(1, site:seen().requests)
  end)

  it("is done once for 30 requests to a cold host", function()
    run(
      [[assert(fanout.each(kit.range(30), function() return http.get(url) end))]],
      "100.found.test"
    )
    assert.same({ "100.found.test" }, names.take())
  end)

  it("goes on for the others when the request that began it is aborted", function()
    run(
      [[
      local results = fanout.all_settled({ 0.05, 20, 20 }, function(timeout)
        return http.get(url, { timeout = timeout })
      end)
      kit.is_kind("timeout", results[1].reason)
      assert.same({ "ok", "ok" }, { results[2].value.body, results[3].value.body })
    ]],
      "1000.found.test"
    )
  end)

  it("is not held up by slow look-ups of other names", function()
    run(
      [[
      local urls = {}
      for index = 1, 8 do
        urls[index] = url:gsub("0.found", 50000 + index .. ".found")
      end
      urls[9] = url
      assert.equal(url, assert(fanout.any(urls, http.get, { timeout = 20 })).url)
    ]],
      "0.found.test"
    )
  end)

  it("that was abandoned 3,000 times neither piles up threads nor starves another name", function()
    run(
      [[
      -- The kernel also counts threads that are on their way out. Those go while this holds the
      -- loop, and those that are still looking a name up do not.
      local function check_threads()
        local count, give_up = nil, os.time() + 10
        repeat
          count = tonumber(process.read("/proc/self/status"):match("Threads:%s*(%d+)"))
        until count <= 300 or os.time() > give_up
        assert.is_true(count <= 300, count .. " threads")
      end
      assert(fanout.each(kit.range(3000), function(index)
        kit.fails("timeout", http.get((url:gsub("0.found", 50000 + index .. ".found")), { timeout = 0.01 }))
        check_threads()
      end, { limit = 64 }))
      assert(http.get(url, { connect_timeout = 20 }))
    ]],
      "0.found.test"
    )
  end)

  it("is timed, and is done again only after a minute", function()
    run(
      [[
      local opts = { headers = { Connection = "close" } }
      local steps = assert(http.get(url, opts)).timings
      assert.is_true(0.05 <= steps.dns and steps.dns < steps.connect)
      assert.equal(0, assert(http.get(url, opts)).timings.dns)
      kit.run(fanout.sleep, 61)
      assert(http.get(url, opts))
    ]],
      "50.found.test"
    )
    assert.equal(2, #names.take())
  end)

  it("is done for whichever host is connected to, or has its address sent", function()
    local proxies = { http = peers:open("proxy").port, socks = peers:open("socks").port }
    for option, expected in pairs({
      ['connect_to = "1.found.test:' .. site.upstream.port .. '"'] = { "1.found.test" },
      ['proxy = "1.found.test:' .. proxies.http .. '"'] = { "1.found.test" },
      ['proxy = "socks5h://1.found.test:' .. proxies.socks .. '"'] = { "1.found.test" },
      ['proxy = "socks5://1.found.test:' .. proxies.socks .. '"'] = {
        "1.found.test",
        "0.found.test",
      },
    }) do
      run(("assert(http.get(url, { %s }))"):format(option), "0.found.test")
      assert.same(expected, names.take(), option)
    end
  end)

  it("is not done for a URL that has no host, or through a Unix socket", function()
    local socket = site.upstream:listen({ unix = site.dir .. "/socket" })
    run(
      ([[
      for _, bad in ipairs({ "http:///path", "http:/path", "http://two words/", "name.test/path" }) do
        kit.fails("invalid", http.get(bad))
      end
      assert(http.get(url, { unix_socket = %q }))
    ]]):format(socket),
      "service.test"
    )
    assert.same({}, names.take())
  end)

  it("fails with `io` when no descriptor is free, as does a connect", function()
    isolated.run(
      [[
      assert(http.get(warm))
      local files = {}
      repeat
        local file = io.open("/dev/null")
        files[#files + 1] = file
      until not file
      for _, target in ipairs({ url, (url:gsub("127%.0%.0%.1", "0.found.test")) }) do
        assert.equal("EMFILE", kit.fails("io", http.get(target)).code)
      end
      assert.equal("EMFILE", kit.fails("io", http.download(warm, dir .. "/file")).code)
      for _, file in ipairs(files) do
        file:close()
      end
      assert(http.get(url))
    ]],
      { warm = site:url(), url = site:url({}, site:another()), dir = site.dir },
      { env = names.env, limits = "-n 64" }
    )
  end)
end)

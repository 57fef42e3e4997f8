-- What the client takes from its process: proxy variables, trusted CAs and limits.
local isolated = require("spec.support.isolated")
local kit = require("spec.support.kit")
local node = require("spec.support.node")
local process = require("spec.support.process")
local tinyproxy = require("spec.support.tinyproxy")
local wire = require("spec.support.wire")

local SYSTEM_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"

describe("an HTTP client's process #standalone", function()
  local site =
    wire.site({ setup = setup, teardown = teardown, before_each = before_each, tls = true })
  local peers = node.site({ setup = setup, teardown = teardown })

  describe("with proxy variables", function()
    local proxy

    setup(function()
      proxy = tinyproxy.start()
    end)

    teardown(function()
      proxy:stop()
    end)

    local function get(env, url, option)
      local source = "assert(http.get(url, { tls = { ca_file = ca_file }, proxy = proxy }))"
      isolated.run(
        source,
        { url = url, ca_file = site.front.tls.ca_file, proxy = option },
        { env = env }
      )
      return site:last().headers.via
    end

    it("follows http_proxy", function()
      kit.contains(get({ http_proxy = proxy.url }, site:url()), "tinyproxy")
    end)

    it("follows https_proxy", function()
      get({ https_proxy = proxy.url }, site:url({}, "h2"))
      kit.contains(proxy:log(), "CONNECT 127.0.0.1:" .. site.front.ports.h2)
    end)

    it("follows no_proxy", function()
      assert.is_nil(get({ http_proxy = proxy.url, no_proxy = "127.0.0.1" }, site:url()))
    end)

    it("reads no_proxy as curl does", function()
      local cases = {
        { "127.0.0.1", "*", false },
        { "127.0.0.1", "example.test, 127.0.0.0/8", false },
        { "127.0.0.1", "127.0.0.0/31", false },
        { "127.0.0.1", "127.0.0.2/31,0.0.1,127.0.0.1/99", true },
        { "api.localhost", "LOCALHOST", false },
        { "api.localhost", "other .localhost.", false },
        { "api.localhost", "host,pi.localhost,,", true },
      }
      local answering = peers:open("proxy").origin
      for _, case in ipairs(cases) do
        local output = isolated.run(
          "io.write(assert(http.get(url)).body)",
          { url = (site:url():gsub("127%.0%.0%.1", case[1])) },
          { env = { ALL_PROXY = answering, NO_PROXY = case[2] } }
        )
        assert.equal(case[3] and "proxied" or "ok", output, case[2])
      end
    end)

    it("ignores HTTP_PROXY, which a request's Proxy header may have set", function()
      assert.is_nil(get({ HTTP_PROXY = proxy.url }, site:url()))
    end)

    it("prefers the `proxy` option", function()
      local dead = site:another({ refuse = true }).origin
      kit.contains(get({ http_proxy = dead }, site:url(), proxy.url), "tinyproxy")
    end)
  end)

  describe("does not read the CA bundle again for each connection", function()
    local SOURCE = [[
      local function bytes_read()
        return tonumber(process.read("/proc/self/io"):match("rchar: (%d+)"))
      end
      local function connect()
        local res, err = http.get(url, { tls = { ca_file = ca_file }, headers = { Connection = "close" } })
        return ca_file and assert(res, err) or kit.fails("tls", res, err)
      end
      connect()
      local before = bytes_read()
      for _ = 1, 10 do
        connect()
      end
      assert.near(0, bytes_read() - before, 100000)
    ]]

    it("when it is the system's", function()
      isolated.run(SOURCE, { url = site:url({}, "h1") })
    end)

    it("when it is a `ca_file`", function()
      local ca_file = site.dir .. "/bundle.pem"
      process.write(ca_file, process.read(SYSTEM_BUNDLE) .. process.read(site.front.tls.ca_file))
      isolated.run(SOURCE, { url = site:url({}, "h1"), ca_file = ca_file })
    end)
  end)

  it("keeps the old file, and no partial one, when the disk fills up #uninstrumented", function()
    process.write(site.dir .. "/file", "old")
    local endless, short = site:url({ size = 2 ^ 40 }), site:url({ size = 1024 * 1024 + 1 })
    isolated.run(
      [[
      for _, url in ipairs({ endless, short }) do
        assert.equal("EFBIG", kit.fails("io", http.download(url, dir .. "/file")).code)
        assert.same({ "file" }, process.list(dir))
      end
    ]],
      { endless = endless, short = short, dir = site.dir },
      { limits = "-f 1024" }
    )
    assert.equal("old", process.read(site.dir .. "/file"))
  end)

  it("survives a write to a connection that the server has reset", function()
    local secure = peers:open("https")
    isolated.run(
      [[
      local body = ("x"):rep(2 ^ 24)
      assert.is_false(kit.fails("network", http.post(plain, { body = body })).retryable)
      for _, url in ipairs({ secure, tunnelled }) do
        local opts = { body = body, tls = { ca_file = ca_file }, proxy = url == tunnelled and proxy }
        assert.is_false(kit.fails("network", http.post(url, opts)).retryable)
      end
    ]],
      {
        plain = site:url({ close = "upload" }),
        secure = peers:open("relay", { to = secure.port, most = 100000 }):url(),
        tunnelled = peers:open("relay", { to = secure.port, most = 100000 }):url(),
        proxy = peers:open("proxy").origin,
        ca_file = peers.tls.ca_file,
      }
    )
    assert.equal(2, secure:seen().posts)
  end)

  describe("trusts the authorities in", function()
    local SOURCE = [[
      assert(http.get(url))
      kit.fails("tls", http.get(url, { tls = { ca_file = other } }))
    ]]

    local function check(env)
      isolated.run(
        SOURCE,
        { url = site:url({}, "h1"), other = site.front.other_ca_file },
        { env = env }
      )
    end

    it("SSL_CERT_FILE", function()
      check({ SSL_CERT_FILE = site.front.tls.ca_file, CURL_CA_BUNDLE = "" })
    end)

    it("CURL_CA_BUNDLE, before SSL_CERT_FILE", function()
      check({ CURL_CA_BUNDLE = site.front.tls.ca_file, SSL_CERT_FILE = site.front.other_ca_file })
    end)

    it("SSL_CERT_DIR", function()
      process.write(site.dir .. "/ca.pem", process.read(site.front.tls.ca_file))
      process.check({ "openssl", "rehash", site.dir })
      check({ SSL_CERT_DIR = site.dir })
    end)
  end)

  it("parses no CA file on the loop's thread, for a server or for a proxy", function()
    local ca_file = site.dir .. "/bundle.pem"
    process.write(ca_file, process.read(SYSTEM_BUNDLE) .. process.read(peers.tls.ca_file))
    isolated.run(
      [[
      local function bytes_read()
        return tonumber(process.read("/proc/thread-self/io"):match("rchar: (%d+)"))
      end
      assert(http.get(warm))
      local before, tls = bytes_read(), { ca_file = ca_file }
      kit.fails("tls", http.get(url))
      assert(http.get(url, { tls = tls }))
      assert(http.get(url, { tls = tls, proxy = proxy }))
      assert.near(0, bytes_read() - before, 100000)
    ]],
      {
        warm = site:url(),
        url = peers:open("https"):url(),
        proxy = peers:open("proxy", { secure = true }).origin,
        ca_file = ca_file,
      }
    )
  end)

  it("does not spin while an HTTP/2 upload waits for its window", function()
    local slow = peers:open("relay", { to = peers:open("https").port, latency = 0.025 })
    isolated.run(
      [[
      local opts = { body = ("x"):rep(1e6), tls = { ca_file = ca_file }, http_version = 2 }
      assert(http.get(url, { tls = opts.tls, http_version = 2 }))
      local cpu, started = os.clock(), fanout.now()
      assert.equal("0:1000000;", assert(http.post(url, opts)).body)
      assert.near(0, (os.clock() - cpu) / (fanout.now() - started), 0.1)
    ]],
      { url = slow:url(), ca_file = peers.tls.ca_file }
    )
  end)

  it("asks for no passphrase at its terminal", function()
    local key_file, script = site.dir .. "/locked.key", site.dir .. "/script.lua"
    process.check({
      "openssl",
      "pkey",
      "-in",
      site.front.key_file,
      "-aes128",
      "-passout",
      "pass:sesame",
      "-out",
      key_file,
    })
    local source =
      [[print(select(2, require("fanout.http").get(%q, { tls = { cert_file = %q, key_file = %q } })))]]
    process.write(script, source:format(site:url({}, "mutual"), site.front.cert_file, key_file))
    local command = process.quote(os.getenv("FANOUT_LUA")) .. " " .. process.quote(script)
    local output = process.check({ "timeout", 20, "script", "-qec", command, "/dev/null" })
    kit.contains(output, "needs a passphrase in tls.password")
    assert.not_matches("Enter", output)
  end)

  it("ends cleanly while a CA file is being parsed", function()
    for _ = 1, 5 do
      isolated.run([[http.get(url, { timeout = 0.003 }) os.exit(0)]], { url = site:url({}, "h1") })
    end
  end)

  it("crawls 5,000 origins, some of them slow, within a limit of 1,024 descriptors", function()
    isolated.run(
      [[
      local upstream, stalled = require("spec.support.server").attach(port), {}
      fanout.run(function()
        assert(fanout.each(kit.range(5000), function(index)
          local host = ("site%d.localhost"):format(index)
          local url = (index % 100 == 0 and slow or quick):gsub("127%.0%.0%.1", host)
          if index % 100 ~= 0 then
            return http.get(url)
          end
          table.insert(stalled, fanout.detach(http.get, url))
        end, { limit = 64 }))
        assert(http.get(upstream:release_url(tag)))
        assert(fanout.all(stalled))
      end)
    ]],
      {
        quick = site.upstream:url(),
        slow = site:url({ stall = "head" }),
        port = site.upstream.port,
        tag = site.tag,
      },
      { limits = "-n 1024" }
    )
  end)

  it("closes idle connections when busy ones need their descriptors", function()
    isolated.run(
      [[
      assert(fanout.each(kit.range(100), function(index)
        return http.get((quick:gsub("127%.0%.0%.1", "site" .. index .. ".localhost")))
      end, { limit = 8 }))
      assert(fanout.each(kit.range(200), function()
        return http.get(together)
      end, { limit = 200 }))
    ]],
      { quick = site.upstream:url(), together = site:url({ after = 200 }) },
      { limits = "-n 256" }
    )
  end)

  it("keeps a paused HTTPS stream whole when a forked child closes its copy", function()
    local source, library = site.dir .. "/fork.c", site.dir .. "/fork.so"
    process.write(
      source,
      [[
      #include <sys/wait.h>
      #include <unistd.h>
      int split(void *L) { if (fork()) wait(0); return 0; }
      int leave(void *L) { _exit(0); }
    ]]
    )
    process.check({ "cc", "-shared", "-fPIC", "-o", library, source })
    isolated.run(
      [[
      local function pid()
        return process.read("/proc/self/stat"):match("%d+")
      end
      local res = assert(http.get(url, { stream = true, tls = { ca_file = ca_file } }))
      fanout.sleep(0.3)
      local parent = pid()
      assert(package.loadlib(library, "split"))()
      if pid() ~= parent then
        res:close()
        fanout.sleep(0.01)
        package.loadlib(library, "leave")()
      end
      assert.equal(20000000, #assert(require("spec.support.wire").drain(res)))
    ]],
      {
        url = site:url({ size = 20000000 }, "h1"),
        ca_file = site.front.tls.ca_file,
        library = library,
      }
    )
  end)

  it("ends cleanly with streams open", function()
    local source = [[
      open = {}
      for _, url in ipairs({ plain, secure }) do
        local opts = { stream = true, tls = { ca_file = ca_file }, http_version = url == secure and 2 or nil }
        table.insert(open, (assert(http.get(url, opts))))
      end
      do return end -- before the check that nothing is left
    ]]
    local script = { size = 2 ^ 40 }
    isolated.run(source, {
      plain = site:url(script),
      secure = site:url(script, "h2"),
      ca_file = site.front.tls.ca_file,
    })
    site:await({ aborted = 2, open = 0 })
  end)
end)

-- What the client takes from its process: proxy variables, trusted CAs and limits.
local isolated = require("spec.support.isolated")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local tinyproxy = require("spec.support.tinyproxy")
local wire = require("spec.support.wire")

describe("an HTTP client's process #standalone", function()
  local site =
    wire.site({ setup = setup, teardown = teardown, before_each = before_each, tls = true })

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

    it("prefers the `proxy` option", function()
      local dead = site:another({ refuse = true }).origin
      kit.contains(get({ http_proxy = dead }, site:url(), proxy.url), "tinyproxy")
    end)
  end)

  describe("does not read the CA bundle again for each connection", function()
    local SYSTEM_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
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
    isolated.run(
      [[
      for _, url in ipairs({ plain, secure }) do
        local res, err = http.post(url, { body = ("x"):rep(2 ^ 24), tls = { ca_file = ca_file } })
        assert.same({ nil, false }, { res, err.retryable })
        assert.are_not.equal("timeout", err.kind)
      end
    ]],
      {
        plain = site:url({ close = "upload" }),
        secure = site:url({ close = "upload" }, "h1"),
        ca_file = site.front.tls.ca_file,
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

-- Large bodies in bounded memory, and many transfers at once.
local isolated = require("spec.support.isolated")
local wire = require("spec.support.wire")

describe("an HTTP client under load #standalone", function()
  local site =
    wire.site({ setup = setup, teardown = teardown, before_each = before_each, tls = true })

  local SIZE = 100 * 1000 * 1000
  local await_default_connect_timeout

  -- This takes ten real seconds, so it runs beside the other specs.
  setup(function()
    await_default_connect_timeout = isolated.start(
      [[
      local started = fanout.now()
      kit.fails("timeout", http.get(url))
      local elapsed = fanout.now() - started
      assert.is_true(elapsed >= 10 and elapsed < 15, elapsed)
    ]],
      { url = site:another({ full = true }).origin }
    )
  end)

  describe("stays within 16 MB of where it began #uninstrumented", function()
    local sum

    setup(function()
      sum = wire.sha256(SIZE)
    end)

    local function bounded(url, source)
      local values = { url = url, sum = sum, size = SIZE, path = site.dir .. "/file" }
      values.warm, values.ca_file = site:url({}, "h2"), site.front.tls.ca_file
      isolated.run([[
        local tls, version = { ca_file = ca_file }, url:find("^https") and 2 or nil
        assert(http.get(warm, { tls = tls, http_version = 2 }))
        local before = peak()
      ]] .. source .. " assert.near(0, peak() - before, 16)", values)
      os.remove(values.path)
    end

    local SLOW_READER = [[
      local opts = { stream = true, tls = tls, http_version = version, sha256 = sum }
      local res, count = assert(http.get(url, opts)), 0
      local next_rest = 0
      repeat
        if count >= next_rest then
          next_rest = next_rest + size / 4
          fanout.sleep(0.1)
        end
        local chunk, err = res:read()
        assert.is_nil(err)
        count = count + #(chunk or "")
      until not chunk
      assert.equal(size, count)
    ]]

    it("for a slow reader of 100 MB over HTTP/1.1", function()
      bounded(site:url({ size = SIZE }), SLOW_READER)
    end)

    it("for a slow reader of 100 MB over HTTP/2", function()
      bounded(site:url({ size = SIZE }, "h2"), SLOW_READER)
    end)

    it("for a stream that nobody reads, while HTTP/2 siblings are busy", function()
      bounded(
        site:url({ size = 2 ^ 40 }, "h2"),
        [[
        local res = assert(http.get(url, { stream = true, tls = tls, http_version = version }))
        local deadline = fanout.now() + 0.5
        repeat
          assert(http.get(warm, { tls = tls, http_version = 2 }))
        until fanout.now() > deadline
        res:close()
      ]]
      )
    end)

    it("for a slow reader of 100 MB in gzip", function()
      bounded(site:compressed("gzip", SIZE), SLOW_READER)
    end)

    it("for a download of 100 MB", function()
      bounded(site:url({ size = SIZE }), "assert(http.download(url, path, { sha256 = sum }))")
    end)

    for tool in pairs(wire.CODINGS) do
      it("for a " .. tool .. " bomb past max_body", function()
        bounded(
          site:compressed(tool, SIZE),
          [[kit.fails("too_large", http.get(url, { max_body = 1e6 }))]]
        )
      end)

      it("for a " .. tool .. " bomb sent to a stream that nobody reads", function()
        bounded(
          site:compressed(tool, SIZE),
          [[
          local res = http.get(url, { stream = true })
          fanout.sleep(0.1)
          if res then
            res:close()
          end
        ]]
        )
      end)

      it("for a " .. tool .. " bomb sent to a download", function()
        bounded(
          site:compressed(tool, SIZE),
          "assert(http.download(url, path, { sha256 = sum, decode = true }))"
        )
      end)
    end
  end)

  it("ends a 10,000-way race with every loser closed", function()
    local count = 10000
    isolated.run(
      [[
      local res = assert(fanout.race(kit.range(count), function(index)
        return http.get(index == count / 2 and winner or loser, { timeout = 50, connect_timeout = 50 })
      end))
      assert.equal("won", res.body)
      require("spec.support.server").attach(port):await(tag, { aborted = count - 1, open = 0 })
    ]],
      {
        count = count,
        winner = site:url({ after = count, body = "won", framing = "close" }),
        loser = site:url({ stall = "head" }),
        port = site.upstream.port,
        tag = site.tag,
      },
      { limits = "-Sn " .. count + 500 }
    )
    assert.equal(count, site:seen().peak)
  end)

  it("gives up a connect after 10 s by default", function()
    await_default_connect_timeout()
  end)
end)

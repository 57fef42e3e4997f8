-- Downloads leave their path whole or untouched, and nothing beside it.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")
local wire = require("spec.support.wire")

describe("http.download", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  local MIB = 1024 * 1024
  local path

  before_each(function()
    process.check({ "mkdir", site.dir .. "/out" })
    path = site.dir .. "/out/file"
    process.write(path, "old")
  end)

  local function holds(text)
    assert.same({ "file" }, process.list(site.dir .. "/out"))
    assert.is_true(process.read(path) == text, "the file holds something else")
  end

  it("replaces the file and returns the response", function()
    local url = site:url({ size = 5 * MIB + 1, headers = "ETag: 1" })
    local res = assert(http.download(url, path, { sha256 = wire.sha256(5 * MIB + 1) }))
    assert.same({ 200, "1", url }, { res.status, res.headers.etag, res.url })
    holds(server.bytes(5 * MIB + 1))
  end)

  it("creates a file that is not there, even an empty one", function()
    os.remove(path)
    assert(http.download(site:url({ size = 0 }), path))
    holds("")
  end)

  it("takes any file name as text", function()
    for _, name in ipairs({ "a b 'c' $HOME %s é", ("n"):rep(255) }) do
      assert(http.download(site:url(), site.dir .. "/" .. name))
      assert.equal("ok", process.read(site.dir .. "/" .. name))
    end
  end)

  it("keeps a private file private", function()
    process.check({ "chmod", "600", path })
    assert(http.download(site:url(), path))
    assert.equal("600\n", process.check({ "stat", "-c", "%a", path }))
  end)

  it("saves the last hop of a redirect alone", function()
    assert(http.download(site:url({ redirect = site:url({ body = "new" }), size = 1000 }), path))
    holds("new")
  end)

  it("saves a compressed body as it was sent, unless told to decode it", function()
    local url, file = site:compressed("gzip", 3 * MIB)
    local sha256 = process.check({ "sha256sum", file }):match("%x+")
    assert.equal(
      "gzip",
      assert(http.download(url, path, { sha256 = sha256 })).headers["content-encoding"]
    )
    holds(process.read(file))
    assert(http.download(url, path, { decode = true, sha256 = wire.sha256(3 * MIB) }))
    holds(server.bytes(3 * MIB))
  end)

  it("has no size limit by default", function()
    assert(http.download(site:url({ size = 65 * MIB }), path))
    assert.equal(65 * MIB, tonumber(process.check({ "stat", "-c", "%s", path })))
  end)

  it("shows `verify` the whole file beside the untouched path", function()
    local seen
    assert(http.download(site:url({ size = MIB }), path, {
      verify = function(res)
        fanout.sleep(0.001)
        seen = { res.path:match("^(.*)/"), #process.read(res.path), process.read(path) }
        return true
      end,
    }))
    assert.same({ site.dir .. "/out", MIB, "old" }, seen)
    holds(server.bytes(MIB))
  end)

  it("lets mirrors race for one path", function()
    assert(fanout.any({
      site:url({ size = MIB, stall = "body" }),
      site:url({ body = "wrong", after = 3 }),
      site:url({ size = 1000, after = 3, delay = 0.02 }),
    }, function(url)
      return http.download(url, path, { sha256 = wire.sha256(1000) })
    end))
    holds(server.bytes(1000))
  end)

  describe("reports progress", function()
    local function progress(script)
      local calls = {}
      assert(http.download(site:url(script), path, {
        on_progress = function(bytes, total)
          assert.is_true(#calls == 0 or bytes >= calls[#calls][1])
          table.insert(calls, { bytes, total })
        end,
      }))
      return calls
    end

    it("up to the total", function()
      local calls = progress({ size = 4 * MIB })
      assert.same({ 4 * MIB, 4 * MIB }, calls[#calls])
    end)

    it("with no total when the server gives none", function()
      local calls = progress({ size = MIB, framing = "chunked" })
      assert.same({ MIB }, calls[#calls])
    end)

    it("with no total that the decoded bytes would pass", function()
      local last
      assert(http.download(site:compressed("gzip", MIB), path, {
        decode = true,
        on_progress = function(bytes, total)
          last = { bytes, total or bytes }
        end,
      }))
      assert.same({ MIB, MIB }, last)
    end)

    it("while the body is still arriving", function()
      local controller = fanout.controller()
      local opts = { signal = controller.signal, timeout = 10 }
      function opts.on_progress(bytes)
        if bytes > 0 then
          controller:abort("seen")
        end
      end
      local url = site:url({ size = 1000, stall = "body" })
      assert.equal("seen", kit.fails("aborted", http.download(url, path, opts)).reason)
      site:await({ open = 0 })
      holds("old")
    end)
  end)

  describe("leaves the old file and no other after", function()
    local cases = {
      { "a refused status", "status", { status = 404 } },
      { "an answer with no content", "status", { status = 204 } },
      { "a part that it did not ask for", "status", { status = 206 } },
      { "a 304 to a request with no condition", "status", { status = 304 } },
      { "a short body", "network", { size = MIB, close = "body" } },
      { "a reset", "network", { size = MIB, reset = "body" } },
      { "a stall", "timeout", { size = MIB, stall = "body" }, { idle_timeout = 0.1 } },
      { "its timeout", "timeout", { size = MIB, stall = "body" }, { timeout = 0.1 } },
      {
        "too many bytes",
        "too_large",
        { size = MIB, framing = "chunked" },
        { max_body = MIB - 1 },
      },
      { "too many redirects", "redirect", { hops = 11 } },
      { "a redirect that leads nowhere", "redirect", { status = 302 } },
      { "a choice of places", "redirect", { status = 300, redirect = "/one" } },
      { "another SHA-256", "verify", { size = MIB }, { sha256 = ("0"):rep(64) } },
      { "a refusal by `verify`", "verify", {}, { verify = function() end } },
    }
    for _, case in ipairs(cases) do
      it(case[1], function()
        kit.fails(case[2], http.download(site:url(case[3]), path, case[4]))
        holds("old")
      end)
    end

    it("a 304, which has no body to save", function()
      local res =
        http.download(site:url({ status = 304 }), path, { headers = { ["If-None-Match"] = "1" } })
      holds("old")
      assert.equal(304, res.status)
    end)

    it("a redirect that the caller asked to see, which names no file", function()
      for _, opts in ipairs({ { redirects = 0 }, { accept = { 302 } } }) do
        local res = assert(http.download(site:url({ status = 302 }), path, opts))
        assert.same({ 302 }, { res.status, res.path })
        holds("old")
      end
    end)

    for _, option in ipairs({ "verify", "on_progress" }) do
      it("an error raised by `" .. option .. "`", function()
        local thrown = {}
        assert.equal(
          thrown,
          kit.raises(http.download, site:url({ size = MIB }), path, {
            [option] = function()
              error(thrown)
            end,
          })
        )
        holds("old")
      end)
    end

    it("a cancellation in the body", function()
      fanout.run(function()
        local task = fanout.spawn(http.download, site:url({ size = 8 * MIB, stall = "body" }), path)
        site:meet({ stalled = 1 })
        assert.equal("old", process.read(path))
        task:abort()
        kit.fails("aborted", task:wait())
        holds("old")
        site:await({ open = 0 })
      end)
    end)

    it("a cancellation in `verify`", function()
      local verifying = fanout.future()
      local opts = {}
      function opts.verify()
        verifying:resolve("cancelled")
        return fanout.sleep(60)
      end
      assert.equal(
        "cancelled",
        fanout.race({
          verifying,
          function()
            return http.download(site:url(), path, opts)
          end,
        })
      )
      holds("old")
    end)

    it("a cancellation at any moment, unless the file is whole", function()
      local url, whole = site:url({ size = 100000 }), server.bytes(100000)
      for step = 0, 40 do
        fanout.timeout(step * 0.0001, http.download, url, path)
        holds(process.read(path) == "old" and "old" or whole)
      end
    end)

    it("a path that cannot be written", function()
      assert.equal(
        "ENOENT",
        kit.fails("io", http.download(site:url(), site.dir .. "/no/file")).code
      )
      assert.equal("ENOTDIR", kit.fails("io", http.download(site:url(), path .. "/file")).code)
      assert.equal("EISDIR", kit.fails("io", http.download(site:url(), site.dir .. "/out")).code)
      assert.same({ "out" }, process.list(site.dir))
      holds("old")
    end)

    it("a path with NUL in it", function()
      assert.equal("EINVAL", kit.fails("io", http.download(site:url(), path .. "\0.txt")).code)
      holds("old")
    end)
  end)
end)

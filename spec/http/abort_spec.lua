-- An abort in each phase of a transfer, as the server sees it.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")
local wire = require("spec.support.wire")

describe("an aborted HTTP call", function()
  local site =
    wire.site({ setup = setup, teardown = teardown, before_each = before_each, tls = true })

  local MIB = 1024 * 1024
  local UPLOAD = server.bytes(48 * MIB)

  -- Each phase has the script that holds a transfer there, and the client's part.
  local phases = {
    upload = { script = { stall = "upload" }, method = "POST", body = UPLOAD },
    waiting = { script = { stall = "head" } },
    ["mid-body"] = { script = { stall = "body", size = MIB } },
    ["a paused stream"] = { script = { size = 2 ^ 40 }, stream = true },
  }

  local function http2()
    return { tls = site.front.tls, http_version = 2 }
  end

  -- With site.await as `watch` this process is blocked from the abort on, so the server must see it
  -- with no further help from the client.
  local function abort_in(phase, url, version, watch)
    local opened = fanout.future()
    local task = fanout.spawn(function()
      local opts = { url = url, method = phase.method, body = phase.body, stream = phase.stream }
      opts.tls, opts.http_version = site.front.tls, version
      opened:resolve(assert(http.request(opts)))
      fanout.sleep(60)
    end)
    if phase.stream then
      opened:wait({ timeout = 20 })
    end
    site:meet(phase.stream and { active = 1 } or { stalled = 1 })
    -- Lets the buffers on the way fill up.
    fanout.sleep((phase.stream or phase.body) and 0.1 or 0)
    task:abort()
    kit.fails("aborted", task:wait())
    if phase.body then
      site.upstream:release(site.tag)
    end
    local request = watch(site, { aborted = 1, open = 0 }).log[1]
    assert.is_true((request.size or 0) < #UPLOAD)
  end

  for name, phase in pairs(phases) do
    for protocol, way in pairs({
      ["HTTP/1.1"] = {},
      ["HTTP/1.1 with TLS"] = { via = "h1" },
      ["HTTP/2"] = { via = "h2", version = 2 },
    }) do
      it(("is seen at once in %s on %s"):format(name, protocol), function()
        fanout.run(abort_in, phase, site:url(phase.script, way.via), way.version, site.await)
      end)
    end

    -- The siblings are stalled, so nothing else makes their connection write.
    it(("is seen in %s on HTTP/2, and spares its siblings"):format(name), function()
      fanout.run(function()
        local upstream = site.upstream
        local tag = upstream:tag()
        local siblings = {}
        for index, stall in ipairs({ "head", "body" }) do
          local url = site.front:url("h2", { tag = tag, stall = stall, size = MIB })
          siblings[index] = fanout.spawn(http.get, url, http2())
          assert(http.get(upstream:await_url(tag, { stalled = index })))
        end
        abort_in(phase, site:url(phase.script, "h2"), 2, site.meet)
        local later = assert(http.get(site.front:url("h2"), http2()))
        upstream:release(tag)
        for _, res in ipairs(assert(fanout.all(siblings))) do
          assert.is_true(res.body == server.bytes(MIB))
          assert.same(
            { 2, later.headers["x-connection"] },
            { res.version, res.headers["x-connection"] }
          )
        end
        assert.equal(2, upstream:seen(tag).requests)
      end)
    end)
  end

  it("at full speed on HTTP/2 spares its siblings the frames that were on their way", function()
    fanout.run(function()
      local sibling = fanout.spawn(http.get, site:url({ stall = "head" }, "h2"), http2())
      site:meet({ stalled = 1 })
      for _ = 1, 4 do
        local tag = site.upstream:tag()
        local task = fanout.spawn(http.get, site:url({ tag = tag, size = 60 * MIB }, "h2"), http2())
        assert(http.get(site.upstream:await_url(tag, { requests = 1 })))
        -- The server fills the window while this process reads nothing.
        process.sleep(0.05)
        task:abort()
        kit.fails("aborted", task:wait())
        assert(http.get(site.upstream:await_url(tag, { aborted = 1 })))
        assert(http.get(site.front:url("h2"), http2()))
      end
      site:release()
      assert.equal("ok", assert(sibling:wait()).body)
      assert.equal(1, site:seen().requests)
    end)
  end)

  it("is seen at once in the TLS handshake", function()
    local url = "https://127.0.0.1:" .. site.upstream:listen({ silent = site.tag })
    fanout.run(abort_in, {}, url, nil, site.await)
  end)

  it("stops trying to connect", function()
    local origin = site:another({ full = true })
    local function connecting()
      return process.read("/proc/net/tcp"):find((" 0100007F:%04X 02 "):format(origin.port)) ~= nil
    end
    fanout.run(function()
      local task = fanout.spawn(http.get, origin.origin)
      repeat
        fanout.sleep(0.01)
      until connecting() or task:done()
      task:abort()
      kit.fails("aborted", task:wait())
      assert.is_false(connecting())
    end)
  end)

  it("while connecting leaves its descriptor's number to whoever gets it next", function()
    local hanging = site:another({ full = true }).origin
    for _ = 1, 3 do
      kit.fails("timeout", http.get(hanging, { timeout = 0.01 }))
      assert(http.get(site:url({ framing = "close" }, site:another())))
    end
    kit.fails("timeout", http.get(hanging, { timeout = 0.01 }))
    local file = assert(io.open(site.dir .. "/file", "w"))
    assert(http.get(site:url()))
    assert(file:write("still ours"))
    assert(file:close())
    assert.equal("still ours", process.read(site.dir .. "/file"))
  end)

  describe("by its signal", function()
    it("returns `aborted` with the reason", function()
      local controller = fanout.controller()
      fanout.run(function()
        local task =
          fanout.spawn(http.get, site:url({ stall = "head" }), { signal = controller.signal })
        site:meet({ stalled = 1 })
        controller:abort("shutdown")
        assert.equal("shutdown", kit.fails("aborted", task:wait()).reason)
        site:await({ aborted = 1, open = 0 })
      end)
    end)

    it("returns `timeout` for a timeout signal", function()
      kit.fails(
        "timeout",
        http.get(site:url({ stall = "head" }), { signal = fanout.signal.timeout(0.05) })
      )
    end)

    it("sends nothing if that has aborted already", function()
      local opts = { signal = fanout.signal.aborted("early") }
      assert.equal("early", kit.fails("aborted", http.post(site:url(), opts)).reason)
      kit.fails("aborted", http.download(site:url(), site.dir .. "/file", opts))
      assert.same({ 0, {} }, { site:seen().requests, process.list(site.dir) })
    end)

    it("is safe from a finalizer that runs amid other transfers", function()
      local function on_collection(fn)
        local proxy = rawget(_G, "newproxy")
        if proxy then
          getmetatable(proxy(true)).__gc = fn
        else
          setmetatable({}, { __gc = fn })
        end
      end
      assert(fanout.each(kit.range(50), function()
        local controller = fanout.controller()
        local task =
          fanout.spawn(http.get, site:url({ stall = "head" }), { signal = controller.signal })
        on_collection(function()
          controller:abort()
        end)
        assert.equal(200000, #assert(http.get(site:url({ size = 200000 }))).body)
        while not controller.signal.aborted do
          collectgarbage()
        end
        kit.fails("aborted", task:wait())
      end, { limit = 10 }))
      site:await({ active = 0 })
    end)
  end)

  it("raises `cancelled` in a task that is cancelled", function()
    local raised
    kit.fails(
      "timeout",
      fanout.timeout(0.05, function()
        raised = kit.raises(http.get, site:url({ stall = "head" }))
      end)
    )
    kit.is_kind("cancelled", raised)
  end)

  it("is not kept open by a program started meanwhile", function()
    fanout.run(function()
      local task = fanout.spawn(http.get, site:url({ stall = "head" }))
      site:meet({ stalled = 1 })
      local child = process.start({ "sleep", "60" })
      fanout.defer(function()
        child:stop()
      end)
      task:abort()
      kit.fails("aborted", task:wait())
      site:await({ aborted = 1, open = 0 })
    end)
  end)

  it("is one of 49 that close when the third of 50 fails", function()
    local res, err, key = fanout.all(kit.range(50), function(index)
      return http.get(
        site:url(index == 3 and { after = 50, delay = 0.01, status = 500 } or { stall = "head" })
      )
    end)
    assert.same({ 500, 3 }, { kit.fails("status", res, err).status, key })
    -- The one connection left is the third's, idle in the pool.
    site:await({ requests = 50, active = 0, aborted = 49, open = 1 })
  end)

  it("is one of 400 over TLS that all close at once", function()
    kit.fails(
      "status",
      fanout.all(kit.range(400), function(index)
        local url =
          site:url(index == 1 and { after = 400, status = 500 } or { stall = "head" }, "h1")
        return http.request({
          url = url,
          method = index % 2 == 0 and "POST" or "GET",
          tls = site.front.tls,
          connect_timeout = wire.PATIENCE,
          timeout = wire.PATIENCE,
        })
      end, { limit = 400 })
    )
    site:meet({ requests = 400, aborted = 399, open = 0 })
  end)

  it("is one of 49 that are reset when the third of 50 fails on HTTP/2", function()
    kit.fails(
      "status",
      fanout.all(kit.range(50), function(index)
        local script = index == 3 and { after = 50, status = 500 } or { stall = "head" }
        return http.get(site:url(script, "h2"), http2())
      end)
    )
    site:await({ requests = 50, aborted = 49, open = 0 })
  end)

  it("is the stalled mirror's when a hedge wins", function()
    local res = assert(fanout.any({
      site:url({ stall = "head" }),
      site:url({ status = 500 }),
      site:url({ after = 3, body = "good" }),
    }, http.get, { stagger = 0.02 }))
    assert.equal("good", res.body)
    site:await({ active = 0, aborted = 1 })
  end)
end)

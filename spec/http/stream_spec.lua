-- Responses that are read piece by piece, and who closes them.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local server = require("spec.support.server")
local wire = require("spec.support.wire")

describe("an HTTP stream", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  local MIB = 1024 * 1024

  local function open(script, opts)
    opts = opts or {}
    opts.stream = true
    return http.get(site:url(script), opts)
  end

  local function open_stalled(opts)
    return assert(open({ size = 64, stall = "body" }, opts))
  end

  it("returns at the headers, before any of the body", function()
    local res = assert(open({ size = 1, stall = "body", headers = "X-Thing: 1" }))
    assert.same({ 200, "1" }, { res.status, res.headers["X-Thing"] })
    site:release()
    assert.equal("0", wire.drain(res))
  end)

  it("gives each chunk as it arrives, and then nil", function()
    local res = assert(open({ body = "firstlater", stall = "body", framing = "chunked" }))
    assert.equal("first", res:read())
    site:release()
    assert.equal("later", res:read())
    assert.same({}, { res:read() })
    assert.same({}, { res:read() })
    assert.equal(0, fanout.stats().transfers)
  end)

  it("ends at once for an empty body", function()
    assert.equal("", wire.drain(assert(open({ status = 204 }))))
    assert.equal("", wire.drain(assert(http.head(site:url(), { stream = true }))))
  end)

  it("skips a 1xx", function()
    local final = wire.raw({ "HTTP/1.1 201 Created", "Content-Length: 2" }, "ok")
    local res = assert(open({ raw = wire.raw({ "HTTP/1.1 103 Early Hints" }, final) }))
    assert.same({ 201, "ok" }, { res.status, wire.drain(res) })
  end)

  it("is of the last hop of a redirect", function()
    local res = assert(open({ redirect = site:url({ body = "there" }), body = "moved" }))
    assert.equal("there", wire.drain(res))
  end)

  it("is decoded when the server compresses it", function()
    local res = assert(http.get(site:compressed("gzip", 3 * MIB), { stream = true }))
    assert.is_true(wire.drain(res) == server.bytes(3 * MIB))
  end)

  it("has no size limit unless given one", function()
    local res, size = assert(open({ size = 65 * MIB })), 0
    for chunk in res.read, res do
      size = size + #chunk
    end
    assert.equal(65 * MIB, size)
    res = assert(open({ size = 1001, framing = "chunked", stall = "body" }, { max_body = 1000 }))
    site:release()
    kit.fails("too_large", wire.drain(res))
  end)

  it("holds the server back while nobody reads", function()
    local res = assert(open({ size = 2 ^ 40 }))
    fanout.sleep(0.3)
    assert.is_true(site:seen().sent < 32 * MIB)
    res:close()
  end)

  it("leaves its connection for the next request once read", function()
    local url = site:url({ size = MIB }, site:another())
    assert(wire.drain(assert(http.get(url, { stream = true }))))
    assert(http.get(url))
    assert.equal(1, site:seen().connections)
  end)

  describe("fails", function()
    it("at once for a status that is not accepted, and closes", function()
      assert.equal(500, kit.fails("status", open({ status = 500, size = 2 ^ 40 })).status)
      site:await({ open = 0 })
    end)

    it("on a short body, after what did arrive, and keeps failing", function()
      local res = assert(open({ size = 64, stall = "body", close = "body" }))
      site:release()
      local _, text = kit.fails("network", wire.drain(res))
      assert.equal(server.bytes(32), text)
      kit.fails("network", res:read())
    end)

    it("at its end when the SHA-256 differs", function()
      assert(wire.drain(assert(open({ size = 64 }, { sha256 = wire.sha256(64) }))))
      local res = open_stalled({ sha256 = wire.sha256(63) })
      site:release()
      kit.fails("verify", wire.drain(res))
    end)

    it("when a read outlasts idle_timeout", function()
      local err = kit.fails("timeout", wire.drain(open_stalled({ idle_timeout = 1 })))
      assert.is_true(err.retryable)
      site:await({ open = 0 })
    end)

    it("when its explicit timeout passes between or during reads", function()
      local res = assert(open({ size = 10000, drip = 0.01 }, { timeout = 1 }))
      kit.fails("timeout", wire.drain(res))
      site:await({ open = 0 })
    end)

    it("when its signal aborts during a read", function()
      local controller = fanout.controller()
      fanout.run(function()
        local res = open_stalled({ signal = controller.signal })
        fanout.spawn(function()
          site:meet({ stalled = 1 })
          controller:abort("enough")
        end)
        assert.equal("enough", kit.fails("aborted", wire.drain(res)).reason)
        site:await({ open = 0 })
      end)
    end)

    it("when its signal aborts while nobody reads, and closes then", function()
      local controller = fanout.controller()
      local res = assert(open({ size = 2 ^ 40 }, { signal = controller.signal }))
      controller:abort()
      site:meet({ open = 0 })
      kit.fails("aborted", wire.drain(res))
    end)
  end)

  it("is not idle while nobody reads it", function()
    local res = open_stalled({ idle_timeout = 1 })
    fanout.sleep(1.1)
    site:release()
    assert.equal(server.bytes(64), wire.drain(res))
  end)

  it("raises for a second reader, and loses nothing to it", function()
    fanout.run(function()
      local res = open_stalled()
      local reader = fanout.spawn(wire.drain, res)
      site:meet({ stalled = 1 })
      kit.raises(res.read, res)
      site:release()
      assert.equal(server.bytes(64), reader:wait())
    end)
  end)

  it("raises for a method called with a dot", function()
    local res = open_stalled()
    for _, method in ipairs({ "read", "close" }) do
      kit.misuse(function()
        res[method]()
      end)
    end
    res:close()
  end)

  it("is shown to `verify`, and closed if that refuses it", function()
    local function wants(status)
      return {
        verify = function(res)
          return res.status == status
        end,
      }
    end
    kit.fails("verify", open({ size = 64, stall = "body" }, wants(201)))
    site:await({ aborted = 1, open = 0 })
    assert.equal("ok", wire.drain(assert(open({}, wants(200)))))
  end)

  describe("closes", function()
    it("on close(), which may be called again", function()
      local res = open_stalled()
      res:close()
      site:await({ aborted = 1, open = 0 })
      res:close()
    end)

    it("under a reader, who does not take that for the end", function()
      fanout.run(function()
        local res = open_stalled()
        local reader = fanout.spawn(wire.drain, res)
        site:meet({ stalled = 1 })
        res:close()
        local text, err = reader:wait()
        assert.is_nil(text)
        assert.is_true(fanout.is_error(err))
      end)
    end)

    it("when the task that opened it fails", function()
      fanout.run(function()
        local kept = {}
        fanout.run(function()
          kept[1] = open_stalled()
          return nil, "failed"
        end)
        site:await({ open = 0 })
        kit.raises(fanout.run, function()
          kept[2] = open_stalled()
          error("raised")
        end)
        site:await({ aborted = #kept, open = 0 })
      end)
    end)

    it("when the task that opened it loses, while the winner's stays open", function()
      fanout.run(function()
        local res = assert(fanout.any(kit.range(3), function(index)
          local opened = open_stalled()
          site:meet({ stalled = 3 })
          fanout.sleep(index == 2 and 0.05 or 60)
          return opened
        end))
        site:await({ aborted = 2, open = 1 })
        site:release()
        assert.equal(server.bytes(64), wire.drain(res))
      end)
    end)

    it("when a parent that it passed to fails", function()
      fanout.run(function()
        local res
        fanout.run(function()
          res = fanout.timeout(20, open_stalled)
          assert.equal(1, fanout.stats().transfers)
          return nil, "failed"
        end)
        site:await({ aborted = 1, open = 0 })
        assert.is_nil((wire.drain(res)))
      end)
    end)

    it("when the outermost run ends", function()
      local res = fanout.run(open_stalled)
      assert.equal(0, fanout.stats().transfers)
      site:await({ aborted = 1, open = 0 })
      assert.is_nil((wire.drain(res)))
    end)

    it("when it is collected", function()
      coroutine.wrap(function(box)
        box[1] = nil
      end)({ open_stalled() })
      kit.memory()
      site:meet({ aborted = 1, open = 0 })
    end)
  end)

  it("opened outside any task survives that call, and counts as a transfer", function()
    local res = open_stalled()
    assert.equal(1, fanout.stats().transfers)
    site:release()
    assert.equal(server.bytes(64), wire.drain(res))
    assert.equal(0, fanout.stats().transfers)
  end)

  it("that leaves a context outside any task can be read", function()
    local res = fanout.context():with("value", open_stalled)
    site:release()
    assert.equal(server.bytes(64), wire.drain(res))
  end)

  it("that won a combinator outside any task can be read", function()
    local res = assert(fanout.any({ site:url({ size = 64, stall = "body" }) }, function(url)
      return http.get(url, { stream = true })
    end))
    site:release()
    assert.equal(server.bytes(64), wire.drain(res))
  end)
end)

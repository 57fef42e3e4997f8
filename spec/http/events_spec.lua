-- The iterators of a stream, and the scripted replies that arrive in chunks.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local server = require("spec.support.server")
local testing = require("fanout.testing")
local wire = require("spec.support.wire")

describe("a stream's", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })
  local on_virtual_time = kit.on_virtual_time(it)

  local LIMIT = 16 * 1024 * 1024
  local URL = "http://a.test/"

  local function collect(iterator)
    local items = {}
    for item in iterator do
      items[#items + 1] = item
    end
    return items
  end

  local function open(chunks, opts)
    local log = testing.http({ [URL] = { chunks = chunks } })
    opts = opts or {}
    opts.stream = true
    return assert(http.get(URL, opts)), log[1]
  end

  local function cut(text, size)
    local chunks = {}
    for at = 1, #text, size do
      chunks[#chunks + 1] = { delay = 0.001, body = text:sub(at, at + size - 1) }
    end
    return (open(chunks))
  end

  it("chunks, lines and events come from a real server", function()
    local function get(script)
      return assert(http.get(site:url(script), { stream = true }))
    end
    assert.is_true(server.bytes(600000) == table.concat(collect(get({ size = 600000 }):chunks())))
    assert.same(kit.copies(20000, server.bytes(31)), collect(get({ size = 640000 }):lines()))
    local events =
      collect(get({ body = "data: a\n\n", framing = "chunked", drip = 0.001 }):events())
    assert.same({ { event = "message", data = "a" } }, events)
  end)

  it("loops raise on a short body or a wrong digest, so that neither passes for the end", function()
    local loops = {
      function(res)
        for _ in res.read, res do -- luacheck: ignore 542
        end
      end,
    }
    for _, name in ipairs({ "chunks", "lines", "events" }) do
      loops[#loops + 1] = function(res)
        collect(res[name](res))
      end
    end
    for _, loop in ipairs(loops) do
      for _, size in ipairs({ 1, 100 }) do
        local res = assert(http.get(site:url({ size = size, close = "body" }), { stream = true }))
        kit.is_kind("network", kit.raises(loop, res))
        kit.is_kind("network", kit.raises(loop, res))
      end
      local res = assert(http.get(site:url(), { stream = true, sha256 = wire.sha256(1) }))
      kit.is_kind("verify", kit.raises(loop, res))
    end
  end)

  on_virtual_time("lines are the same wherever the chunks end", function()
    local text = "\239\187\191one\r\n\ntwo\rstill\n\r\nlast"
    for size = 1, #text do
      assert.same({ "one", "", "two\rstill", "", "last" }, collect(cut(text, size):lines()))
    end
    assert.same({}, collect(open({}):lines()))
  end)

  on_virtual_time("events are the same wherever the chunks end", function()
    local text = "\239\187\191: comment\r\ndata: a\r\ndata:  b\r\n\r\nevent: unused\n\n"
      .. 'id: 7\revent: tick\rdata\r\rretry: 5\nother: x\ndata:{"k":1}\n\ndata: unfinished\n'
    for size = 1, #text do
      assert.same({
        { event = "message", data = "a\n b" },
        { event = "tick", data = "", id = "7" },
        { event = "message", data = '{"k":1}', id = "7" },
      }, collect(cut(text, size):events()))
    end
  end)

  on_virtual_time("line that a failure cuts is not given out", function()
    local lines = open({ { body = "whole\nhal" }, { delay = 1, error = "network" } }):lines()
    assert.equal("whole", lines())
    kit.is_kind("network", kit.raises(lines))
  end)

  on_virtual_time("loop may be left, and another or a read goes on from there", function()
    local res = open({ { body = "data: 1\n\ndata: 2\n\nline\nre" }, { delay = 1, body = "st" } })
    assert.same({ "1", "2", "line" }, { res:events()().data, res:events()().data, res:lines()() })
    kit.fails("timeout", fanout.timeout(0.5, res:lines()))
    assert.equal("rest", wire.drain(res))
  end)

  on_virtual_time("line or event is refused past 16 MiB, and the stream closed", function()
    local longest = ("x"):rep(LIMIT)
    assert.equal(LIMIT, #open({ { body = longest .. "\r\n" } }):lines()())
    local half = "data: " .. longest:sub(LIMIT / 2) .. "\n"
    for text, name in pairs({
      [longest .. "x\n"] = "lines",
      [longest .. longest] = "lines",
      [half .. half] = "events",
    }) do
      local res, entry = open({ { body = text }, { delay = 9 } })
      kit.contains(kit.is_kind("too_large", kit.raises(res[name](res))), "16 MiB")
      assert.equal("cancelled", entry.outcome)
      kit.fails("too_large", res:read())
    end
  end)

  it("iterators raise for a response that is no stream", function()
    local res = assert(http.get(site:url()))
    for _, name in ipairs({ "chunks", "lines", "events" }) do
      kit.misuse(function()
        res[name](res)
      end, "stream = true")
    end
  end)

  describe("scripted chunks", function()
    on_virtual_time("arrive after the headers, each after the one before", function()
      local res, entry = open({ { delay = 2, body = "a" }, { delay = 3, body = "b" } })
      assert.same({ 0, "a", 2 }, { kit.elapsed(), res:read(), kit.elapsed() })
      assert.is_nil(entry.outcome)
      assert.same({ "b", 5, "answered" }, { wire.drain(res), kit.elapsed(), entry.outcome })
    end)

    on_virtual_time("may end in a failure, or outlast idle_timeout", function()
      local res, entry = open({ { body = "a" }, { delay = 1, error = "network" } })
      local err, text = kit.fails("network", wire.drain(res))
      assert.same({ "a", true, "failed" }, { text, err.retryable, entry.outcome })
      res, entry = open({ { delay = 31, body = "late" } })
      kit.fails("timeout", res:read())
      assert.same({ 31, "cancelled" }, { kit.elapsed(), entry.outcome })
    end)

    on_virtual_time("may be given longer with set_idle_timeout", function()
      local res = open({ { delay = 31, body = "late" } })
      res:set_idle_timeout(32)
      assert.same({ "late", true }, { wire.drain(res), testing.is_scripted() })
    end)

    on_virtual_time("that never end do not hide a status that is not accepted", function()
      testing.http({
        [URL] = { status = 503, chunks = kit.copies(1000, { delay = 0.4, body = "x" }) },
      })
      local cases =
        { { stream = true }, { stream = true, accept = kit.after(0, false) }, { timeout = 1 } }
      for index, opts in ipairs(cases) do
        assert.same(
          { "xx", index },
          { kit.fails("status", http.get(URL, opts)).response.body, kit.elapsed() }
        )
      end
    end)

    on_virtual_time("that have all come are kept past the timeout, after `verify` too", function()
      local res = open({ { body = "whole" } }, { timeout = 2, verify = kit.after(1, true) })
      fanout.sleep(5)
      assert.equal("whole", wire.drain(res))
    end)

    on_virtual_time("make one body for a plain call", function()
      testing.http({ [URL] = { delay = 1, chunks = { { body = "a" }, { delay = 1, body = "b" } } } })
      local res = assert(http.get(URL))
      assert.same({ "ab", 1, 2 }, { res.body, res.timings.first_byte, res.elapsed })
    end)

    on_virtual_time("are checked when the route is made", function()
      kit.misuse(function()
        testing.http({ [URL] = { chunks = { { status = 500 } } } })
      end, "status")
    end)
  end)
end)

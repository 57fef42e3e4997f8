-- Bodies that are not in memory: readers, files and multipart forms.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")
local testing = require("fanout.testing")
local wire = require("spec.support.wire")

describe("an upload", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })
  local on_virtual_time = kit.on_virtual_time(it)

  local MIB = 1024 * 1024

  -- Gives its arguments in turn, and calls one that is a function.
  local function reader(...)
    local pieces, index = { ... }, 0
    return function()
      index = index + 1
      if type(pieces[index]) == "function" then
        return pieces[index]()
      end
      return pieces[index]
    end
  end

  local function file(content, name)
    local path = site.dir .. "/" .. (name or "file")
    process.write(path, content)
    return path
  end

  local function assert_incomplete()
    local seen = site:meet({ active = 0, open = 0 })
    assert.equal(0, seen.answered)
    for _, request in ipairs(seen.log) do
      assert.is_nil(request.body)
    end
  end

  describe("from a reader", function()
    it("is sent in chunks, and the reader may wait", function()
      assert(http.post(site:url(), { body = reader("a", "", kit.after(0.01, "b\0"), "c") }))
      local request = site:last()
      assert.same({ "ab\0c", "chunked" }, { request.body, request.headers["transfer-encoding"] })
      assert.is_nil(request.headers["content-type"])
      assert.is_nil(request.headers.expect)
    end)

    it("has a Content-Length when `length` is given", function()
      for _, text in ipairs({ "", "x", "whole" }) do
        assert(http.put(site:url(), { body = reader(text), length = #text }))
        local request = site:last()
        assert.same({ text, tostring(#text) }, { request.body, request.headers["content-length"] })
      end
    end)

    it("may be empty, large, or a callable table", function()
      assert.equal("", assert(http.post(site:url({ echo = true }), { body = reader() })).body)
      local text = server.bytes(MIB)
      local body = setmetatable({}, { __call = reader(text, text, text) })
      assert.is_true(
        text:rep(3) == assert(http.post(site:url({ echo = true }), { body = body })).body
      )
    end)

    it("reads only as fast as the server does", function()
      local piece, count = server.bytes(64 * 1024), 0
      fanout.run(function()
        local task = fanout.spawn(http.post, site:url({ stall = "upload" }), {
          body = function()
            count = count + 1
            return piece
          end,
        })
        site:meet({ stalled = 1 })
        fanout.sleep(0.2)
        task:abort()
      end)
      assert.is_true(count > 0 and count * #piece < 32 * MIB)
    end)

    for _, length in ipairs({ false, 4, 9 }) do
      it(("fails with the reader's error, unfinished, at a length of %s"):format(length), function()
        local failure = {}
        local function fail()
          site:meet({ requests = 1 })
          fanout.sleep(0.02)
          return nil, failure
        end
        local res, err =
          http.post(site:url(), { body = reader("half", fail), length = length or nil })
        assert.is_true(res == nil and err == failure)
        assert_incomplete()
      end)
    end

    it("passes on what the reader raises, unfinished", function()
      local thrown = {}
      local opts = { body = reader("half", kit.raise_after(0.02, thrown)) }
      assert.equal(thrown, kit.raises(http.post, site:url(), opts))
      kit.contains(
        kit.raises(http.post, site:url(), { body = reader("half", 5) }),
        "must be a string"
      )
      assert_incomplete()
    end)

    it("fails, unfinished, when it is shorter or longer than its length", function()
      for _, length in ipairs({ 0, 3, 4, 9 }) do
        local opts = { body = reader("half", kit.after(0.02, "more")), length = length }
        local err = kit.fails("invalid", http.put(site:url(), opts))
        kit.contains(err, "length of " .. length)
      end
      assert_incomplete()
    end)

    it("is stopped by the timeout, the signal and cancellation while the reader waits", function()
      local function stuck(opts)
        opts.body = reader("half", kit.after(60))
        return http.post(site:url(), opts)
      end
      kit.fails("timeout", stuck({ timeout = 0.05 }))
      kit.fails("timeout", stuck({ idle_timeout = 0.05 }))
      kit.fails("timeout", stuck({ signal = fanout.signal.timeout(0.05) }))
      kit.fails(
        "timeout",
        http.post(site:url(), { body = kit.after(60), length = 0, timeout = 0.05 })
      )
      kit.fails("timeout", fanout.timeout(0.05, stuck, {}))
      assert_incomplete()
    end)

    it("is never sent twice", function()
      local origin = site:another()
      assert(http.get(site:url({}, origin)))
      local url = site:url({ close = "head", times = 2 }, origin)
      assert.is_false(kit.fails("network", http.put(url, { body = reader("once") })).retryable)
      for _, status in ipairs({ 429, 503 }) do
        local err =
          kit.fails("status", http.put(site:url({ status = status }), { body = reader("once") }))
        assert.is_false(err.retryable)
      end
      url = site:url({ status = 307, redirect = site:url() })
      kit.fails("redirect", http.put(url, { body = reader("once") }))
      assert.equal(5, site:seen().requests)
    end)

    it("is not taken up again midway when its own error invites a retry", function()
      local broken = fanout.error("network", "the source broke", { retryable = true })
      local body = reader("first", kit.after(0, nil, broken), "rest")
      kit.fails(
        "invalid",
        fanout.retry(function()
          return http.put(site:url(), { body = body })
        end)
      )
      assert_incomplete()
    end)

    it("is not sent empty, or in part, by a later call", function()
      local body = reader("all")
      kit.fails("status", http.put(site:url({ status = 401 }), { body = body }))
      site:retag()
      kit.fails("invalid", http.put(site:url(), { body = body }))
      body = reader("first", kit.after(60), "rest")
      kit.fails("timeout", http.put(site:url(), { body = body, timeout = 0.5 }))
      kit.fails("invalid", http.put(site:url(), { body = body }))
      assert.equal(0, site:meet({ active = 0 }).answered)
    end)

    it("may be a function that starts again by itself", function()
      local body = reader("one", nil, "two")
      for _, text in ipairs({ "one", "two" }) do
        assert.equal(text, assert(http.put(site:url({ echo = true }), { body = body })).body)
      end
    end)

    it("is left unread, and may be retried, when there is no connection", function()
      local url = site:another({ refuse = true }).origin
      assert.is_true(kit.fails("connect", http.post(url, { body = kit.never })).retryable)
    end)

    it("is followed by a GET after a 303, and may have a stream for an answer", function()
      local url = site:url({ status = 303, redirect = site:url({ body = "done" }) })
      assert.equal(
        "done",
        wire.drain(assert(http.post(url, { body = reader("a"), stream = true })))
      )
    end)

    it("gives a status that `accept` turns down", function()
      local opts = { body = reader("a"), accept = kit.after(0, false) }
      assert.equal("ok", kit.fails("status", http.post(site:url(), opts)).response.body)
    end)

    on_virtual_time("has no overall timeout while bytes keep moving", function()
      local log, piece = testing.http({ ["*"] = {} }), kit.after(20, "x")
      assert(http.post("http://a.test/", { body = reader(piece, piece, piece) }))
      assert.same({ "xxx", 60 }, { log[1].body, kit.elapsed() })
      kit.fails("timeout", http.post("http://a.test/", { body = kit.after(31, "x") }))
      assert.equal(1, #log)
    end)
  end)

  describe("from a file", function()
    it("has the file's bytes and length", function()
      for _, size in ipairs({ 0, 1, 3 * MIB + 1 }) do
        local res = assert(http.put(site:url({ echo = true }), { file = file(server.bytes(size)) }))
        assert.is_true(res.body == server.bytes(size))
        assert.equal(tostring(size), site:last().headers["content-length"])
      end
    end)

    it("has all of one that claims to be empty", function()
      assert(http.put(site:url(), { file = "/proc/version" }))
      assert.equal(process.read("/proc/version"), site:last().body)
    end)

    it("sends nothing if the file cannot be read", function()
      assert.equal(
        "ENOENT",
        kit.fails("io", http.put(site:url(), { file = site.dir .. "/no" })).code
      )
      kit.fails("io", http.put(site:url(), { file = site.dir }))
      assert_incomplete()
    end)

    it("fails, unfinished, if the file shrinks meanwhile", function()
      local path = site.dir .. "/file"
      process.check({ "truncate", "-s", "64M", path })
      fanout.run(function()
        local task = fanout.spawn(function()
          return { http.put(site:url({ stall = "upload" }), { file = path }) }
        end)
        site:meet({ stalled = 1 })
        process.check({ "truncate", "-s", "1", path })
        site:release()
        kit.fails("io", kit.unpack(task:wait(), 1, 2))
      end)
      assert.equal(0, site:meet({ active = 0 }).answered)
    end)

    it("is read again for a redirect, and for a kept connection that has died", function()
      local text = server.bytes(MIB)
      local url = site:url({ status = 307, redirect = site:url({ echo = true }) })
      assert.is_true(text == assert(http.post(url, { file = file(text) })).body)
      site:retag()
      local origin = site:another()
      assert(http.get(site:url({}, origin)))
      assert(http.put(site:url({ close = "head", times = 2 }, origin), { file = file(text) }))
      assert.same({ 3, MIB }, { site:seen().requests, site:last().size })
    end)

    it("does not follow a redirect to another origin", function()
      local url = site:url({ status = 307, redirect = site:url({}, site:another()) })
      kit.fails("redirect", http.post(url, { file = file("secret") }))
      kit.fails("redirect", http.post(url, { multipart = { { name = "a", value = "" } } }))
    end)
  end)

  describe("of a form", function()
    -- Each part as { head, content }.
    local function parts_of(request)
      local boundary = request.headers["content-type"]:match("^multipart/form%-data; boundary=(.*)")
      local parts, mark = {}, ("--" .. boundary):gsub("%p", "%%%0")
      for part in request.body:gsub(mark, "\1"):gmatch("\r\n([^\1]*)\r\n%f[\1]") do
        parts[#parts + 1] = { part:match("^(.-)\r\n\r\n(.*)") }
      end
      return parts
    end

    it("has values and files in order, with a length", function()
      assert(http.client({ headers = { ["Content-Type"] = "application/json" } }):post(site:url(), {
        multipart = {
          { name = "count", value = 3 },
          { name = "upload", file = file("a\0b", "x.bin") },
          { name = "note", value = "{}", filename = "n.json", type = "application/json" },
          { name = "empty", file = file("", "empty") },
        },
      }))
      local request = site:last()
      local parts = parts_of(request)
      assert.equal(tostring(#request.body), request.headers["content-length"])
      assert.same({ 'Content-Disposition: form-data; name="count"', "3" }, parts[1])
      assert.same({ 4, "a\0b", "{}", "" }, { #parts, parts[2][2], parts[3][2], parts[4][2] })
      kit.contains(parts[2][1], 'name="upload"; filename="x.bin"')
      kit.contains(parts[3][1], 'filename="n.json"\r\nContent-Type: application/json')
    end)

    it("keeps names and file names as text", function()
      local name = 'é"; x="\r\nX-Injected: 1'
      assert(
        http.post(site:url(), { multipart = { { name = name, filename = name, value = "v" } } })
      )
      local escaped = '"é%22; x=%22%0D%0AX-Injected: 1"'
      kit.contains(parts_of(site:last())[1][1], "name=" .. escaped .. "; filename=" .. escaped)
      for _, part in ipairs({ { name = "a\0b" }, { name = "a", type = "a\r\nX: 1" } }) do
        part.value = ""
        kit.fails("invalid", http.post(site:url(), { multipart = { part } }))
      end
    end)

    it("is sent whole again after a 307", function()
      local form = { { name = "a", file = file(server.bytes(MIB)) }, { name = "b", value = "c" } }
      assert(http.post(site:url({ status = 307, redirect = site:url() }), { multipart = form }))
      local log = site:seen().log
      assert.is_true(log[2].size > MIB and log[2].size == log[1].size)
    end)

    it("sends nothing if one of its files is missing", function()
      local form = { { name = "a", file = file("a") }, { name = "b", file = site.dir .. "/no" } }
      kit.fails("io", http.post(site:url(), { multipart = form }))
      assert.equal(0, site:seen().requests)
    end)

    on_virtual_time("is in the scripted network's log, as a file is", function()
      local log, path = testing.http({ ["*"] = {} }), file("content")
      assert(
        http.post(
          "http://a.test/",
          { multipart = { { name = "a", value = 1 }, { name = "b", file = path } } }
        )
      )
      assert(http.put("http://a.test/", { file = path }))
      assert.same(
        { { name = "a", value = "1" }, { name = "b", filename = "file", value = "content" } },
        log[1].multipart
      )
      assert.equal("content", log[2].body)
    end)
  end)

  it("raises at the caller's line when it is misdescribed", function()
    local cases = {
      ["only one of"] = { file = "a", body = "b" },
      ["length goes only with body"] = { length = 1 },
      ["length must be"] = { body = kit.never, length = -1 },
      ["file must be"] = { file = 1 },
      ["must be a list"] = { multipart = { name = "a" } },
      ["one of value and file"] = { multipart = { { name = "a" } } },
      ["content_type"] = { multipart = { { name = "a", value = "", content_type = "b" } } },
      ["timout"] = { file = "missing", timout = 1 },
    }
    for message, opts in pairs(cases) do
      kit.misuse(function()
        http.post(site:url(), opts)
      end, message)
    end
  end)
end)

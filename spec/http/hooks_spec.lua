-- A client's on_request and on_done, and its cookies.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local testing = require("fanout.testing")
local wire = require("spec.support.wire")

describe("a client's", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })
  local on_virtual_time = kit.on_virtual_time(it)

  describe("on_request", function()
    it("sees each call once, may wait, and may change its headers in any case", function()
      local seen = {}
      local api = http.client({
        base_url = site:url({ hops = 1 }),
        headers = { Authorization = "old", ["X-Gone"] = "1" },
        on_request = function(req)
          seen[#seen + 1] = { req.method, req.url, req.headers.AUTHORIZATION }
          fanout.sleep(0.001)
          req.headers.authorization, req.headers["x-GONE"], req.headers["X-New"] = "new", nil, 2
        end,
      })
      for _ = 1, 2 do
        assert(api:request({ method = "put", url = "/a", query = { b = 1 } }))
      end
      assert.same(kit.copies(2, { "PUT", site:url({ hops = 1 }) .. "/a?b=1", "old" }), seen)
      local request = site:last()
      assert.same({ "new", "b=1" }, { request.headers.authorization, request.query })
      assert.is_nil(request.headers["x-gone"])
      kit.contains(request.head, "X-New: 2")
    end)

    it("sends a body as it was at the call, though other tasks change its table", function()
      local api, fields = http.client({ on_request = function() end }), {}
      local part = { name = "id" }
      for kind, value in pairs({ json = fields, form = fields, multipart = { part } }) do
        assert(fanout.all({ "first", "second" }, function(id, index)
          fields.id, part.value = id, id
          return index == 2 or assert(api:post(site:url(), { [kind] = value }))
        end))
        kit.contains(site:last().body, "first")
      end
    end)

    on_virtual_time("may change the call's timeout", function()
      testing.http({ ["*"] = { delay = 9 } })
      local api = http.client({
        timeout = 10,
        on_request = function(req)
          req.timeout = req.timeout / 200
        end,
      })
      assert.equal(0.05, kit.fails("timeout", api:get("http://a.test/")).timeout)
    end)

    local function assert_stopped(kind, seconds, ...)
      local began = fanout.now()
      local err = kit.fails(kind, fanout.run(...))
      assert.near(seconds, fanout.now() - began, 1e-6)
      return err
    end

    on_virtual_time("is stopped by the call's timeout and signal, and nothing is sent", function()
      local log = testing.http({ ["*"] = {} })
      local api, url = http.client({ on_request = kit.after(100) }), "http://u:secret@a.test/"
      local err = assert_stopped("timeout", 2, api.get, api, url, { timeout = 2 })
      assert.same({ 2, "http://a.test/", true }, { err.timeout, err.url, err.retryable })
      kit.contains(err.message, "on_request")
      assert.is_nil(err.message:find("secret"))
      assert_stopped("timeout", 30, api.get, api, url)
      assert_stopped("timeout", 2, api.download, api, url, site.dir .. "/file", { timeout = 2 })
      err = assert_stopped("timeout", 3, api.get, api, url, { signal = fanout.signal.timeout(3) })
      assert.is_nil(err.url)
      assert.equal(0, #log)
    end)

    on_virtual_time("leaves the request what is left of the time", function()
      testing.http({ ["*"] = { delay = 50 } })
      local api, url = http.client({ on_request = kit.after(1.5) }), "http://a.test/"
      assert_stopped("timeout", 2, api.get, api, url, { timeout = 2 })
      assert_stopped("timeout", 30, api.get, api, url)
    end)

    on_virtual_time("has no default timeout in a long transfer", function()
      testing.http({ ["*"] = { body = "ok" } })
      local api, url = http.client({ on_request = kit.after(100) }), "http://a.test/"
      assert(api:get(url, { stream = true })):close()
      assert(api:download(url, site.dir .. "/file"))
      assert(api:put(url, { file = site.dir .. "/file" }))
      assert(api:put(url, { body = function() end }))
    end)

    on_virtual_time("opens no breaker by being slow", function()
      local api, breaker = http.client({ on_request = kit.after(100) }), fanout.breaker()
      for _ = 1, 30 do
        kit.fails("timeout", breaker:run(api.get, api, "http://a.test/", { timeout = 1 }))
      end
    end)

    on_virtual_time("has seen every call that on_done hears of", function()
      local heard = {}
      local api = http.client({
        base_url = "http://a.test/v1",
        on_request = function(req)
          req.seen = true
          fanout.sleep(req.headers.wait or 0)
        end,
        on_done = function(req, _, err)
          heard[#heard + 1] = req.seen and err.kind
        end,
      })
      local controller = fanout.controller()
      controller:abort()
      local opts = { signal = controller.signal, headers = { wait = 100 } }
      assert_stopped("aborted", 0, api.get, api, "/", opts)
      api:get("/../..")
      fanout.race({
        function()
          return api:get("/")
        end,
        os.time,
      })
      assert.same({ "aborted", "invalid", "cancelled" }, heard)
    end)

    on_virtual_time("has seen each of many calls that were stopped at once", function()
      local controller, heard = fanout.controller(), 0
      controller:abort()
      local api = http.client({
        on_request = kit.after(100),
        on_done = function()
          heard = heard + 1
        end,
      })
      assert(fanout.all(kit.range(600), function()
        kit.fails("aborted", api:get("http://a.test/", { signal = controller.signal }))
      end, { limit = 600 }))
      assert.equal(600, heard)
    end)

    it("is not run for a timeout or a signal of the wrong type", function()
      local api = http.client({ on_request = kit.never })
      for _, opts in ipairs({ { timeout = "1" }, { signal = 1 } }) do
        kit.misuse(function()
          api:get(site:url(), opts)
        end, "client:get")
      end
    end)

    it("fails the call when it returns a failure or raises", function()
      assert.same(
        { nil, "no token" },
        { http.client({ on_request = kit.after(0, nil, "no token") }):get(site:url()) }
      )
      local api = http.client({ on_request = kit.raise_after(0, "raised") })
      assert.equal("raised", kit.raises(api.get, api, site:url()))
      assert.equal(0, site:seen().requests)
    end)
  end)

  describe("on_done", function()
    local done, api

    before_each(function()
      done = {}
      api = http.client({
        on_request = function(req)
          req.mark = "mine"
        end,
        on_done = function(req, res, err)
          done[#done + 1] = {
            req = req,
            res = res,
            err = err,
            text = (res and res.status or "") .. (err and err.kind or ""),
          }
        end,
      })
    end)

    local function heard()
      local texts = {}
      for index, entry in ipairs(done) do
        texts[index] = entry.text
      end
      return texts
    end

    local function open(script)
      return assert(api:get(site:url(script or { size = 64, stall = "body" }), { stream = true }))
    end

    it("hears what each call returns, with the table that on_request had", function()
      local res = assert(api:get(site:url({ hops = 2 })))
      local _, err = api:post(site:url({ status = 500 }))
      api:get("no URL")
      assert(api:download(site:url(), site.dir .. "/file"))
      assert.same({ "200", "status", "invalid", "200" }, heard())
      assert.is_true(done[1].res == res and done[2].err == err)
      assert.same({ "mine", "POST" }, { done[1].req.mark, done[2].req.method })
      assert.equal(site.dir .. "/file", done[4].res.path)
    end)

    it("hears of a call that is cancelled, refused or raises", function()
      kit.fails("timeout", fanout.timeout(0.05, api.get, api, site:url({ stall = "head" })))
      kit.raises(api.get, api, site:url(), { verify = kit.raise_after(0, { kind = "raised" }) })
      kit.fails(
        "invalid",
        http
          .client({
            base_url = site:url(),
            on_done = function(_, _, err)
              done[#done + 1] = { text = err.kind }
            end,
          })
          :get("/../..")
      )
      assert.same({ "cancelled", "raised", "invalid" }, heard())
    end)

    it("hears of a stream when it ends, fails or is closed, and not again", function()
      local res = open({})
      assert.same({}, done)
      assert(wire.drain(res))
      assert.equal(res, done[1].res)
      res:close()
      kit.fails("network", wire.drain(open({ size = 64, close = "body" })))
      res = open()
      res:close()
      res:close()
      res:read()
      assert.same({ "200", "200network", "200" }, heard())
    end)

    it("hears of a stream that closes with its task, or with the outermost run", function()
      fanout.run(function()
        fanout.run(function()
          return nil, open()
        end)
        assert.same({ "200aborted" }, heard())
        open()
      end)
      assert.same({ "200aborted", "200aborted" }, heard())
    end)

    it("hears of a stream that is collected", function()
      coroutine.wrap(function(box)
        box[1] = nil
      end)({ open() })
      kit.memory()
      site:meet({ open = 0 })
      assert.same({ "200aborted" }, heard())
    end)

    it("does not keep a stream that it can reach from being collected", function()
      coroutine.wrap(function(box)
        box[1] = nil
      end)({
        (function()
          local state = {}
          local client = http.client({
            on_done = function()
              done[1] = state.res.status
            end,
          })
          state.res = client:get(site:url({ size = 64, stall = "body" }), { stream = true })
          return state
        end)(),
      })
      kit.memory()
      site:meet({ open = 0 })
      assert.same({ 200 }, done)
    end)

    it("cannot wait, and what it raises is reported without failing the call", function()
      assert(http.client({ on_done = kit.after(0) }):get(site:url()))
      kit.contains(kit.reported()[1], "cannot wait")
    end)
  end)

  on_virtual_time("hooks read the caller's context and deadline", function()
    testing.http({ ["*"] = { chunks = { { delay = 9, body = "late" } } } })
    local key, seen = fanout.context("none"), {}
    local api = http.client({
      on_request = function()
        seen[#seen + 1] = ("%s %g"):format(key:get(), fanout.deadline())
      end,
      on_done = function()
        seen[#seen + 1] = key:get()
      end,
    })
    key:with("plain", fanout.timeout, 5, api.get, api, "http://a.test/")
    key:with("stream", api.get, api, "http://a.test/", { stream = true }):close()
    key:with("failed", function()
      return nil, api:get("http://a.test/", { stream = true })
    end)
    assert.same({ "plain 5", "plain", "stream inf", "stream", "failed inf", "failed" }, seen)
  end)

  describe("cookies", function()
    -- `get(path, cookie to set)` returns the cookies that were sent.
    local function check_jar(get)
      local api, other = http.client({ cookies = true }), http.client({ cookies = true })
      assert.is_nil(get(api, "/", "a=1; Path=/"))
      assert.equal("a=1", get(api, "/", "b=2; Path=/elsewhere"))
      assert.is_nil(get(other, "/"))
      assert.is_nil(get(http, "/"))
      assert.equal("a=1", get(api, "/", "a=3; Path=/"))
      assert.equal("a=3", get(api, "/", "c=4; Path=/; Domain=other.test"))
      assert.equal("a=3", get(api, "/", "a=; Path=/; Max-Age=0"))
      assert.is_nil(get(api, "/"))
    end

    it("are kept in a jar of its own", function()
      check_jar(function(client, path, cookie)
        assert(
          client.get == http.get and http.get(site:url() .. path)
            or client:get(site:url({ headers = cookie and "Set-Cookie: " .. cookie }) .. path)
        )
        return site:last().headers.cookie
      end)
    end)

    on_virtual_time("are kept in the same way on the scripted network", function()
      check_jar(function(client, path, cookie)
        local log = testing.http({ ["*"] = { headers = { ["Set-Cookie"] = cookie } } })
        assert(
          client.get == http.get and http.get("http://a.test" .. path)
            or client:get("http://a.test" .. path)
        )
        return log[1].headers.cookie
      end)
    end)

    it("are kept through a redirect, and go with streams and downloads", function()
      local api = http.client({ cookies = true })
      assert(api:post(site:url({ redirect = site:url(), headers = "Set-Cookie: id=7; Path=/" })))
      assert(wire.drain(assert(api:get(site:url(), { stream = true }))))
      assert(api:download(site:url(), site.dir .. "/file"))
      local log = site:seen().log
      for index = 2, 4 do
        assert.equal("id=7", log[index].headers.cookie)
      end
    end)

    it("outlive the client for as long as its stream is open", function()
      local res = assert(
        http
          .client({ cookies = true })
          :get(site:url({ size = 64, stall = "body" }), { stream = true })
      )
      kit.memory()
      site:release()
      assert.equal(64, #wire.drain(res))
    end)
  end)
end)

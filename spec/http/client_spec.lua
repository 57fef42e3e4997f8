-- Clients with defaults, and the pool of connections that all calls share.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local wire = require("spec.support.wire")

describe("HTTP", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  describe("client", function()
    it("puts a path before the query of `base_url`", function()
      local api = http.client({ base_url = site:url() .. "/v1?key=k#top" })
      local targets = { [""] = "/v1?key=k", ["/a"] = "/v1/a?key=k", ["a?b=1"] = "/v1/a?b=1&key=k" }
      for path, target in pairs(targets) do
        assert.equal(site:url() .. target, assert(api:get(path)).url)
      end
    end)

    it("has every call as a method, under its base_url", function()
      local client = http.client({ base_url = site:url() })
      for _, name in ipairs({ "get", "head", "post", "put", "patch", "delete" }) do
        assert(client[name](client, "/" .. name))
        local request = site:last()
        assert.same({ name:upper(), "/" .. name }, { request.method, request.path })
      end
      assert(client:request({ method = "OPTIONS", url = "/any" }))
      assert.same({ "OPTIONS", "/any" }, { site:last().method, site:last().path })
      assert(client:download("/file", site.dir .. "/file"))
      assert.equal("ok", process.read(site.dir .. "/file"))
    end)

    it("puts one slash between base_url and a path", function()
      for _, base in ipairs({ "/v1", "/v1/" }) do
        for _, path in ipairs({ "users", "/users" }) do
          assert(http.client({ base_url = site:url() .. base }):get(path))
          assert.equal("/v1/users", site:last().path)
        end
      end
    end)

    it("keeps a path from naming another host", function()
      local client = http.client({ base_url = site.upstream.origin })
      local other = site:url({}, site:another()):sub(#"http://" + 1)
      for _, prefix in ipairs({ "@", "//" }) do
        client:get(prefix .. other)
      end
      assert.equal(0, site:seen().requests)
    end)

    it("takes a whole URL as it is", function()
      local client = http.client({ base_url = site:url({ body = "base" }) })
      assert.equal("whole", assert(client:get(site:url({ body = "whole" }))).body)
    end)

    it("merges headers, the call's winning in any case, for that call alone", function()
      local client = http.client({ headers = { ["X-Kept"] = "1", ["X-Changed"] = "old" } })
      assert(client:get(site:url(), { headers = { ["x-changed"] = "new", ["X-Added"] = "2" } }))
      local seen = site:last().headers
      assert.same({ "1", "new", "2" }, { seen["x-kept"], seen["x-changed"], seen["x-added"] })
      assert(client:get(site:url()))
      seen = site:last().headers
      assert.same({ "1", "old" }, { seen["x-kept"], seen["x-changed"], seen["x-added"] })
    end)

    it("leaves out of its query the names that a URL has", function()
      local client =
        http.client({ base_url = site:url(), query = { page = 1, key = "k", ["a[b]"] = 1 } })
      assert(client:get(site:url() .. "?page=2&a[b]=2&monkey=3"))
      assert.equal("page=2&a[b]=2&monkey=3&key=k", site:last().query)
    end)

    it("applies its other defaults unless the call has its own", function()
      local client = http.client({ accept = true, max_body = 5 })
      assert.equal(500, assert(client:get(site:url({ status = 500 }))).status)
      kit.fails("too_large", client:get(site:url({ size = 6 })))
      assert(client:get(site:url({ size = 6 }), { max_body = 6 }))
      kit.fails("status", http.get(site:url({ status = 500 })))
    end)

    it("ignores a second argument of get that is no table", function()
      assert.equal("ok", assert(http.client({}):get(site:url(), 1)).body)
    end)

    it("raises for an unknown default, and for a method called with a dot", function()
      kit.misuse(function()
        http.client({ baseurl = site:url() })
      end, "baseurl")
      kit.misuse(function()
        http.client({}).get(site:url())
      end)
    end)
  end)

  describe("connections", function()
    it("are shared by clients and plain calls, across runs", function()
      local url = site:url({}, site:another())
      assert(http.get(url))
      assert(http.client({ timeout = 5 }):post(url))
      assert(fanout.run(http.download, url, site.dir .. "/file"))
      kit.fails("status", http.get(url, { accept = { 201 } }))
      assert(http.get(url))
      assert.equal(1, site:seen().connections)
    end)

    it("open side by side to a cold host, and are all kept between bursts", function()
      local origin = site:another()
      for burst = 1, 3 do
        assert(fanout.each(kit.range(200), function()
          return http.get(site:url({ after = burst * 201 - 1 }, origin))
        end, { limit = 200 }))
        assert(http.get(site:url({}, origin)))
      end
      local seen = site:seen()
      assert.same({ 200, 200 }, { seen.peak, seen.connections })
    end)

    it("are kept when their answers arrive just as libcurl's own timers fall due", function()
      -- Those are set for 200 ms after each connect.
      for delay = 80, 180, 20 do
        site:retag()
        local url = site:url({ after = 200, delay = delay / 1000 }, site:another())
        assert(fanout.each(kit.range(200), function()
          return http.get(url)
        end, { limit = 200 }))
        assert.equal(200, site:meet({ answered = 200 }).open)
      end
    end)

    it("number no more than the limit", function()
      local origin = site:another()
      assert(fanout.each(kit.range(400), function()
        return http.get(site:url({ after = 8 }, origin))
      end, { limit = 8 }))
      local seen = site:seen()
      assert.same({ 400, 8, 8 }, { seen.answered, seen.peak, seen.connections })
    end)

    it("give each request its own answer while descriptors are closed and reused", function()
      local refused = site:another({ refuse = true }).origin
      local bodies = assert(fanout.all(kit.range(300), function(index)
        local res, err = fanout.any({
          site:url({ stall = "head" }),
          site:url({ reset = "head" }),
          refused,
          site:url({ body = index, framing = index % 2 == 0 and "close" or "length" }),
        }, http.get)
        return res and tonumber(res.body), err
      end, { limit = 16 }))
      assert.same(kit.range(300), bodies)
      site:meet({ active = 0 })
    end)

    it("close after a long idle time", function()
      assert(http.get(site:url({}, site:another())))
      kit.run(fanout.sleep, 300)
      site:meet({ connections = 1, open = 0 })
    end)

    it("do not answer a request with bytes that came unasked before it", function()
      local origin = site:another()
      local function reply(body)
        return wire.raw({ "HTTP/1.1 200 OK", "Content-Length: 5" }, body)
      end
      local url = site:url({ raw = reply("first") .. reply("stale"), keep = true }, origin)
      assert.equal("first", assert(http.get(url)).body)
      assert.equal("fresh", assert(http.get(site:url({ body = "fresh" }, origin))).body)
    end)

    it("count as transfers only while in use", function()
      fanout.run(function()
        local task = fanout.spawn(http.get, site:url({ stall = "head" }))
        site:meet({ stalled = 1 })
        assert.equal(1, fanout.stats().transfers)
        site:release()
        assert(task:wait())
        assert.equal(0, fanout.stats().transfers)
      end)
    end)
  end)
end)

-- What a call is trusted with goes to its own origin alone, and into no message.
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local testing = require("fanout.testing")
local wire = require("spec.support.wire")

describe("a secret", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })
  local on_virtual_time = kit.on_virtual_time(it)

  local function client(base, more)
    local defaults = {
      base_url = base,
      headers = { Authorization = "Bearer secret", ["X-Api-Key"] = "secret", Accept = "text/csv" },
      query = { api_key = "secret" },
    }
    for name, value in pairs(more or {}) do
      defaults[name] = value
    end
    return http.client(defaults)
  end

  describe("of a client", function()
    it("stays behind when a whole URL leads to another origin, in every call", function()
      local api, url = client(site:url(), { body = "secret" }), site:url({}, site:another())
      assert(api:get(url))
      assert(api:post(url, { timeout = 20 }))
      assert(api:request({ url = " " .. url }))
      assert(api:get(url, { stream = true })):close()
      assert(api:download(url, site.dir .. "/file"))
      local log = site:seen().log
      assert.equal(5, #log)
      for _, request in ipairs(log) do
        assert.not_matches("secret", request.head .. request.body)
        assert.equal("text/csv", request.headers.accept)
      end
    end)

    it("goes with a whole URL of its own origin", function()
      assert(client(site:url() .. "/v1"):get(site:url() .. "/next"))
      local request = site:last()
      assert.same(
        { "Bearer secret", "api_key=secret" },
        { request.headers.authorization, request.query }
      )
    end)

    on_virtual_time("goes from http to https on its host, but never the other way", function()
      local log = testing.http({ ["*"] = {} })
      assert(client("http://a.test"):get("https://A.test/"))
      assert(client("https://a.test"):get("http://a.test/"))
      assert(client("https://a.test"):get("https://a.test.evil.test/"))
      assert(client("https://a.test"):get("https://a.test@evil.test/"))
      assert.equal("Bearer secret", log[1].headers.authorization)
      for index = 2, 4 do
        assert.same({ accept = "text/csv" }, log[index].headers)
      end
    end)

    it("in base_url goes with a whole URL of its own origin alone", function()
      local api = http.client({ base_url = site:url():gsub("//", "//a:b@") })
      assert(api:get(site:url()))
      assert.equal("Basic YTpi", site:last().headers.authorization)
      assert(api:get(site:url({}, site:another())))
      assert.is_nil(site:last().headers.authorization)
    end)

    it("is replaced there by what the call itself gives", function()
      local opts = { headers = { Authorization = "theirs" }, query = { page = 2 } }
      assert(client(site:url()):get(site:url({}, site:another()), opts))
      assert.same({ "theirs", "page=2" }, { site:last().headers.authorization, site:last().query })
    end)

    it("stays behind when on_request adds it", function()
      local api = client(site:url(), {
        on_request = function(req)
          req.headers["X-Token"], req.headers.traceparent = "secret", "00-1-2-01"
        end,
      })
      assert(api:get(site:url({}, site:another()), { headers = { ["X-Own"] = "mine" } }))
      local request = site:last()
      assert.not_matches("secret", request.head)
      assert.same(
        { "00-1-2-01", "mine" },
        { request.headers.traceparent, request.headers["x-own"] }
      )
    end)

    it("does not take another origin to the address in connect_to", function()
      local refused = site:another({ refuse = true })
      local api = client(site:url(), { connect_to = "127.0.0.1:" .. refused.port })
      assert(api:get(site:url({}, site:another())))
      kit.fails("connect", api:get("/"))
    end)

    it("cannot be led out of the base's path", function()
      local api = client(site:url() .. "/v1")
      local paths = {
        "/users/../../../admin",
        "..",
        "/../v1x",
        "/%2e%2E/admin",
        "/a/..%2f..%2fadmin",
        "/a\\..\\..\\admin",
        "/a//../../admin",
        "/..;/admin",
        "/..?x=1",
        "/.. ",
      }
      for _, path in ipairs(paths) do
        kit.fails("invalid", api:get(path))
        kit.fails("invalid", api:download(path, site.dir .. "/file"))
        kit.fails("invalid", http.join("http://a.test/v1", path))
      end
      assert.equal(0, site:seen().requests)
      assert(api:get("/a/../b/..c/?next=../../x"))
      assert.equal("/v1/b/..c/", site:last().path)
    end)
  end)

  describe("in a query", function()
    local function discreet(value)
      assert.not_matches("hunter2", tostring(value))
      kit.contains(value, "key=***")
    end

    it("is hidden in each message, and whole in err.url", function()
      local failing = {
        status = { { status = 500 } },
        network = { { reset = "head" } },
        timeout = { { stall = "head" }, { timeout = 0.02 } },
        too_large = { {}, { max_body = 1 } },
        verify = { {}, { verify = kit.after(0, false) } },
        redirect = { { hops = 2 }, { redirects = 1 } },
      }
      for kind, case in pairs(failing) do
        local url = site:url(case[1]) .. "?key=hunter2"
        local err = kit.fails(kind, http.get(url, case[2]))
        discreet(err)
        kit.contains(err.url, "?key=hunter2")
        discreet(kit.fails(kind, http.download(url, site.dir .. "/file", case[2])))
      end
      discreet(kit.fails("invalid", assert(http.get(site:url() .. "?key=hunter2")):json()))
      discreet(kit.fails("invalid", http.get("ftp://a.test/?key=hunter2")))
    end)

    on_virtual_time("is hidden in a refused Location, a dump and a trace", function()
      testing.http({
        ["http://a.test/*"] = { delay = 1 },
        ["http://b.test/"] = { status = 302, headers = { Location = "ftp://c.test/?key=hunter2" } },
      })
      discreet(kit.fails("redirect", http.get("http://b.test/")))
      local task = fanout.spawn(http.get, "http://a.test/?key=hunter2")
      fanout.sleep(0.5)
      discreet(fanout.dump())
      task:wait()
      assert(
        fanout.trace(site.dir .. "/trace", fanout.all, { "http://a.test/?key=hunter2" }, http.get)
      )
      discreet(process.read(site.dir .. "/trace"))
    end)

    it("is hidden when no route matches", function()
      discreet(kit.raises(kit.run, function()
        testing.http({})
        http.get("http://a.test/?key=hunter2")
      end))
    end)

    it("is hidden by http.redact, which takes any text", function()
      local cases = {
        ["https://u:p@a.test/@me?k=v&flag&e=&l=a=b#token"] = "https://a.test/@me?k=***&***&e=&l=***",
        ["http://u:se/cret@a.test/x"] = "http://a.test/x",
        ["/path?k=v"] = "/path?k=***",
        ["bad url?k=me@secret"] = "***",
        ["db1:5432"] = "db1:5432",
        ["a\nb"] = "a\\x0Ab",
        ["\255\254h\0"] = "\\xFF\\xFEh\\x00",
        ["# a comment"] = "#***",
        [""] = "",
      }
      for text, shown in pairs(cases) do
        assert.equal(shown, http.redact(text))
      end
    end)
  end)

  it("for a proxy never reaches an origin, with no proxy either", function()
    assert(http.get(site:url(), { headers = { ["Proxy-Authorization"] = "secret" } }))
    assert.not_matches("secret", site:last().head)
  end)
end)

-- Following redirects, and what may not follow them.
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local testing = require("fanout.testing")
local wire = require("spec.support.wire")

describe("a redirect", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  for _, status in ipairs({ 301, 302, 303, 307, 308 }) do
    it("is followed for a " .. status .. ", and the response is the last hop's alone", function()
      local target = site:url({ body = "there" })
      local res =
        assert(http.get(site:url({ status = status, redirect = target, headers = "X-Hop: 1" })))
      assert.same({ 200, "there", target }, { res.status, res.body, res.url })
      assert.is_nil(res.headers["x-hop"])
      assert.is_nil(res.headers.location)
    end)
  end

  it("is resolved against the URL that answered", function()
    local cases = {
      ["next"] = "/a/b/next",
      ["../up?x=1"] = "/a/up?x=1",
      ["?only=query"] = "/a/b/c?only=query",
      ["with space/é"] = "/a/b/with%20space/%c3%a9",
      ["next#fragment"] = "/a/b/next",
    }
    for location, expected in pairs(cases) do
      site:retag()
      assert(http.get(site:url({ redirect = location, times = 1 }) .. "/a/b/c?old=1"))
      assert.equal(expected, site:last().target:match("^/[^/]*(.*)"):lower())
    end
  end)

  it("may leave out the scheme", function()
    local target = site:url({ body = "there" }, site:another())
    assert.equal(target, assert(http.get(site:url({ redirect = target:sub(#"http:" + 1) }))).url)
  end)

  it("does not get the `query` option a second time", function()
    assert(http.get(site:url({ redirect = site:url() .. "?b=2" }), { query = { key = "secret" } }))
    assert.equal("b=2", site:last().query)
  end)

  it("is followed ten times by default", function()
    assert.equal(200, assert(http.get(site:url({ hops = 10 }))).status)
    site:retag()
    local err = kit.fails("redirect", http.get(site:url({ hops = 11 })))
    assert.same({ false, 11 }, { err.retryable, site:seen().requests })
    assert.is_string(err.url)
  end)

  it("is followed as often as `redirects` says", function()
    assert(http.get(site:url({ hops = 15 }), { redirects = 15 }))
    kit.fails("redirect", http.get(site:url({ hops = 2 }), { redirects = 1 }))
  end)

  it("is handed back with redirects = 0", function()
    local res =
      assert(http.get(site:url({ redirect = "/elsewhere", body = "moved" }), { redirects = 0 }))
    assert.same({ 302, "/elsewhere", "moved" }, { res.status, res.headers.location, res.body })
    assert.equal(1, site:seen().requests)
  end)

  it("needs both a redirecting status and a Location", function()
    assert.equal(302, assert(http.get(site:url({ status = 302 }))).status)
    assert.equal(201, assert(http.post(site:url({ status = 201, redirect = "/new" }))).status)
    assert.equal(304, assert(http.get(site:url({ status = 304, redirect = "/new" }))).status)
  end)

  it("reuses the connection", function()
    assert(http.get(site:url({ hops = 3 }, site:another())))
    assert.equal(1, site:seen().connections)
  end)

  it("is not what `accept`, `sha256` and `verify` look at", function()
    local verified = {}
    assert(http.get(site:url({ redirect = site:url({ size = 100 }), body = "moved" }), {
      accept = { 200 },
      sha256 = wire.sha256(100),
      verify = function(res)
        table.insert(verified, res.status)
        return true
      end,
    }))
    assert.same({ 200 }, verified)
  end)

  it("is listed in the response", function()
    local second = site:url({ status = 307, redirect = site:url() })
    local first = site:url({ redirect = second, headers = "X-Hop: 1" })
    local hops = assert(http.get(first)).redirects
    assert.same(
      { 2, 302, first, "1" },
      { #hops, hops[1].status, hops[1].url, hops[1].headers["X-Hop"] }
    )
    assert.same({ 307, second }, { hops[2].status, hops[2].url })
    assert.same({}, assert(http.get(site:url())).redirects)
  end)

  it("is followed whatever is wrong with its own body", function()
    local scripts = {
      { size = 100, close = "body" },
      { size = 100, reset = "body" },
      { size = 100, stall = "body" },
      { size = 2 ^ 40, framing = "chunked" },
      { size = 10000, drip = 0.01 },
      { size = 100, headers = "Content-Encoding: gzip" },
    }
    for _, script in ipairs(scripts) do
      script.redirect = site:url({ body = "there" })
      assert.equal("there", assert(http.get(site:url(script), { max_body = 5 })).body)
      assert.equal("there", wire.drain(assert(http.get(site:url(script), { stream = true }))))
    end
    site:meet({ active = 0 })
  end)

  it(
    "from http to https on one host takes everything along, and none the other way",
    kit.virtual(function()
      local function follow(from, to)
        local log =
          testing.http({ [from] = { status = 308, headers = { Location = to } }, [to] = {} })
        return log, http.put(from, { body = "data", headers = { Authorization = "secret" } })
      end
      local log = follow("http://a.test/", "https://a.test:8443/")
      assert.same({ "data", "secret" }, { log[2].body, log[2].headers.authorization })
      kit.fails("redirect", select(2, follow("https://a.test/", "http://a.test/")))
      kit.fails("redirect", select(2, follow("http://a.test/", "https://b.test/")))
    end)
  )

  it("counts against the one timeout", function()
    kit.fails("timeout", http.get(site:url({ hops = 9, delay = 0.05 }), { timeout = 0.2 }))
  end)

  for _, name in ipairs({ "post", "put", "patch", "delete" }) do
    it("by 303 turns " .. name:upper() .. " into a GET with no body", function()
      assert(http[name](site:url({ status = 303, redirect = site:url() }), { form = { a = 1 } }))
      local request = site:last()
      assert.same({ "GET", "" }, { request.method, request.body })
      assert.is_nil(request.headers["content-type"])
    end)
  end

  it("by 302 does not send a POST again", function()
    assert(http.post(site:url({ status = 302, redirect = site:url() }), { body = "pay" }))
    assert.same({ "GET", "" }, { site:last().method, site:last().body })
  end)

  it("by 301 fails a POST, which was never carried out", function()
    local url = site:url({ status = 301, redirect = "/new" })
    local err = kit.fails("redirect", http.post(url, { body = "pay" }))
    assert.same(
      { 301, "/new", false },
      { err.status, err.response.headers.location, err.retryable }
    )
    assert.equal(1, site:seen().requests)
  end)

  it("keeps a HEAD a HEAD", function()
    assert(http.head(site:url({ redirect = site:url() })))
    assert.equal("HEAD", site:last().method)
  end)

  it("by 307 or 308 keeps the method and the body within the origin", function()
    for _, status in ipairs({ 307, 308 }) do
      assert(http.post(site:url({ status = status, redirect = site:url() }), { form = { a = 1 } }))
      local request = site:last()
      assert.same({ "POST", "a=1" }, { request.method, request.body })
      assert.equal("application/x-www-form-urlencoded", request.headers["content-type"])
    end
  end)

  it("keeps the caller's headers within the origin", function()
    local target = site:url():gsub("^http", "HTTP")
    assert(http.get(site:url({ redirect = target }), { headers = { ["X-Api-Key"] = "secret" } }))
    assert.equal("secret", site:last().headers["x-api-key"])
  end)

  describe("to another origin", function()
    local headers =
      { ["X-Api-Key"] = "secret", Authorization = "Bearer secret", Cookie = "a=secret" }

    it("carries none of the caller's secrets, on that hop or later ones", function()
      local url = site:url({ redirect = site:url({ hops = 1 }, site:another()) })
      assert(http.get(url, { headers = headers }))
      local log = site:seen().log
      assert.equal(3, #log)
      assert.matches("secret", log[1].head)
      assert.not_matches("secret", log[2].head .. log[3].head)
    end)

    it("carries the standard headers that cannot hold a secret", function()
      local kept = {
        range = "bytes=0-999",
        ["if-none-match"] = '"v1"',
        ["if-range"] = '"v1"',
        accept = "text/csv",
        ["user-agent"] = "mine",
      }
      assert(http.get(site:url({ redirect = site:url({}, site:another()) }), { headers = kept }))
      local seen = site:last().headers
      for name, value in pairs(kept) do
        assert.equal(value, seen[name])
      end
    end)

    it("carries none of a client's headers", function()
      local client = http.client({ headers = headers })
      assert(client:get(site:url({ redirect = site:url({}, site:another()) })))
      assert.not_matches("secret", site:last().head)
    end)

    it("carries no user and password from the first URL", function()
      local url = site:url({ redirect = site:url({}, site:another()) }):gsub("//", "//a:b@", 1)
      assert(http.get(url))
      assert.is_nil(site:last().headers.authorization)
    end)

    it("fails if it would send the body there", function()
      local target = site:url({}, site:another())
      for _, case in ipairs({ { "post", 307 }, { "post", 308 }, { "put", 302 } }) do
        local url = site:url({ status = case[2], redirect = target })
        assert.is_false(kit.fails("redirect", http[case[1]](url, { body = "secret" })).retryable)
      end
      assert.equal(3, site:seen().requests)
    end)

    it("is followed after a POST when the body stays behind", function()
      local url = site:url({ status = 303, redirect = site:url({ body = "done" }, site:another()) })
      assert.equal("done", assert(http.post(url, { body = "secret" })).body)
    end)
  end)

  it("to another scheme, or to no URL at all, fails", function()
    process.write(site.dir .. "/private", "private")
    local address = "127.0.0.1:" .. site.upstream:listen({ silent = site.tag })
    local targets = {
      "file://" .. site.dir .. "/private",
      "gopher://" .. address .. "/1x",
      "ftp://" .. address .. "/",
      "http://127.0.0.1:99999/",
    }
    for _, target in ipairs(targets) do
      kit.fails("redirect", http.get(site:url({ redirect = target }), { timeout = 2 }))
    end
    assert.equal(#targets, site:seen().requests)
  end)
end)

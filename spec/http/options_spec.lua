-- Options that are inherited, callable, or hold values from JSON.
local http = require("fanout.http")
local json = require("fanout.json")
local kit = require("spec.support.kit")
local testing = require("fanout.testing")
local wire = require("spec.support.wire")

describe("an HTTP call's options", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  local function inherit(base, own)
    return setmetatable(own or {}, { __index = base })
  end

  local function callable(fn)
    return setmetatable({}, {
      __call = function(_, ...)
        return fn(...)
      end,
    })
  end

  local calls = {
    get = http.get,
    request = function(url, opts)
      return http.request(inherit(opts, { url = url }))
    end,
    download = function(url, opts)
      return http.download(url, site.dir .. "/file", opts)
    end,
    ["a client's call"] = function(url, opts)
      return http.client({ headers = { Other = "1" }, query = {}, tls = {} }):get(url, opts)
    end,
    ["a client's defaults"] = function(url, opts)
      return http.client(opts):get(url)
    end,
    ["a client with hooks"] = function(url, opts)
      return http.client({ on_done = callable(type) }):get(url, opts)
    end,
  }

  for name, call in pairs(calls) do
    it("are inherited in full by " .. name, function()
      local Class = { Base = "1", Hidden = "old", Withheld = "old" }
      Class.__index = Class
      local base = {
        headers = setmetatable({ hidden = "new", WITHHELD = false }, Class),
        query = inherit({ a = 1, b = 1 }, { b = 2 }),
      }
      assert(call(site:url(), inherit(inherit(base))))
      local request = site:last()
      assert.same(
        { "1", "new", "a=1&b=2" },
        { request.headers.base, request.headers.hidden, request.query }
      )
      assert.is_nil(request.headers.withheld)

      local wrong = wire.sha256(1)
      kit.fails("verify", call(site:url(), inherit({ sha256 = wrong })))
      kit.fails(
        "verify",
        call(
          site:url(),
          inherit(function(_, key)
            return key == "sha256" and wrong or nil
          end)
        )
      )
      kit.contains(kit.raises(call, site:url(), inherit({ timout = 1 })), "timout")
      kit.contains(kit.raises(call, site:url(), { tls = inherit({ cafile = "" }) }), "cafile")
    end)

    it("may be callable tables in " .. name, function()
      kit.fails("status", call(site:url(), { accept = callable(kit.after(0, false)) }))
      kit.fails("verify", call(site:url(), { verify = callable(kit.after(0, false)) }))
    end)
  end

  it("may be inherited or callable in a scripted reply", function()
    local res = testing.run(callable(function()
      testing.http({
        ["*"] = callable(kit.after(0, inherit({ status = 201, headers = inherit({ A = 2 }) }))),
      })
      return http.get("http://a.test/")
    end))
    assert.same({ 201, "2" }, { res.status, res.headers.a })
  end)

  it("send what res:json() read, digit for digit", function()
    local text = '{"id":12345678901234567890123,"long":1234567890123456789,"page":2,"tags":[]}'
    local doc = assert(assert(http.get(site:url({ body = text }))):json())
    local fields = { id = doc.id, long = { doc.long }, page = doc.page, tags = doc.tags }
    assert(
      http.post(site:url() .. "/" .. doc.page, { query = fields, headers = fields, form = fields })
    )
    local request, encoded =
      site:last(), "id=12345678901234567890123&long=1234567890123456789&page=2"
    assert.same({ "/2", encoded, encoded }, { request.path, request.query, request.body })
    assert.same(
      { "12345678901234567890123", "1234567890123456789" },
      { request.headers.id, request.headers.long }
    )
    assert(http.post(site:url(), { json = { doc.id, doc.long, doc.tags, json.null } }))
    assert.equal("[12345678901234567890123,1234567890123456789,[],null]", site:last().body)
  end)

  it("give `invalid` for a value that JSON cannot hold", function()
    kit.contains(kit.fails("invalid", http.post(site:url(), { json = { a = { 0 / 0 } } })), "a[1]")
  end)

  it("are checked ahead of a call by http.check", function()
    http.check("mine", { timeout = 1 })
    http.check("mine", { resume = true, split = 2 }, { "split" })
    for message, opts in pairs({
      ["mine: timeout"] = { timeout = "1" },
      ["only for downloads"] = { resume = true },
    }) do
      kit.misuse(function()
        http.check("mine", opts)
      end, message)
    end
  end)
end)

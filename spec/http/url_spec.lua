-- URLs as people paste them and servers write them.
local http = require("fanout.http")
local kit = require("spec.support.kit")
local testing = require("fanout.testing")
local wire = require("spec.support.wire")

describe("a URL", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })
  local on_virtual_time = kit.on_virtual_time(it)

  it("may have the spaces, line ending or byte-order mark of the list that it came from", function()
    local url = site:url() .. "/page"
    for _, pasted in ipairs({
      " " .. url .. " ",
      url .. "\r",
      "\t" .. url .. "\r\n",
      "\239\187\191" .. url,
    }) do
      assert.equal(url, assert(http.get(pasted, { query = {} })).url)
      assert.equal(url .. "?a=1", assert(http.get(pasted, { query = { a = 1 } })).url)
    end
  end)

  on_virtual_time("is sent as a browser would send it", function()
    testing.http({ ["*"] = {} })
    local cases = {
      ["HTTP://Example.TEST/Path"] = "http://example.test/Path",
      ["http://a.test/a/./b/../%2E%2e/c/."] = "http://a.test/c/",
      ["http://a.test/../../x?y=/../z"] = "http://a.test/x?y=/../z",
      ["http://%61.test/"] = "http://a.test/",
      ["http://BÜCHER.test/é"] = "http://xn--bcher-kva.test/%C3%A9",
      ["http://b%C3%BCcher.test/"] = "http://xn--bcher-kva.test/",
      ["http://faß。test/"] = "http://xn--fa-hia.test/",
    }
    for given, sent in pairs(cases) do
      assert.equal(sent, assert(http.get(given)).url)
    end
    for _, url in ipairs({
      "http://a%2Fb.test/",
      "http://a／b.test/",
      "http://\255.test/",
      "http://a%00b/",
      "http:///path",
    }) do
      kit.fails("invalid", http.get(url))
    end
  end)

  it("may have an international host, whatever the locale", function()
    local url = site:url():gsub("127.0.0.1", "bücher.example", 1)
    assert(http.get(url, { connect_to = "127.0.0.1:" .. site.upstream.port }))
    assert.equal("xn--bcher-kva.example:" .. site.upstream.port, site:last().headers.host)
  end)

  on_virtual_time("matches a route in any of its spellings", function()
    testing.http({
      ["http://bücher.test/a b"] = { body = "whole" },
      ["http://Bücher.test/.*"] = { body = "hidden" },
      ["http://bücher.test*"] = { body = "host" },
    })
    for path, body in pairs({ ["/a%20b"] = "whole", ["/.git"] = "hidden", ["/x"] = "host" }) do
      assert.equal(body, assert(http.get("http://xn--bcher-kva.test" .. path)).body)
    end
  end)

  describe("is resolved", function()
    local BASE = "http://a/b/c/d;p?q"
    -- The first rows are the examples of RFC 3986, section 5.4.
    local CASES = {
      g = "http://a/b/c/g",
      ["./g"] = "http://a/b/c/g",
      ["g/"] = "http://a/b/c/g/",
      ["/g"] = "http://a/g",
      ["//g"] = "http://g",
      ["?y"] = "http://a/b/c/d;p?y",
      ["g?y"] = "http://a/b/c/g?y",
      ["#s"] = "http://a/b/c/d;p?q#s",
      ["g?y#s"] = "http://a/b/c/g?y#s",
      [";x"] = "http://a/b/c/;x",
      [""] = BASE,
      ["."] = "http://a/b/c/",
      [".."] = "http://a/b/",
      ["../g"] = "http://a/b/g",
      ["../.."] = "http://a/",
      ["../../../../g"] = "http://a/g",
      ["/./g"] = "http://a/g",
      ["g."] = "http://a/b/c/g.",
      ["..g"] = "http://a/b/c/..g",
      ["./g/."] = "http://a/b/c/g/",
      ["g;x=1/../y"] = "http://a/b/c/y",
      ["g?y/../x"] = "http://a/b/c/g?y/../x",
      ["http:g"] = "http://a/b/c/g",
      ["///g/h"] = "http://g/h",
      ["https:/g/h"] = "https://g/h",
      [" /a b\n"] = "http://a/a%20b",
      ["/to?u=http://g/"] = "http://a/to?u=http://g/",
      ["12:30"] = "http://a/b/c/12:30",
      ["//bücher.test/"] = "http://xn--bcher-kva.test/",
      ["/\233"] = "http://a/%E9",
    }

    it("by http.resolve", function()
      for reference, url in pairs(CASES) do
        assert.equal(url, http.resolve(BASE, reference), reference)
      end
      assert.equal("http://a/g", http.resolve("http://a", "g"))
      assert.equal("http://u:p@a/g", http.resolve("http://u:p@a/", "g"))
      assert.equal("http://b/", http.resolve("http://u:p@a/", "//b/"))
    end)

    on_virtual_time("in the same way as a Location", function()
      for reference, url in pairs(CASES) do
        testing.http({ ["*"] = { { status = 302, headers = { Location = reference } }, {} } })
        assert.equal(url:match("[^#]*"), assert(http.get(BASE)).url, reference)
      end
    end)

    it("only to what can be requested", function()
      for _, reference in ipairs({ "mailto:a@b", "javascript:x()", "//", "/a\nb", ("x"):rep(70000) }) do
        kit.fails("invalid", http.resolve(BASE, reference))
      end
      kit.fails("invalid", http.resolve("/relative", "g"))
      kit.misuse(function()
        http.resolve(BASE)
      end, "reference")
    end)
  end)
end)

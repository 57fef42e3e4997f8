local example = require("spec.io.support.example")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local server = require("spec.support.server")
local testing = require("fanout.testing")

local function page(links, delay)
  local body = ('<a class="x" href="%s">link</a>'):rep(#links):format(kit.unpack(links))
  return { headers = { ["Content-Type"] = "text/html" }, body = body, delay = delay }
end

local function crawl(routes, ...)
  routes["https://*"] = { status = 404 }
  local seeds = { ... }
  return kit.run(function()
    local log = testing.http(routes)
    local lines, code = example("examples/crawler.lua", seeds)
    table.sort(lines)
    return lines, code, log
  end)
end

local function starts(log, host)
  local times = {}
  for _, request in ipairs(log) do
    times[#times + 1] = request.url:find(host, 1, true) and request.at or nil
  end
  return times
end

describe("the example crawler", function()
  it("visits each page of its sites once, and no other site", function()
    local lines, code, log = crawl({
      ["https://a.test/"] = page({ "x/1#top", "/x/1", "https://other.test/", "mailto:a@a.test" }),
      ["https://a.test/x/1"] = page({ "../", "2?a=1&amp;b=2", "https://b.test/moved" }),
      ["https://a.test/x/2?a=1&b=2"] = {},
      ["https://b.test/"] = {},
      ["https://b.test/moved"] = { status = 301, headers = { Location = "/here" } },
      ["https://b.test/here"] = {},
    }, "https://a.test", "https://b.test/")
    assert.same({
      "200 https://a.test/",
      "200 https://a.test/x/1",
      "200 https://a.test/x/2?a=1&b=2",
      "200 https://b.test/",
      "200 https://b.test/here",
      "301 https://b.test/moved",
    }, lines)
    assert.same({ 0, 6 + 2 }, { code, #log })
  end)

  it("keeps to each host's limit and rate, and a slow host holds up no other", function()
    local _, _, log = crawl({
      ["https://slow.test/*"] = page(kit.range(20), 10),
      ["https://fast.test/*"] = page(kit.range(20)),
    }, "https://slow.test/", "https://fast.test/")
    local slow, fast = starts(log, "slow.test"), starts(log, "fast.test")
    assert.same({ 22, 22 }, { #slow, #fast })
    for index = 3, 22 do
      assert.is_true(slow[index] - slow[index - 2] > 9.999)
    end
    assert.near(21 / 5, fast[22], 0.21)
  end)

  it("obeys the rules of robots.txt that are meant for it", function()
    local robots = "User-agent: *\r\nDisallow: /\r\n\r\nuser-agent: other\r\n"
      .. "User-Agent: Fanout-Crawler # us\r\nDisallow: /private\r\nAllow: /private/ok\r\n"
      .. "Disallow: /*.pdf$\r\nDisallow:\r\n"
    local lines, _, log = crawl({
      ["https://a.test/robots.txt"] = { body = robots },
      ["https://a.test/*"] = page({ "/private/x", "/private/ok", "/a.pdf", "/a.pdf.txt" }),
    }, "https://a.test/")
    assert.same({
      "200 https://a.test/",
      "200 https://a.test/a.pdf.txt",
      "200 https://a.test/private/ok",
      "disallowed https://a.test/a.pdf",
      "disallowed https://a.test/private/x",
    }, lines)
    assert.equal(4, #log)
  end)

  it("leaves a site alone when its robots.txt cannot be had", function()
    local lines, code, log = crawl({ ["https://a.test/*"] = { status = 500 } }, "https://a.test/")
    kit.contains(lines[1], "failed https://a.test/: ")
    assert.same({ 1, "https://a.test/robots.txt" }, { code, log[#log].url })
  end)

  it("holds back the whole host after a Retry-After", function()
    local _, code, log = crawl({
      ["https://a.test/"] = page(kit.range(5)),
      ["https://a.test/1"] = { { status = 429, headers = { ["Retry-After"] = "7" } }, {} },
      ["https://a.test/*"] = {},
    }, "https://a.test/")
    assert.same({ 0, "https://a.test/1", 8 }, { code, log[3].url, #log })
    assert.is_true(log[4].at - log[3].at > 6.999)
  end)

  it("stops at its limit of pages on a site with no end", function()
    local lines, _, log = crawl({ ["https://a.test/*"] = page({ "a/", "b/" }) }, "https://a.test/")
    assert.same({ 1001, "crawler: stopped at the limit of 1000 pages" }, { #log, lines[#lines] })
  end)

  it("runs as a script, and says what is wrong with its arguments", function()
    local upstream, lua = server.start(), os.getenv("FANOUT_LUA")
    finally(function()
      upstream:stop()
    end)
    local url = upstream.origin .. "/page"
    assert.same({ "200 " .. url .. "\n", 0 }, { process.run({ lua, "examples/crawler.lua", url }) })
    local output, code = process.run({ lua, "examples/crawler.lua", "a.test" })
    kit.contains(output, "not the URL of a site: a.test")
    assert.equal(2, code)
  end)
end)

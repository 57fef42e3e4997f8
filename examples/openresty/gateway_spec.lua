-- The gateway's logic on the virtual clock and the scripted network. It needs no nginx:
--
--   busted --lpath='examples/openresty/?.lua' examples/openresty/gateway_spec.lua
local auth = require("auth")
local fanout = require("fanout")
local feed = require("feed")
local json = require("fanout.json")
local metrics = require("metrics")
local page = require("page")
local testing = require("fanout.testing")
local upstream = require("upstream")

---A spec that runs `body(log, elapsed)` against these replies, given by path.
local function against(replies, body)
  return function()
    assert(testing.run(function()
      local routes, started = {}, fanout.now()
      for path, reply in pairs(replies) do
        routes["http://services.internal" .. path .. "*"] = reply
      end
      body(testing.http(routes), function()
        return fanout.now() - started
      end)
      return true
    end))
  end
end

local function kind_of(_, err)
  return err.kind
end

describe("a token check", function()
  local GOOD = { ["/auth/check"] = { body = '{"user":"u7"}', delay = 0.1 } }

  it(
    "is shared by the requests that come together with one token",
    against(GOOD, function(log)
      assert.same({ "u7", "u7", "u7" }, fanout.all({ "Bearer a", "Bearer a", "Bearer b" }, auth))
      assert.equal(2, #log)
    end)
  )

  local TO_LOGIN = { ["/auth/check"] = { status = 302, headers = { Location = "/login" } } }

  it(
    "takes a redirect to the login page for a refusal",
    against(TO_LOGIN, function()
      assert.equal("denied", kind_of(auth("Bearer stale")))
      assert.equal("denied", kind_of(auth(nil)))
    end)
  )

  it(
    "tells an outage from a refusal",
    against({ ["/auth/check"] = { delay = 60 } }, function(_, elapsed)
      assert.equal("timeout", kind_of(auth("Bearer a")))
      assert.near(2, elapsed(), 1e-3)
    end)
  )
end)

describe("the page", function()
  local DEGRADED = {
    ["/widgets/"] = { body = '{"id":1234567890123456789}', delay = 0.1 },
    ["/widgets/adverts"] = { status = 500 },
    ["/widgets/suggestions"] = { delay = 60 },
  }

  it(
    "does without an optional part that fails or is slow",
    against(DEGRADED, function(_, elapsed)
      local parts = assert(page("u7"))
      assert.equal('{"id":1234567890123456789}', json.encode(parts.orders))
      assert.same({ unavailable = "status" }, parts.adverts)
      assert.same({ unavailable = "timeout" }, parts.suggestions)
      assert.near(0.5, elapsed(), 1e-3)
    end)
  )

  local BROKEN =
    { ["/widgets/"] = { delay = 60 }, ["/widgets/orders"] = { status = 503, delay = 0.1 } }

  it(
    "fails as soon as a required part does",
    against(BROKEN, function(_, elapsed)
      assert.equal("status", kind_of(page("u7")))
      assert.near(0.1, elapsed(), 1e-3)
    end)
  )

  it(
    "sends the trace and the nearest deadline upstream",
    against(DEGRADED, function(log)
      assert(upstream.trace:with("00-trace", fanout.timeout, 1, page, "u7"))
      local deadlines = {}
      for _, request in ipairs(log) do
        assert.equal("00-trace", request.headers.traceparent)
        deadlines[request.url:match("(%a+)%?")] = tonumber(request.headers["x-deadline-ms"])
      end
      assert.same({ 1000, 500 }, { deadlines.orders, deadlines.adverts })
    end)
  )
end)

describe("the feed", function()
  local function events(...)
    return { chunks = { ... } }
  end

  local FAILING_OVER = {
    ["/events/east"] = events({ delay = 60, body = "data: late\n\n" }),
    ["/events/west"] = events({ body = "data: half" }, { delay = 0.05, error = "network" }),
    ["/events/north"] = events({ body = "data: 1\n\n" }, { delay = 20, body = "data: 2\n\n" }),
  }

  it(
    "fails over until a replica has sent an event",
    against(FAILING_OVER, function(log)
      local got = {}
      assert(feed(function(event)
        got[#got + 1] = event.data
      end))
      assert.same({ "1", "2" }, got)
      assert.equal("cancelled", log[1].outcome)
    end)
  )

  local BREAKING =
    { ["/events/"] = events({ body = "data: 1\n\n" }, { delay = 1, error = "network" }) }

  it(
    "raises, and asks no other replica, if it breaks later",
    against(BREAKING, function(log)
      assert.equal("network", kind_of(pcall(feed, function() end)))
      assert.equal(1, #log)
    end)
  )
end)

describe("the metrics", function()
  local REPLIES = { ["/meter/slow"] = { delay = 60 }, ["/meter/"] = { delay = 0.05 } }

  it(
    "count every call, a cancelled one too",
    against(REPLIES, function()
      local client = upstream.client("meter")
      assert(fanout.any({ "/slow", "/fast" }, function(path)
        return client:get(path)
      end))
      fanout.yield()
      for _, line in ipairs({
        'upstream_requests_total{service="meter",outcome="200"} 1\n',
        'upstream_requests_total{service="meter",outcome="cancelled"} 1\n',
        'upstream_seconds_bucket{service="meter",le="0.01"} 0\n',
        'upstream_seconds_bucket{service="meter",le="0.1"} 2\n',
      }) do
        assert.matches(line, metrics.render(), 1, true)
      end
    end)
  )
end)

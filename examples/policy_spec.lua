-- A policy of your own and its spec. Minutes of backoff take milliseconds, and no socket is opened.
-- usage: busted policy_spec.lua
local fanout = require("fanout")
local http = require("fanout.http")
local testing = require("fanout.testing")

local PRIMARY, CACHE = "https://rates.example/eur", "https://cache.example/eur"

-- The policy: be patient with the primary, but settle for the cache after five minutes.
local function exchange_rate()
  local res = fanout.retry(function()
    return http.get(PRIMARY)
  end, { attempts = math.huge, delay = 10, max_delay = 60, timeout = 300 })
  if res then
    return res
  end
  return http.get(CACHE)
end

describe("exchange_rate", function()
  it("waits as long as the primary asks", function()
    testing.run(function()
      local log = testing.http({
        [PRIMARY] = { { status = 429, headers = { ["Retry-After"] = "45" } }, { body = "1.08" } },
      })
      assert.equal("1.08", exchange_rate().body)
      assert.near(45, log[2].at, 0.001)
    end)
  end)

  it("falls back to the cache after five minutes of outage", function()
    testing.run(function()
      local log = testing.http({ [PRIMARY] = { error = "connect" }, [CACHE] = { body = "1.07" } })
      assert.equal("1.07", exchange_rate().body)
      assert.near(300, log[#log].at, 0.001)
    end)
  end)
end)

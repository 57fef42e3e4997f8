local fanout = require("fanout")
local kit = require("spec.support.kit")
local testing = require("fanout.testing")

local MIRRORS = { "http://a.test", "http://b.test", "http://c.test" }

-- How many attempts `calls` calls made beyond their first, with every attempt failing.
local function extra_retries(budget, calls, limit)
  local attempts = 0
  kit.run(fanout.all_settled, kit.range(calls), function()
    return fanout.retry(function()
      attempts = attempts + 1
      fanout.sleep(0.01)
      return nil, "down"
    end, { budget = budget, attempts = 5 })
  end, { limit = limit })
  return attempts - calls
end

local function assert_between(low, high, value)
  assert(low <= value and value <= high, ("%s is not in [%s, %s]"):format(value, low, high))
end

describe("fanout.budget", function()
  it("allows a fifth of the first attempts and 10 more, in turn or in a burst", function()
    assert.equal(210, extra_retries(fanout.budget(), 1000, 1))
    assert.equal(210, extra_retries(fanout.budget(), 1000, 1000))
  end)

  it("takes a ratio and a reserve, either of which may be 0", function()
    assert.equal(10, extra_retries(fanout.budget({ ratio = 0.1, reserve = 0 }), 100, 1))
    assert.equal(3, extra_retries(fanout.budget({ ratio = 0, reserve = 3 }), 100, 1))
    assert.equal(200, extra_retries(fanout.budget({ ratio = 2, reserve = 0 }), 100, 1))
  end)

  it("saves up no more than its reserve in good times", function()
    local budget = fanout.budget()
    assert.equal(30, extra_retries(budget, 100, 1))
    for _ = 1, 2000 do
      fanout.retry(tostring, { budget = budget })
    end
    assert.equal(30, extra_retries(budget, 100, 1))
  end)

  it("leaves a refused retry with its own failure", function()
    local budget = fanout.budget({ ratio = 0, reserve = 0 })
    assert.same({ nil, "down" }, { fanout.retry(kit.after(0, nil, "down"), { budget = budget }) })
  end)

  for _, limit in ipairs({ 1, 16, 500 }) do
    for outage, reply in pairs({ refuses = { error = "connect" }, stalls = { delay = 100 } }) do
      it(("holds %d callers to its share when every mirror %s"):format(limit, outage), function()
        kit.virtual(function()
          local log = testing.http({ ["http://*"] = reply })
          local mirrors = fanout.mirrors(MIRRORS, { budget = fanout.budget() })
          fanout.each(kit.range(500), function()
            local res, err = mirrors:get("/", { timeout = 5 })
            assert.is_nil(res)
            assert.is_true(#err.attempts >= 1)
          end, { limit = limit })
          assert_between(100, 110, #log - 500)
        end)()
      end)
    end
  end

  it("never lets a probe of a dead mirror fail a call", function()
    kit.virtual(function()
      testing.http({ ["http://a.test/"] = { error = "connect" }, ["http://*"] = { delay = 0.02 } })
      local budget = fanout.budget({ ratio = 0, reserve = 3 })
      local mirrors = fanout.mirrors(MIRRORS, { budget = budget })
      for _ = 1, 300 do
        assert(mirrors:get("/"))
      end
      assert.equal(3, mirrors:stats()[1].requests)
    end)()
  end)

  it("raises at the caller's line for misuse", function()
    for text, opts in pairs({
      ratio = { ratio = -1 },
      reserve = { reserve = 0 / 0 },
      share = { share = 1 },
    }) do
      kit.misuse(function()
        fanout.budget(opts)
      end, text)
    end
  end)
end)

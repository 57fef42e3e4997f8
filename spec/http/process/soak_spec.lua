-- The quick form of scripts/stress/connections.
local soak = require("spec.support.stress.connections")

describe("3,000 requests over TLS, through relays that fail #standalone", function()
  for name, case in pairs({
    ["by default"] = { cuts = { "loudly", "quietly" } },
    ["on HTTP/2"] = { cuts = { "loudly" }, version = 2 },
  }) do
    it("give no wrong body, run no POST twice and leave nothing behind " .. name, function()
      case.requests, case.seed, case.timeout, case.every = 3000, 1, 0.5, 200
      case.report = function() end
      local tally = soak(case)
      assert.same({ 3000, 0, 0, 0 }, { tally.requests, tally.wrong, tally.twice, tally.misjudged })
      assert.is_true(tally.faults > 0 and tally.posts > 300, "the run was too gentle")
      assert.is_true(tally.failed < 1500, tally.failed .. " requests failed")
    end)
  end
end)

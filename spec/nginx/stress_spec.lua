-- The quick forms of scripts/stress/chaos and scripts/stress/soak.
local chaos = require("spec.support.stress.chaos")
local rounds = require("spec.support.stress.rounds")
local soak = require("spec.support.stress.soak")

local function quiet() end

describe("a worker", function()
  it("comes to rest, unharmed and flat, after 2,000 chaotic requests", function()
    assert.equal(2000, chaos(2000, 1, quiet))
  end)
end)

describe("5,000 transfers with resets, stalls and aborts", function()
  for _, name in ipairs({ "standalone", "nginx" }) do
    it("leave memory and descriptors flat: " .. name, function()
      assert.is_true(soak[name](0, 5000, 1, quiet) >= 5000)
    end)
  end
end)

describe("the check for flatness", function()
  it("fails a run that leaks", function()
    local gauge, pool, kept = require("spec.support.stress.gauge"), require("fanout").pool(1), {}
    assert.error_matches(function()
      rounds.run(function(round)
        kept[round] = tostring(round):rep(300000)
        return #kept, gauge.read(pool)
      end, quiet)
    end, "lua grew")
  end)
end)

local Rig = require("spec.robust.rig")

-- The same sample of the long form each time, unless SEED asks for another.
local SEED, SIZE = os.getenv("SEED") or 1, 2

describe("an embedded engine", function()
  local rig

  setup(function()
    rig = Rig.start()
  end)

  teardown(function()
    rig:stop()
  end)

  for _, sweep in ipairs(Rig.SWEEPS) do
    it("survives " .. sweep.counts, function()
      assert.is_true(rig:sweep(sweep.name, SEED, SIZE) > 0)
    end)
  end
end)

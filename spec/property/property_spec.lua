local trial = require("spec.property.trial")

describe("random trees of work", function()
  it("keep the engine's promises, and replay exactly", function()
    local events = 0
    for seed = 1, 500 do
      local faults, trace = trial(seed)
      assert.same({}, faults, ("see the trace with: ./run stress property 1 %d"):format(seed))
      events = events + #trace
    end
    assert.is_true(events > 10000, "the plans did next to nothing")
  end)
end)

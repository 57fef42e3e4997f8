local script = require("spec.support.script")

describe("random trees of work", function()
  -- In a process of its own, since the plans' full collections would crawl over busted's heap.
  it("keep the engine's promises, and replay exactly", function()
    local source = [[require("spec.property.sweep")]]
    local output, status = script.run(source, { args = { 1, 500 }, timeout = 150 })
    assert.equal(0, status, output .. "See a trace with: ./run stress property 1 SEED")
    local events = tonumber(output:match("^500 seeds, (%d+) events, 0 failed"))
    assert.is_true(events > 10000, "the plans did next to nothing")
    assert.is_true(tonumber(output:match("(%d+) values went through channels")) > 3000)
  end)
end)

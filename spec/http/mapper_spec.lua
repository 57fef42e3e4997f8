-- As a mapper, http.get runs without a thread of its own, and must behave as if it had one.
local fanout = require("fanout")
local http = require("fanout.http")
local isolated = require("spec.support.isolated")
local kit = require("spec.support.kit")
local wire = require("spec.support.wire")

describe("http.get as a mapper", function()
  local site = wire.site({ setup = setup, teardown = teardown, before_each = before_each })

  it("keeps to a pool and reports progress", function()
    local pool, done = fanout.pool(2), 0
    local responses = fanout.all(kit.copies(9, site:url({ body = "hello" })), http.get, {
      limit = pool,
      on_progress = function(count)
        done = count
      end,
    })
    assert.same({ "hello", 9, 2 }, { responses[9].body, done, pool:stats().peak })
  end)

  it("settles failures that come at once, later, or raised", function()
    local outcomes = fanout.all_settled({ "nonsense", site:url({ status = 503 }), {} }, http.get)
    kit.is_kind("invalid", outcomes[1].reason)
    kit.is_kind("status", outcomes[2].reason)
    kit.contains(outcomes[3].reason, "must be a string")
    kit.contains(outcomes[3].traceback, "in a task started by fanout.all_settled")
  end)

  -- In a process of its own, whose small heap is collected often.
  it("does not take a finalizer's wait for its own #standalone", function()
    isolated.run([[
      local surface, refused, again = require("spec.robust.surface"), 0, true
      local function litter()
        surface.on_collect(function()
          refused = refused + (pcall(fanout.yield) and 0 or 1)
          return again and litter()
        end)
      end
      local urls = kit.copies(1000, "nonsense")
      fanout.run(function()
        for _ = 1, 200 do
          litter()
        end
        repeat
          assert.equal(0, fanout.each(urls, http.get, { on_failure = function() end }))
        until refused > 4000
        again = false
        kit.memory()
      end)
    ]])
  end)

  it("works while the collector is stopped", function()
    collectgarbage("stop")
    local responses = fanout.all({ site:url({ body = "hello" }) }, http.get)
    collectgarbage("restart")
    assert.equal("hello", responses[1].body)
  end)

  it("shows in dump, and is aborted when it is cancelled", function()
    local call = fanout.run(function()
      local task = fanout.spawn(fanout.any, { site:url({ stall = "head" }) }, http.get)
      site:meet({ stalled = 1 })
      kit.contains(fanout.dump(), "waiting on GET http://")
      task:abort()
      return task
    end)
    kit.fails("aborted", call:wait())
    site:meet({ active = 0 })
  end)
end)

local fanout = require("fanout")
local kit = require("spec.support.kit")

local after, raise_after = kit.after, kit.raise_after
local it_virtually = kit.on_virtual_time(it)

describe("fanout.race", function()
  it_virtually("gives the values of the first to end, once the losers are gone", function()
    local log, tasks = {}, fanout.stats().tasks
    assert.same({ "a", "b" }, { fanout.race({ kit.hang(log, "loser", 2), after(1, "a", "b") }) })
    assert.same({ { "loser" }, 3 }, { log, kit.elapsed() })
    assert.same({ tasks = tasks, timers = 0, transfers = 0, listeners = 0 }, fanout.stats())
  end)

  it_virtually("lets a failure or a nil win", function()
    assert.same({ nil, "bad" }, { fanout.race({ after(2, "good"), after(1, nil, "bad") }) })
    assert.equal("boom", kit.raises(fanout.race, { after(2, "good"), raise_after(1, "boom") }))
    assert.same({}, { fanout.race({ after(2, "good"), after(1) }) })
  end)

  it_virtually("breaks a tie by input order, and cancels the other in the same turn", function()
    assert.equal(
      "a",
      fanout.race({
        after(1, "a"),
        function()
          fanout.sleep(1)
          kit.never()
        end,
      })
    )
  end)

  it("raises for no entries", function()
    kit.misuse(function()
      fanout.race({})
    end, "race")
    kit.raises(fanout.race, function() end, kit.never)
  end)

  it_virtually("unwinds 10,000 losers", function()
    local gauge, durations = kit.gauge(), kit.copies(10000, 100)
    durations[7777] = 1
    assert.equal(1, fanout.race(durations, gauge.sleep))
    assert.same({ 10000, 0, 0 }, { gauge.peak, gauge.active, fanout.stats().timers })
  end)
end)

describe("fanout.any", function()
  it_virtually("passes over failures and nils to the first answer", function()
    local log = {}
    local work = { after(1, nil, "bad"), after(2), after(3, "a", "b"), kit.hang(log, "loser") }
    assert.same({ "a", "b" }, { fanout.any(work) })
    assert.same({ { "loser" }, 3 }, { log, kit.elapsed() })
  end)

  it_virtually("takes a lone false as an answer", function()
    assert.is_false(fanout.any({ after(1, false), after(2, "later") }))
  end)

  it_virtually("returns an aggregate keyed as the input when all have failed", function()
    local raised = {}
    local work = { a = after(3, nil, "refused"), b = raise_after(1, raised), c = after(2) }
    local err = kit.fails("aggregate", fanout.any(work))
    assert.equal("refused", err.errors.a)
    assert.equal(raised, err.errors.b)
    kit.is_kind("empty", err.errors.c)
    kit.contains(err.message, "refused")
  end)

  it_virtually("lists only the first few errors in its message", function()
    local err = kit.fails(
      "aggregate",
      fanout.any(kit.range(1000), function(index)
        return nil, "failure #" .. index .. "."
      end)
    )
    assert.same({ 1000, "failure #1000." }, { #err.errors, err.errors[1000] })
    kit.contains(err.message, "failure #1.")
    kit.contains(err.message, "failure #2.")
    assert.is_true(#err.message < 1000)
  end)

  it_virtually("builds its aggregate from errors that cannot be turned into text", function()
    local awkward = setmetatable({}, { __tostring = kit.never })
    local err = kit.fails("aggregate", fanout.any({ after(1, nil, awkward) }))
    assert.is_true(rawequal(awkward, err.errors[1]))
  end)

  it("returns an empty aggregate for no entries", function()
    assert.same({}, kit.fails("aggregate", fanout.any({})).errors)
  end)

  it_virtually("fails over in order at limit 1", function()
    local work = { after(2, nil, "down"), after(3, "second"), kit.never }
    assert.equal("second", fanout.any(work, { limit = 1 }))
    assert.equal(5, kit.elapsed())
  end)
end)

describe("fanout.some", function()
  it_virtually("lists the first answers in completion order and cancels the rest", function()
    local log = {}
    local work =
      { after(4, "a"), after(1, nil, "bad"), after(3, "c", "extra"), after(2), kit.hang(log, "e") }
    assert.same({ { "c", "a" } }, { fanout.some(2, work) })
    assert.same({ { "e" }, 4 }, { log, kit.elapsed() })
  end)

  it_virtually("takes items and a function, and names", function()
    assert.same({ 1, 2 }, fanout.some(2, { x = 3, y = 2, z = 1 }, kit.gauge().sleep))
  end)

  it_virtually("gives up as soon as the quorum is out of reach", function()
    local log = {}
    local work = { after(1, nil, "bad"), kit.hang(log, "b"), after(2), after(0, "good") }
    local err = kit.fails("aggregate", fanout.some(3, work))
    assert.same({ "bad", { "b" }, 2 }, { err.errors[1], log, kit.elapsed() })
    kit.is_kind("empty", err.errors[3])
  end)

  it_virtually("gives up at once with too few entries", function()
    kit.fails("aggregate", fanout.some(1, {}))
    kit.fails("aggregate", fanout.some(3, { after(5, "a"), after(5, "b") }))
    assert.equal(0, kit.elapsed())
  end)

  it_virtually("gives up when an iterator ends short", function()
    kit.fails("aggregate", fanout.some(3, ("ab"):gmatch("."), after(5, "answer")))
    assert.equal(0, kit.elapsed())
  end)
end)

describe("stagger", function()
  it_virtually("starts the next entry after each delay", function()
    local gauge = kit.gauge()
    assert.equal(0.1, fanout.any({ 9, 9, 0.1, 9 }, gauge.sleep, { stagger = 0.2 }))
    assert.same({ 0, 0.2, 0.4 }, gauge.starts)
    assert.same({ 0.5, 0, 0 }, { kit.elapsed(), gauge.active, fanout.stats().timers })
  end)

  it_virtually("never starts the second when the first is quick", function()
    assert.equal("a", fanout.any({ after(0.1, "a"), kit.never }, { stagger = 0.2 }))
  end)

  it_virtually("starts the next as soon as one fails, and counts the delay from there", function()
    local gauge = kit.gauge()
    fanout.any({ 1, 100, 1 }, function(seconds, index)
      gauge.sleep(seconds)
      return index == 3 or nil, "down"
    end, { stagger = 10 })
    assert.same({ 0, 1, 11 }, gauge.starts)
  end)

  it_virtually("starts as many as the count for some", function()
    local gauge = kit.gauge()
    assert.same({ 1, 2 }, fanout.some(2, { 1, 100, 2, 100 }, gauge.sleep, { stagger = 5 }))
    assert.same({ 0, 0, 5 }, gauge.starts)
  end)

  it_virtually("spaces the entries of race and all too", function()
    local race, all = kit.gauge(), kit.gauge()
    assert.equal(1, fanout.race({ 9, 1 }, race.sleep, { stagger = 2 }))
    assert.same({ 5, 5, 5 }, fanout.all({ 5, 5, 5 }, all.sleep, { stagger = 2 }))
    assert.same({ { 0, 2 }, { 3, 5, 7 } }, { race.starts, all.starts })
  end)

  it_virtually("stays within the limit", function()
    local gauge = kit.gauge()
    fanout.any({ 10, 20, 20 }, gauge.sleep, { stagger = 1, limit = 2 })
    assert.same({ 0, 1 }, gauge.starts)
  end)

  it_virtually("moves on only after a failure at math.huge", function()
    local work = { after(100, nil, "down"), after(1, "b"), kit.never }
    assert.equal("b", fanout.any(work, { stagger = math.huge }))
    assert.equal(101, kit.elapsed())
  end)
end)

describe("an aggregate", function()
  local function refusal(fields)
    return kit.after(0, nil, fanout.error("status", "refused", fields))
  end
  local function retry_after(...)
    return kit.fails("aggregate", kit.run(fanout.any, { ... })).retry_after
  end

  it("asks for the shortest pause after which a member may succeed", function()
    local five, nine = { retryable = true, retry_after = 5 }, { retryable = true, retry_after = 9 }
    assert.equal(5, retry_after(refusal(nine), refusal(five), refusal({ retryable = false })))
    assert.is_nil(retry_after(refusal(nine), refusal({ retryable = true })))
  end)
end)

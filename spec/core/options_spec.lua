local fanout = require("fanout")
local kit = require("spec.support.kit")

local after = kit.after
local it_virtually = kit.on_virtual_time(it)

local combinators = { "all", "all_settled", "race", "any", "some", "each" }

-- Calls a combinator, with a quorum of one for `some`.
local function call(name, ...)
  if name == "some" then
    return fanout.some(1, ...)
  end
  return fanout[name](...)
end

-- The error of a call that was stopped. Only all_settled has a value to go with it.
local function stopped(name, kind, value, err)
  assert.equal(name == "all_settled" and "table" or "nil", type(value))
  return kit.is_kind(kind, err)
end

for _, name in ipairs(combinators) do
  local waits_for_all = name == "all" or name == "all_settled" or name == "each"

  describe("the options of " .. name, function()
    local function peak(options)
      local gauge = kit.gauge()
      call(name, kit.copies(200, 1), gauge.sleep, options)
      return gauge.peak
    end

    it_virtually("limit entries in flight", function()
      assert.equal(waits_for_all and 64 or 200, peak())
      assert.equal(waits_for_all and 64 or 200, peak({}))
      assert.equal(3, peak({ limit = 3 }))
      assert.equal(200, peak({ limit = math.huge }))
      assert.equal(5, peak({ limit = fanout.pool(5) }))
    end)

    it_virtually("cancel everything at the timeout", function()
      local log = {}
      local work = { kit.hang(log, "a"), kit.hang(log, "b"), kit.never }
      local err = stopped(name, "timeout", call(name, work, { limit = 2, timeout = 1.5 }))
      kit.contains(err.message, "1.5")
      table.sort(log)
      assert.same({ { "a", "b" }, 1.5 }, { log, kit.elapsed() })
    end)

    it_virtually("cancel everything on the signal", function()
      local log, signal = {}, kit.abort_after(1, "shutdown")
      local err = stopped(name, "aborted", call(name, { kit.hang(log, "a") }, { signal = signal }))
      assert.same({ "shutdown", { "a" }, 1 }, { err.reason, log, kit.elapsed() })
    end)

    it("start nothing under a signal or a stop that had aborted", function()
      for _, option in ipairs({ "signal", "stop" }) do
        stopped(name, "aborted", call(name, { kit.never }, { [option] = fanout.signal.aborted() }))
      end
      stopped(
        name,
        "aborted",
        call(name, kit.never, kit.never, { signal = fanout.signal.aborted() })
      )
    end)

    it_virtually("leave no timer or listener when they were not needed", function()
      local before, controller = fanout.stats(), fanout.controller()
      local options =
        { timeout = 100, stagger = 50, signal = controller.signal, stop = controller.signal }
      assert.is_nil((select(2, call(name, { after(1, "a") }, options))))
      assert.same(before, fanout.stats())
      controller:abort()
      assert.is_true(fanout.sleep(1))
    end)
  end)
end

describe("limit", function()
  it_virtually("starts the next entry as soon as one ends", function()
    local gauge = kit.gauge()
    fanout.all({ 10, 1, 2, 3, 1 }, gauge.sleep, { limit = 2 })
    assert.same({ 0, 0, 1, 3, 6 }, gauge.starts)
  end)

  it_virtually("counts an entry until its children and cleanup have ended", function()
    local starts = {}
    fanout.all({ 1, 2 }, function(index)
      starts[index] = kit.elapsed()
      fanout.spawn(fanout.sleep, 1)
      fanout.defer(after(2))
    end, { limit = 1 })
    assert.same({ 0, 3 }, starts)
  end)
end)

describe("timeout", function()
  it_virtually("covers the whole call rather than each entry", function()
    local gauge = kit.gauge()
    kit.fails("timeout", fanout.all({ 2, 2, 2, 2 }, gauge.sleep, { limit = 1, timeout = 5 }))
    assert.same({ 0, 2, 4 }, gauge.starts)
  end)

  it_virtually("does not take back an answer while the losers clean up", function()
    assert.equal("won", fanout.any({ after(1, "won"), kit.hang({}, "slow", 4) }, { timeout = 2 }))
  end)
end)

describe("stop", function()
  it_virtually("starts nothing more, and returns as for a signal once the rest finish", function()
    local gauge, finished = kit.gauge(), {}
    local err = kit.fails(
      "aborted",
      fanout.each({ 2, 3, 1 }, gauge.sleep, {
        limit = 2,
        stop = kit.abort_after(1, "deploy"),
        on_result = function(_, key)
          finished[#finished + 1] = key
        end,
      })
    )
    assert.same(
      { "deploy", { 1, 2 }, 2, 3 },
      { err.reason, finished, #gauge.starts, kit.elapsed() }
    )
  end)

  it_virtually("changes nothing when nothing was left to start", function()
    local results = fanout.all({ after(2, "a"), after(3, "b") }, { stop = kit.abort_after(1) })
    assert.same({ "a", "b" }, results)
  end)

  it_virtually("still lets an entry in flight win", function()
    local options = { stagger = 2, stop = kit.abort_after(1) }
    assert.equal("a", fanout.any({ after(5, "a"), kit.never }, options))
  end)

  it_virtually("gives kind timeout for a timeout signal", function()
    local options = { limit = 1, stop = fanout.signal.timeout(1) }
    kit.fails("timeout", fanout.all({ after(2), kit.never }, options))
    assert.equal(2, kit.elapsed())
  end)

  it_virtually("can be overtaken by the signal", function()
    local options =
      { limit = 1, stop = kit.abort_after(1, "soft"), signal = kit.abort_after(2, "hard") }
    local err = kit.fails("aborted", fanout.all({ after(100), kit.never }, options))
    assert.same({ "hard", 2 }, { err.reason, kit.elapsed() })
  end)

  it_virtually("gives up a place in a pool's queue", function()
    local pool = fanout.pool(1)
    fanout.spawn(pool.run, pool, after(10))
    fanout.yield()
    kit.fails("aborted", fanout.all({ kit.never }, { limit = pool, stop = kit.abort_after(1) }))
    assert.same({ 1, 0 }, { kit.elapsed(), pool:stats().queued })
  end)
end)

describe("on_progress", function()
  local function progress(name, ...)
    local log, arguments = {}, { ... }
    arguments[#arguments + 1] = {
      on_progress = function(done, total)
        log[#log + 1] = { done, total, kit.elapsed() }
      end,
    }
    fanout[name](kit.unpack(arguments))
    return log
  end

  for _, name in ipairs({ "all", "all_settled", "each" }) do
    it_virtually("is called after each entry of " .. name, function()
      local log = progress(name, { a = after(3), b = after(1), c = after(2) })
      assert.same({ { 1, 3, 1 }, { 2, 3, 2 }, { 3, 3, 3 } }, log)
    end)
  end

  it_virtually("counts failures too", function()
    assert.same(
      { { 1, 2, 1 }, { 2, 2, 2 } },
      progress("any", { after(1, nil, "bad"), after(2, "a") })
    )
  end)

  it_virtually("has no total for an iterator", function()
    assert.same({ { 1, nil, 1 }, { 2, nil, 1 } }, progress("all", ("ab"):gmatch("."), after(1)))
  end)

  it_virtually("cannot wait, and the error is not lost", function()
    local waited = false
    local ok, err = pcall(fanout.all, { after(1) }, {
      on_progress = function()
        waited = fanout.sleep(1)
      end,
    })
    local errors = kit.reported()
    errors[#errors + 1] = not ok and err or nil
    assert.same({ false, 1 }, { waited, #errors })
    kit.contains(errors[1], "wait")
  end)
end)

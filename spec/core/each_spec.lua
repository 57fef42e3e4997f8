local fanout = require("fanout")
local kit = require("spec.support.kit")

local after, raise_after = kit.after, kit.raise_after
local it_virtually = kit.on_virtual_time(it)

-- A callback that appends its arguments to `log`.
local function recorder(log)
  return function(...)
    log[#log + 1] = { ... }
  end
end

describe("fanout.each", function()
  it_virtually("returns how many succeeded", function()
    assert.same({ 3 }, { fanout.each({ after(1, "a"), after(2), after(1, false) }) })
    assert.same({ 0 }, { fanout.each({}) })
  end)

  it_virtually("fails as all does", function()
    local log = {}
    assert.same({ nil, "bad", 2 }, { fanout.each({ kit.hang(log, "a"), after(1, nil, "bad") }) })
    assert.equal("boom", kit.raises(fanout.each, { kit.hang(log, "b"), raise_after(1, "boom") }))
    assert.same({ "a", "b" }, log)
  end)

  for name, options in pairs({
    ["alone"] = { limit = 8 },
    ["with ordered callbacks"] = { limit = 8, ordered = true, on_result = fanout.yield },
  }) do
    it_virtually("keeps neither items nor results, " .. name, function()
      local pulled, memory = 0, {}
      local function items()
        pulled = pulled + 1
        if pulled % 10000 == 0 then
          memory[#memory + 1] = kit.memory()
        end
        return pulled <= 30000 and { pulled } or nil
      end
      assert.equal(
        30000,
        fanout.each(items, function(item)
          fanout.yield()
          return { item }
        end, options)
      )
      assert.is_true(memory[3] - memory[1] < 100)
    end)
  end
end)

describe("on_result", function()
  it_virtually("gets value, key and item in completion order: 2, 3, 1 for 100, 1, 1", function()
    local log = {}
    fanout.each({ 100, 1, 1 }, function(seconds, key)
      return after(seconds, "value " .. key)()
    end, { limit = 2, on_result = recorder(log) })
    assert.same({ { "value 2", 2, 1 }, { "value 3", 3, 1 }, { "value 1", 1, 100 } }, log)
  end)

  it_virtually("gets names as keys, and the items of an iterator", function()
    local log = {}
    fanout.each({ name = "x" }, after(0, "X"), { on_result = recorder(log) })
    fanout.each(("y"):gmatch("."), after(0, "Y"), { on_result = recorder(log) })
    assert.same({ { "X", "name", "x" }, { "Y", 1, "y" } }, log)
  end)

  it_virtually("is called one at a time, and the call waits for the last", function()
    local began = {}
    assert.equal(
      3,
      fanout.each({ 1, 1, 1 }, kit.gauge().sleep, {
        on_result = function()
          began[#began + 1] = kit.elapsed()
          fanout.sleep(2)
        end,
      })
    )
    assert.same({ { 1, 3, 5 }, 7 }, { began, kit.elapsed() })
  end)

  it_virtually("holds new starts back while it waits", function()
    local gauge = kit.gauge()
    fanout.each({ 1, 1, 1 }, gauge.sleep, { limit = 1, on_result = after(10) })
    assert.same({ 0, 11, 22 }, gauge.starts)
  end)

  it_virtually("fails the call by raising or by returning a failure", function()
    local log = {}
    local work = { after(1, "a"), kit.hang(log, "cut") }
    assert.equal("boom", kit.raises(fanout.each, work, { on_result = raise_after(1, "boom") }))
    local value, err = fanout.each(work, { on_result = after(1, nil, "disk full") })
    assert.same({ nil, "disk full", { "cut", "cut" } }, { value, err, log })
  end)

  it_virtually("is not interrupted by the timeout or the signal", function()
    for option, kind in pairs({ timeout = "timeout", signal = "aborted" }) do
      local finished = false
      kit.fails(
        kind,
        fanout.each({ after(1), after(100) }, {
          [option] = option == "timeout" and 2 or kit.abort_after(2),
          on_result = function()
            finished = fanout.sleep(20)
          end,
        })
      )
      assert.is_true(finished)
    end
    assert.equal(42, kit.elapsed())
  end)

  it_virtually("is cancelled along with the caller", function()
    kit.fails("timeout", fanout.timeout(2, fanout.each, { after(1) }, { on_result = after(100) }))
    assert.equal(2, kit.elapsed())
  end)
end)

describe("on_failure", function()
  it_virtually("gets error, key and item, and the batch goes on", function()
    local log, work = {}, { after(2, nil, "bad"), raise_after(1, "boom"), after(3, "good") }
    assert.equal(
      1,
      fanout.each({ "x", "y", "z" }, function(_, key)
        return work[key]()
      end, { on_failure = recorder(log) })
    )
    assert.same({ { "boom", 2, "y" }, { "bad", 1, "x" } }, log)
  end)

  it_virtually("fails the call by raising or by returning a failure", function()
    local work = { after(1, nil, "bad"), kit.never }
    local options = { limit = 1, on_failure = raise_after(1, "boom") }
    assert.equal("boom", kit.raises(fanout.each, work, options))
    options.on_failure = after(1, nil, "log full")
    assert.equal("log full", (select(2, fanout.each(work, options))))
  end)

  for option, kind in pairs({ timeout = "timeout", signal = "aborted" }) do
    for _, ordered in ipairs({ false, true }) do
      local name = "shares out every started entry with on_result, when cut short by its %s%s"
      it_virtually(name:format(option, ordered and ", in order" or ""), function()
        local gauge, seen = kit.gauge(), {}
        local function note(what, key)
          seen[key] = (seen[key] or "") .. what
          fanout.sleep(3)
        end
        kit.fails(
          kind,
          fanout.each({ 100, 1, 1, 100 }, gauge.sleep, {
            [option] = option == "timeout" and 2 or kit.abort_after(2),
            ordered = ordered,
            on_result = function(_, key)
              note("result", key)
            end,
            on_failure = function(err, key)
              note(err.kind, key)
            end,
          })
        )
        assert.same({ kind, "result", "result", kind }, seen)
      end)
    end
  end

  it_virtually("hears of the entries that a failing iterator cuts short", function()
    local log, steps = {}, { after(1, nil, "unreadable"), after(0, "b"), after(0, "a") }
    local value, err = fanout.each(
      function()
        return table.remove(steps)()
      end,
      after(9),
      {
        on_result = kit.never,
        on_failure = function(_, _, item)
          log[#log + 1] = item
        end,
      }
    )
    assert.same({ nil, "unreadable", { "a", "b" } }, { value, err, log })
  end)

  it_virtually("hears nothing of entries that never started", function()
    local log = {}
    local options = { limit = 1, timeout = 1, on_result = kit.never, on_failure = recorder(log) }
    kit.fails("timeout", fanout.each({ after(9), kit.never }, options))
    assert.same({ 1, 1 }, { #log, log[1][2] })
  end)
end)

describe("ordered", function()
  it_virtually("delivers results and failures in input order", function()
    local log = {}
    local function note(value)
      log[#log + 1] = value
    end
    local work = { after(3, "a"), after(1, nil, "b"), after(2, "c") }
    assert.equal(2, fanout.each(work, { ordered = true, on_result = note, on_failure = note }))
    assert.same({ "a", "b", "c" }, log)
  end)

  it_virtually("runs ahead of a slow entry, but by no more than twice the limit", function()
    local gauge, durations, started, keys = kit.gauge(), kit.copies(50, 1), nil, {}
    durations[1] = 100
    fanout.spawn(function()
      fanout.sleep(99)
      started = #gauge.starts
    end)
    fanout.each(durations, gauge.sleep, {
      limit = 4,
      ordered = true,
      on_result = function(_, key)
        keys[#keys + 1] = key
      end,
    })
    assert.is_true(started == 8 or started == 9, started .. " started")
    assert.same({ kit.range(50), 4 }, { keys, gauge.peak })
  end)
end)

describe("fanout.each over a list that grows", function()
  it_virtually("goes on until the list is used up and nothing is running", function()
    local queue, gauge = { 1 }, kit.gauge()
    local count = fanout.each(queue, function(page)
      gauge.sleep(1)
      for child = 2 * page, math.min(2 * page + 1, 99) do
        queue[#queue + 1] = child
      end
    end, { limit = 4 })
    assert.same({ 99, 4 }, { count, gauge.peak })
  end)

  it_virtually("takes what its callbacks append, under a stagger and a pool too", function()
    local queue = { 1 }
    local count = fanout.each(queue, tostring, {
      limit = fanout.pool(2),
      stagger = 1,
      ordered = true,
      on_result = function(_, key)
        queue[key + 1] = key < 5 and key + 1 or nil
      end,
    })
    assert.equal(5, count)
  end)

  it_virtually("keeps a timeout that came during the last entry's cleanup", function()
    local queue = { 1 }
    local function append()
      queue[#queue + 1] = #queue < 100 and 1 or nil
    end
    local function visit()
      fanout.defer(kit.after(2))
    end
    kit.fails("timeout", fanout.each(queue, visit, { timeout = 1, on_result = append }))
    assert.equal(2, kit.elapsed())
  end)

  it_virtually("takes what on_progress appends", function()
    local queue = { 1 }
    local function append()
      queue[2] = 2
    end
    assert.equal(2, fanout.each(queue, tostring, { on_progress = append }))
  end)

  it_virtually("reports that stop left the appended items out", function()
    local queue, stop = { 1 }, fanout.controller()
    local function visit()
      stop:abort()
      queue[2] = 2
    end
    kit.fails("aborted", fanout.each(queue, visit, { stop = stop.signal }))
  end)
end)

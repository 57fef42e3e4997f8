local cjson = require("cjson")
local fanout = require("fanout")
local http = require("fanout.http")
local kit = require("spec.support.kit")
local process = require("spec.support.process")
local testing = require("fanout.testing")

describe("fanout.trace", function()
  local dir, path
  before_each(function()
    dir = process.tmpdir()
    path = dir .. "/trace.json"
  end)
  after_each(function()
    process.remove(dir)
  end)

  local function slices(category)
    local found = {}
    for _, event in ipairs(cjson.decode(process.read(path)).traceEvents) do
      if event.ph == "X" and (not category or event.cat == category) then
        found[#found + 1] = event
      end
    end
    table.sort(found, function(a, b)
      return a.ts < b.ts or (a.ts == b.ts and a.dur > b.dur)
    end)
    return found
  end

  local function outcomes()
    local counts = {}
    for _, slice in ipairs(slices("task")) do
      counts[slice.args.outcome] = (counts[slice.args.outcome] or 0) + 1
    end
    return counts
  end

  -- A viewer drops a slice that partly overlaps another of its row, and may not close an empty one.
  local function assert_nested()
    local open = {}
    for _, slice in ipairs(slices()) do
      local ends = open[slice.tid] or {}
      while #ends > 0 and ends[#ends] <= slice.ts do
        ends[#ends] = nil
      end
      assert.is_true(slice.dur > 0 and slice.ts + slice.dur <= (ends[#ends] or math.huge))
      ends[#ends + 1], open[slice.tid] = slice.ts + slice.dur, ends
    end
  end

  it("shows each transfer of a hedged call, and who won, failed or was cancelled", function()
    local res = kit.run(function()
      testing.http({
        ["http://a/x"] = { delay = 9 },
        ["http://b/x"] = { delay = 0.1, status = 500 },
        ["http://c/x"] = { delay = 0.3 },
      })
      local mirrors = fanout.mirrors({ "http://a", "http://b", "http://c" }, { stagger = 1 })
      return fanout.trace(path, mirrors.get, mirrors, "/x")
    end)
    assert.equal("http://c", res.mirror)

    local transfers = {}
    for index, slice in ipairs(slices("wait")) do
      transfers[index] = { slice.name, slice.ts, slice.dur, slice.args.outcome }
    end
    assert.same({
      { "GET http://a/x", 0, 1400000, "cancelled" },
      { "GET http://b/x", 1000000, 100000, "completed" },
      { "GET http://c/x", 1100000, 300000, "completed" },
    }, transfers)
    local counts = outcomes()
    assert.same({ 1, 1, 1 }, { counts.won, counts.failed, counts.cancelled })
    assert_nested()
  end)

  it("shows the time spent queued for a pool or a limit", function()
    local pool = fanout.pool(1)
    local function in_pool(seconds)
      return pool:run(fanout.sleep, seconds)
    end
    for fn, limit in pairs({ [in_pool] = 2, [fanout.sleep] = 1 }) do
      kit.run(fanout.trace, path, fanout.all, { 2, 1 }, fn, { limit = limit })
      local queued = slices("queued")
      assert.same({ 1, 2000000 }, { #queued, queued[1].dur })
      assert_nested()
    end
  end)

  it("gives a large batch about as many rows as its limit", function()
    fanout.trace(path, fanout.each, kit.range(2000), fanout.yield, { limit = 8 })
    local rows, tasks = 0, slices("task")
    assert.is_true(tasks[#tasks].args.queued_us > 0)
    for _, slice in ipairs(slices()) do
      rows = math.max(rows, slice.tid)
    end
    assert.is_true(outcomes().succeeded > 2000)
    assert.is_true(rows >= 8 and rows <= 20, rows)
    assert_nested()
  end)

  it("stays valid JSON and UTF-8 whatever bytes a name or an error holds", function()
    local text, bad = 'q"\\\1\n\31\127 é€😀', "|\255|\192\128|\237\160\128|\226\130|é\128"
    local source = [[require("fanout").run(function(...) return nil, ... end, ...)]]
    fanout.trace(path, assert(load(source, '=a"b\\\n')), text .. bad)
    local replaced = "\239\191\189"
    local slice
    for _, task in ipairs(slices("task")) do
      slice = task.args.error and task or slice
    end
    assert.equal(text .. ("|" .. replaced):rep(4) .. "|é" .. replaced, slice.args.error)
    kit.contains(slice.name, 'a"b\\\n')
    assert.is_nil(process.read(path):find("[%z\1-\9\11-\31]"))
  end)

  it("passes arguments, values and failures through", function()
    assert.same({ n = 3, 1, nil, 3 }, kit.pack(fanout.trace(path, kit.unpack, { 1, nil, 3 }, 1, 3)))
    assert.same({ nil, "no" }, { fanout.trace(path, kit.after(0, nil, "no")) })
  end)

  it("writes the trace when the function raises", function()
    local err = {}
    assert.equal(err, kit.raises(fanout.trace, path, error, err))
    assert.same({ failed = 1 }, outcomes())
  end)

  it("writes the trace when it is cancelled", function()
    local controller = fanout.controller()
    kit.fails(
      "aborted",
      fanout.with(controller.signal, fanout.trace, path, function()
        controller:abort()
        fanout.sleep(100)
      end)
    )
    assert.same({ cancelled = 1 }, outcomes())
  end)

  it("leaves out the work of other tasks", function()
    kit.run(function()
      testing.http({ ["http://*"] = { delay = 1 } })
      fanout.spawn(function()
        fanout.sleep(0.5)
        return http.get("http://other/")
      end)
      fanout.trace(path, fanout.sleep, 5)
    end)
    assert.same({ { succeeded = 1 }, {} }, { outcomes(), slices("wait") })
  end)

  it("refuses a path that it cannot write before any work is done", function()
    local err = kit.fails("io", fanout.trace(dir .. "/missing/trace.json", error, "must not run"))
    assert.equal("ENOENT", err.code)
  end)

  it("fails if the trace cannot be written in the end", function()
    kit.fails("io", fanout.trace(path, process.remove, dir))
  end)

  it("raises at the caller's line for misuse", function()
    kit.misuse(function()
      fanout.trace(print)
    end, "path must be a string")
  end)
end)

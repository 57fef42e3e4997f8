local fanout = require("fanout")
local kit = require("spec.support.kit")

local NAN = 0 / 0
local never = kit.never

describe("misuse raises at the caller's line", function()
  local pool, future, controller = fanout.pool(1), fanout.future(), fanout.controller()
  local work, named = { never }, { a = never, b = never }

  -- Each row: what is wrong, text that the message must have, the function and its arguments.
  local rows = {
    { "run without a function", "function", fanout.run, "text" },
    { "spawn without a function", "spawn", fanout.spawn, 1 },
    { "detach without a function", "function", fanout.detach, {} },
    { "defer without a function", "defer", fanout.defer, 1 },
    { "shield without a function", "function", fanout.shield, 1 },
    { "on_error without a function", "function", fanout.on_error, "text" },
    { "sleep without a time", "sleep", fanout.sleep },
    { "sleep with text", "sleep", fanout.sleep, "soon" },
    { "sleep with NaN", "sleep", fanout.sleep, NAN },
    { "timeout with NaN", "timeout", fanout.timeout, NAN, never },
    { "timeout without a time", "timeout", fanout.timeout, never },
    { "timeout without a function", "function", fanout.timeout, 1 },
    { "an error without a kind", "string", fanout.error, {}, "message" },
    { "all without work", "all", fanout.all },
    { "all with text", "all", fanout.all, "text" },
    { "an iterator without a function", "function", fanout.all, never },
    { "a plain value as work", "all", fanout.all, { never, { status = 200 } } },
    { "a plain value as named work", "already ran", fanout.any, { a = never, b = "done" } },
    { "a signal as work", "race", fanout.race, { never, controller.signal } },
    { "options that are no table", "all", fanout.all, work, 16 },
    { "an unknown option", "limt", fanout.all, work, { limt = 2 } },
    { "a limit of 0", "limit", fanout.all, work, { limit = 0 } },
    { "a negative limit", "limit", fanout.each, work, { limit = -1 } },
    { "a fractional limit", "limit", fanout.all, work, { limit = 1.5 } },
    { "a limit of NaN", "limit", fanout.all, work, { limit = NAN } },
    { "a limit of the wrong type", "limit", fanout.all, work, { limit = future } },
    { "a timeout of NaN", "timeout", fanout.all, work, { timeout = NAN } },
    { "a stagger of the wrong type", "stagger", fanout.any, work, { stagger = true } },
    { "a controller as the signal", "signal", fanout.all, work, { signal = controller } },
    { "a stop of the wrong type", "stop", fanout.all, work, { stop = true } },
    { "an on_result that is no function", "on_result", fanout.each, work, { on_result = 1 } },
    { "an on_progress that is no function", "on_progress", fanout.all, work, { on_progress = 1 } },
    { "on_result outside each", "on_result", fanout.all, work, { on_result = never } },
    { "on_failure outside each", "on_failure", fanout.any, work, { on_failure = never } },
    { "ordered outside each", "ordered", fanout.all, work, { ordered = true } },
    { "names with stagger", "stagger", fanout.any, named, { stagger = 1 } },
    { "names with ordered", "ordered", fanout.each, named, { ordered = true } },
    { "names with a limit on any", "limit", fanout.any, named, { limit = 1 } },
    { "names with a limit on some", "limit", fanout.some, 1, named, { limit = 1 } },
    { "some without a count", "some", fanout.some, work },
    { "some with a negative count", "some", fanout.some, -1, work },
    { "some with a fractional count", "some", fanout.some, 1.5, work },
    { "a pool of 0", "pool", fanout.pool, 0 },
    { "a pool of NaN", "pool", fanout.pool, NAN },
    { "a pool of nothing", "pool", fanout.pool },
    { "a pool with an unknown option", "size", fanout.pool, { limit = 1, size = 2 } },
    { "a rate of 0", "rate", fanout.pool, { limit = 1, rate = 0 } },
    { "a negative max_queue", "max_queue", fanout.pool, { limit = 1, max_queue = -1 } },
    { "a resize to 0", "resize", pool.resize, pool, 0 },
    { "pool:run without a function", "function", pool.run, pool, 1 },
    { "pool:run without its pool", "pool", pool.run, never },
    { "pool:map without a function", "function", pool.map, pool, { 1 } },
    { "pool:map with a limit of its own", "limit", pool.map, pool, { 1 }, never, { limit = 2 } },
    { "a wait with an unknown option", "timeuot", future.wait, future, { timeuot = 1 } },
    { "a wait with a bare number", "wait", future.wait, future, 5 },
    { "a future's method on a pool", "future", future.resolve, pool },
    { "abort without its controller", "controller", controller.abort, "reason" },
    { "with without a signal", "signal", fanout.with, never, never },
    { "with without a function", "function", fanout.with, controller.signal },
    { "a listener that is no function", "function", controller.signal.on_abort, controller.signal },
    { "a timeout signal of NaN", "timeout", fanout.signal.timeout, NAN },
    { "signal.any without a list", "any", fanout.signal.any, controller.signal },
    { "signal.any with a stranger", "signal", fanout.signal.any, { controller.signal, 1 } },
  }

  for _, row in ipairs(rows) do
    it("for " .. row[1], function()
      local function misuse()
        row[3](kit.unpack(row, 4))
      end
      kit.misuse(misuse, row[2])
      kit.run(kit.misuse, misuse, row[2])
    end)
  end

  it("for signal.current outside a task", function()
    kit.misuse(function()
      fanout.signal.current()
    end, "task")
  end)
end)

describe("a combinator", function()
  for name, iterate in pairs({ pairs = pairs, ipairs = ipairs }) do
    it("asks for the table when it is given " .. name .. " of one", function()
      kit.misuse(function()
        fanout.each(iterate({ 1 }), print)
      end, "pass the table itself")
    end)
  end

  it("names the entry that is a plain value", function()
    kit.misuse(function()
      fanout.all({ zebra = "striped" })
    end, "entry zebra")
  end)
end)

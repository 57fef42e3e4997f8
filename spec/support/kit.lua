-- What specs share: virtual time, assertions on failures, and the checks around every spec.
-- It needs luassert but not busted, so it also loads inside nginx. This module outlives the
-- reloading that busted does for each spec file, so it requires fanout at each use.
local assert = require("luassert")

local kit = {}

local reports, previous_handler = {}, nil

function kit.pack(...)
  return { n = select("#", ...), ... }
end

kit.unpack = table.unpack or unpack -- luacheck: ignore 113 143

--- Starts collecting what reaches `on_error`.
function kit.begin_spec()
  reports = {}
  previous_handler = require("fanout").on_error(function(err, traceback)
    reports[#reports + 1] = { err = err, traceback = traceback }
  end)
end

--- Raises if the spec left work behind, or a report that it did not take.
function kit.end_spec()
  local fanout = require("fanout")
  fanout.on_error(previous_handler)
  local unexpected = kit.reports()[1]
  if unexpected then
    error(("unexpected report: %s\n%s"):format(tostring(unexpected.err), unexpected.traceback), 0)
  end
  assert.same({ tasks = 0, timers = 0, transfers = 0, listeners = 0 }, fanout.stats())
end

--- Takes the `{ err, traceback }` reports so far, which makes them expected.
function kit.reports()
  local taken = reports
  reports = {}
  return taken
end

--- Like `reports`, but gives the errors alone.
function kit.reported()
  local errors = {}
  for index, report in ipairs(kit.reports()) do
    errors[index] = report.err
  end
  return errors
end

local epoch = 0

--- Runs `fn` as a task on the virtual clock, and returns what it returns.
function kit.run(fn, ...)
  return require("fanout.testing").run(function(...)
    epoch = require("fanout").now()
    return fn(...)
  end, ...)
end

--- A spec body for virtual time: `it("...", kit.virtual(function() ... end))`. The spec fails if
--- the task returns a failure, as it does when a child's failure was never collected.
function kit.virtual(fn)
  return function()
    local finished, err = kit.run(function()
      fn()
      return true
    end)
    if not finished then
      error("the spec's task failed: " .. tostring(err), 0)
    end
  end
end

--- Turns `it` into one whose specs run as `kit.virtual` bodies.
function kit.on_virtual_time(it)
  return function(name, fn)
    it(name, kit.virtual(fn))
  end
end

--- Seconds since the latest `kit.run` began, rounded to a microsecond so that `==` works.
function kit.elapsed()
  return math.floor((require("fanout").now() - epoch) * 1e6 + 0.5) / 1e6
end

--- Asserts that `err` is an engine error of this kind, and returns it.
function kit.is_kind(kind, err)
  if not require("fanout").is_error(err, kind) then
    local found = type(err) == "table" and err.kind or type(err)
    error(("expected a %s error, got %s: %s"):format(kind, found, tostring(err)), 2)
  end
  return err
end

--- Asserts that a call returned `nil, err` of this kind: `kit.fails("timeout", call())`.
--- Returns `err` and whatever follows it.
function kit.fails(kind, value, err, ...)
  assert.is_nil(value)
  return kit.is_kind(kind, err), ...
end

--- Asserts that `fn(...)` raises, and returns the raised value untouched.
function kit.raises(fn, ...)
  local ok, err = pcall(fn, ...)
  if ok then
    error("expected an error to be raised, but the call returned " .. tostring(err), 2)
  end
  return err
end

--- Asserts that `fn` raises a message that contains `text` and blames a line of `fn` itself.
--- `fn` must not make the call a tail call, which would erase that line.
function kit.misuse(fn, text)
  local message, source = kit.raises(fn), debug.getinfo(fn, "S")
  assert.is_string(message)
  local file, line = message:match("^(.-):(%d+): ")
  line = tonumber(line)
  if file ~= source.short_src or line < source.linedefined or line > source.lastlinedefined then
    error("the message does not blame its caller: " .. message, 2)
  end
  kit.contains(message, text or "")
  return message
end

--- Asserts that `tostring(value)` contains `text`, taken literally.
function kit.contains(value, text)
  if not tostring(value):find(text, 1, true) then
    error(("expected to find %q in: %s"):format(text, tostring(value)), 2)
  end
end

--- Work that sleeps and then returns the remaining arguments.
function kit.after(seconds, ...)
  local values = kit.pack(...)
  return function()
    require("fanout").sleep(seconds)
    return kit.unpack(values, 1, values.n)
  end
end

--- Work that sleeps and then raises `err` as it is.
function kit.raise_after(seconds, err)
  return function()
    require("fanout").sleep(seconds)
    error(err, 0)
  end
end

--- Work that waits until it is cancelled, and then appends `name` to `log` from its cleanup.
--- The cleanup takes `cleanup_seconds`, if given.
function kit.hang(log, name, cleanup_seconds)
  return function()
    local fanout = require("fanout")
    fanout.defer(function()
      if cleanup_seconds then
        fanout.sleep(cleanup_seconds)
      end
      log[#log + 1] = name
    end)
    fanout.sleep(1000)
    log[#log + 1] = name .. " was never cancelled"
  end
end

--- Work that must not start.
function kit.never()
  error("work ran that should never have started")
end

--- "file.lua:line" for the caller's line, or for the line `offset` below it.
function kit.here(offset)
  local caller = debug.getinfo(2, "Sl")
  return caller.short_src:match("[^/]*$") .. ":" .. caller.currentline + (offset or 0)
end

--- A signal that aborts with `reason` after `seconds`. Call it inside a task.
function kit.abort_after(seconds, reason)
  local fanout = require("fanout")
  local controller = fanout.controller()
  fanout.spawn(function()
    fanout.sleep(seconds)
    controller:abort(reason)
  end)
  return controller.signal
end

--- Watches work: `gauge.sleep(seconds)` sleeps and returns `seconds`, and the gauge keeps `active`,
--- `peak` and the times of the `starts`.
function kit.gauge()
  local fanout, gauge = require("fanout"), { active = 0, peak = 0, starts = {} }
  local function leave()
    gauge.active = gauge.active - 1
  end
  function gauge.sleep(seconds)
    gauge.active = gauge.active + 1
    gauge.peak = math.max(gauge.peak, gauge.active)
    gauge.starts[#gauge.starts + 1] = kit.elapsed()
    fanout.defer(leave)
    fanout.sleep(seconds)
    return seconds
  end
  return gauge
end

--- A list that holds `value`, `count` times.
function kit.copies(count, value)
  local list = {}
  for index = 1, count do
    list[index] = value
  end
  return list
end

--- The list 1 .. count.
function kit.range(count)
  local list = {}
  for index = 1, count do
    list[index] = index
  end
  return list
end

--- Kilobytes that the Lua heap holds once its garbage is gone, finalized objects included.
function kit.memory()
  -- A compiled trace keeps the closures that it has seen alive.
  if jit then
    jit.flush()
  end
  for _ = 1, 3 do
    collectgarbage()
  end
  return collectgarbage("count")
end

return kit

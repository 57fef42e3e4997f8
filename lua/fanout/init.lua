-- The public API. Nearly all of it is the engine's; fanout/types.lua describes it for editors.
local engine = require("fanout.internal.engine")

local is_error, note_error = engine.is_error, engine.note_error
local raise_shield, lower_shield = engine.raise_shield, engine.lower_shield

---@class fanout
local fanout = {
  run = engine.run,
  spawn = engine.spawn,
  detach = engine.detach,
  sleep = engine.sleep,
  yield = engine.yield,
  now = engine.now,
  epoch = engine.epoch,
  timeout = engine.timeout,
  with = engine.with,
  defer = engine.defer,
  future = engine.future,
  channel = engine.channel,
  deadline = engine.deadline,
  context = require("fanout.internal.context"),

  all = engine.all,
  all_settled = engine.all_settled,
  race = engine.race,
  any = engine.any,
  some = engine.some,
  each = engine.each,
  queued = engine.queued,

  controller = engine.controller,
  signal = {
    timeout = engine.timeout_signal,
    any = engine.any_signal,
    aborted = engine.aborted_signal,
    current = engine.current_signal,
    os = engine.os_signal,
  },

  error = engine.error,
  is_error = is_error,
  on_error = engine.on_error,
  traceback = engine.traceback,
  stats = engine.stats,
  dump = engine.dump,
  random = engine.random,
}

---@param opts number|fanout.PoolOptions a limit, or options
---@return fanout.Pool
function fanout.pool(opts)
  return engine.pool(opts) or require("fanout.policy.adaptive")(opts)
end

---@param ok boolean
---@return any ...
local function leave_shield(ok, ...)
  lower_shield()
  if not ok then
    error((...), 0)
  end
  return ...
end

--- Runs `fn` with cancellation from outside held back until it ends.
---@param fn function
---@return any ...
function fanout.shield(fn, ...)
  if not raise_shield(fn) then
    return fn(...)
  end
  return leave_shield(xpcall(fn, note_error, ...))
end

---@param ok boolean
---@return boolean ok, any ...
local function pass_cancellation(ok, ...)
  if not ok and is_error((...), "cancelled") then
    error((...), 0)
  end
  return ok, ...
end

--- Like `pcall`, but a cancellation goes through it.
---@param fn function
---@return boolean ok, any ...
function fanout.pcall(fn, ...)
  return pass_cancellation(pcall(fn, ...))
end

-- These are built on the calls above, so they load at first use.
local modules = {
  retry = "fanout.policy.retry",
  budget = "fanout.policy.budget",
  breaker = "fanout.policy.breaker",
  mirrors = "fanout.policy.mirrors",
  singleflight = "fanout.policy.singleflight",
  excuse = "fanout.policy.excuse",
  process = "fanout.process",
  progress = "fanout.progress",
  trace = "fanout.trace",
  tcp = "fanout.tcp",
  fs = "fanout.fs",
  http = "fanout.http",
  json = "fanout.json",
}

setmetatable(fanout, {
  __index = function(_, name)
    if modules[name] then
      fanout[name] = require(modules[name])
      return fanout[name]
    end
  end,
})

return fanout

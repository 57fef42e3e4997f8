-- The Lua half of the nginx host.
local core = require("fanout.core")
local standalone = require("fanout.internal.host.standalone")
local threads = require("fanout.internal.host.nginx.threads")
local timers = require("fanout.internal.host.nginx.timers")

local c, RESULTS = core.nginx, core.RESULTS
local YIELD, DRIVE, collect = c.YIELD, c.DRIVE, c.collect
local drive, yield = threads.drive, threads.yield

---@class fanout.NginxHost : fanout.Host
local host = {}

c.set_up({
  start_timer = timers.insist,
  keep_context = timers.keep_context,

  ---@return boolean
  in_live_request = function()
    local phase = c.in_request(ngx.get_phase)
    return phase ~= "log" and phase ~= "init_worker" and phase ~= "exit_worker"
  end,

  --- For the running coroutine or one above it, which nginx never lets the caller kill.
  ---@param thread thread
  ---@return boolean
  is_light_thread = function(thread)
    return select(2, ngx.thread.kill(thread)) ~= "not user thread"
  end,

  --- ngx_lua is about to end the request, unless there is a function to call instead. One that the
  --- program has registered stays in charge.
  handle_disconnect = function()
    ngx.on_abort(threads.exit_when_unwound)
  end,

  ---@param err fanout.Error
  log_uncaught = function(err)
    ngx.log(ngx.ERR, "fanout: the uncaught error was ", tostring(err))
  end,

  report_lost_cleanup = function()
    ngx.log(
      ngx.ERR,
      "fanout: a dead request's deferred functions were not run, because in this nginx they could ",
      "read another request's locals; put `lua_thread_cache_max_entries 0;` in the http block"
    )
  end,
}, ngx.thread.wait)

---@param state any what the C function returned first
---@return any ...
local function finish(state, ...)
  if state == RESULTS then
    return ...
  elseif state == DRIVE then
    return drive()
  elseif state == YIELD then
    yield()
  end
  return finish(collect())
end
host.finish = finish

---@param err any
---@param traceback string
function host.log(err, traceback)
  local text = ("fanout: unhandled error: %s\n%s"):format(tostring(err), tostring(traceback))
  c.in_request(ngx.log, ngx.ERR, text)
end

---@param engine table
---@return fun(fn: function, ...: any): fanout.Task?, fanout.Error?
function host.detacher(engine)
  local detach_here = standalone.detacher(engine)
  timers.set_engine(engine)
  return function(fn, ...)
    local task, executor, callerless = c.detach(fn, ...)
    if not executor then
      return task or detach_here(fn, ...)
    end
    local called, started, reason = pcall(c.in_request, timers.start, executor, callerless)
    if called and started then
      return task
    end
    c.abandon(executor)
    local message = "fanout.detach: nginx refused a timer: " .. tostring(reason or started)
    return nil, engine.error("overloaded", message)
  end
end

return host

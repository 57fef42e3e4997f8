-- The Lua half of the nginx host: the loops that a call's threads run. C decides every move.
local core = require("fanout.core")
local standalone = require("fanout.internal.host.standalone")

local c, RESULTS = core.nginx, core.RESULTS
local YIELD, DRIVE, RUN_TASK, QUIT = c.YIELD, c.DRIVE, c.RUN_TASK, c.QUIT
local SPAWN, INSPECT, AWAIT, FINISH = c.SPAWN, c.INSPECT, c.AWAIT, c.FINISH
local collect, next_command, finish_root = c.collect, c.drive, c.finish
local join, next_task, launch, task_returned = c.join, c.next_task, c.launch, c.task_returned

-- LuaJIT's own yield, which nginx takes for a wait. It replaces `coroutine.yield` with another.
local yield = rawget(coroutine, "_yield")
local newproxy = rawget(_G, "newproxy")

---@class fanout.NginxHost : fanout.Host
local host = {}

c.set_up(function()
  local phase = c.in_request(ngx.get_phase)
  return phase ~= "log" and phase ~= "init_worker" and phase ~= "exit_worker"
end)

local function work()
  join()
  coroutine.yield() -- behind the driver
  local command = next_task()
  while command ~= QUIT do
    if command == RUN_TASK then
      command = task_returned(xpcall(launch()))
    else
      yield()
      command = next_task()
    end
  end
end

--- Looks at a thread whose task is blocked in nginx's own API.
---@param thread thread
---@param cancelled boolean
local function inspect(thread, cancelled)
  local status = coroutine.status(thread) --[[@as string]]
  if status == "zombie" then
    ngx.thread.wait(thread)
    c.thread_gone(thread, true)
  elseif cancelled then
    -- Killing a thread that is inside a nested coroutine can crash the worker.
    if status ~= "normal" and ngx.thread.kill(thread) then
      c.thread_gone(thread, false)
    else
      c.retry_kill()
    end
  end
end

---@return any ...
local function drive()
  local command, thread, cancelled = next_command()
  while command ~= FINISH do
    if command == SPAWN then
      ngx.thread.spawn(work)
    elseif command == AWAIT then
      ngx.thread.wait(thread)
    elseif command == INSPECT then
      inspect(thread, cancelled)
    else
      yield()
    end
    command, thread, cancelled = next_command()
  end
  return finish_root()
end

---@param state any what the C function returned first
---@return any ...
function host.finish(state, ...)
  if state == RESULTS then
    return ...
  elseif state == DRIVE then
    return drive()
  end
  while state == YIELD do
    local _, timed_out = yield()
    state = timed_out and c.sleep_again()
  end
  return collect()
end

---@param err any
---@param traceback string
function host.log(err, traceback)
  local text = ("fanout: unhandled error: %s\n%s"):format(tostring(err), tostring(traceback))
  c.in_request(ngx.log, ngx.ERR, text)
end

---@param task fanout.Task
local function lead(_, task)
  if c.lead(task) then
    drive()
  end
end

---@param engine table
---@return fun(fn: function, ...: any): fanout.Task?, fanout.Error?
function host.detacher(engine)
  local detach_here = standalone.detacher(engine)
  return function(fn, ...)
    local task, needs_timer = c.detach(fn, ...)
    if not needs_timer then
      return task or detach_here(fn, ...)
    end
    -- Past lua_max_running_timers nginx drops a timer unannounced, and its arguments with it.
    local guard = newproxy(true)
    getmetatable(guard).__gc = function()
      c.give_up(task)
    end
    local started, reason = c.in_request(ngx.timer.at, 0, lead, task, guard)
    if not started then
      c.give_up(task)
      return nil, engine.error("overloaded", "fanout.detach: nginx refused a timer: " .. reason)
    end
    return task
  end
end

return host

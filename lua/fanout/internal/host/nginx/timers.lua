-- Timers as the drivers of roots that no caller waits for: a detached task's, or a dead request's.
--
-- nginx drops timers past lua_max_running_timers, 256 by default. So only the first few roots get
-- one each. The rest are light threads of a shared timer, where each still has an `ngx.ctx` and an
-- `ngx.exit` of its own.
local c = require("fanout.core").nginx
local drive = require("fanout.internal.host.nginx.threads").drive
local semaphore = require("ngx.semaphore")

local MOST_OWN_TIMERS, MOST_SHARED_TIMERS = 64, 32

-- nginx frees nothing that a timer's threads and cosockets took until the timer ends, so one that
-- has started this many roots is left to finish.
local MOST_ROOTS = 1024

---@class fanout.TimerJob
---@field executor? lightuserdata until its root ends
---@field started? boolean
---@field ctx? table the `ngx.ctx` of the request that died
---@field timer? fanout.SharedTimer

---@class fanout.SharedTimer
---@field configuration lightuserdata
---@field queue fanout.TimerJob[]
---@field ended thread[]
---@field running table<lightuserdata, fanout.TimerJob> by `c.branch()`
---@field contexts table<lightuserdata, table> likewise; a root's stray light thread may outlive it
---@field started integer
---@field wake table a semaphore

local timers = {}

---@type table<lightuserdata, fanout.TimerJob> those that have not started, by executor
local waiting = {}

---@type table<lightuserdata, fanout.SharedTimer> those that take more roots, by configuration
local open = {}
local shared_count = 0

--- The key of a shared timer in its real `ngx.ctx`.
local SHARED = {}

---@type table
local engine

--- A job that is overdue is given to another timer, and the first of them to start runs it.
---@param job fanout.TimerJob
local function run(job)
  if job.started then
    return
  end
  job.started, waiting[job.executor] = true, nil
  if job.ctx then
    ngx.ctx = job.ctx
  end
  c.become_driver(job.executor)
  drive()
  job.executor = nil
end

---@param job fanout.TimerJob
local function run_own_timer(_, job)
  run(job)
end

---@param timer fanout.SharedTimer
---@param job fanout.TimerJob
local function run_branch(timer, job)
  local branch = c.branch()
  timer.running[branch] = job
  run(job)
  timer.running[branch] = nil
  table.insert(timer.ended, (coroutine.running()))
  timer.wake:post()
end

---@param timer fanout.SharedTimer
local function run_shared_timer(_, timer)
  ngx.ctx[SHARED] = timer
  while timer.queue[1] or next(timer.running) do
    local queue = timer.queue
    timer.queue = {}
    for _, job in ipairs(queue) do
      ngx.thread.spawn(run_branch, timer, job)
      timer.started = timer.started + 1
      if timer.started % 64 == 0 then
        engine.yield()
      end
    end
    while timer.ended[1] do
      ngx.thread.wait(table.remove(timer.ended))
    end
    if not timer.queue[1] and next(timer.running) then
      timer.wake:wait(3600)
    end
  end
  shared_count = shared_count - 1
  if open[timer.configuration] == timer then
    open[timer.configuration] = nil
  end
end

--- Makes `ngx.ctx` in a shared timer the table of the root that reads it.
---@return fun(): fanout.SharedTimer? the shared timer that is running
local function separate_contexts()
  local meta, get_phase = getmetatable(ngx), ngx.get_phase
  local get, set = meta.__index, meta.__newindex
  local function shared_timer()
    return get_phase() == "timer" and rawget(get(ngx, "ctx"), SHARED) or nil
  end
  function meta.__index(self, key)
    local value = get(self, key)
    local timer = key == "ctx" and value and rawget(value, SHARED)
    if not timer then
      return value
    end
    local branch = c.branch()
    timer.contexts[branch] = timer.contexts[branch] or {}
    return timer.contexts[branch]
  end
  function meta.__newindex(self, key, value)
    local timer = key == "ctx" and type(value) == "table" and shared_timer()
    if not timer then
      return set(self, key, value)
    end
    timer.contexts[c.branch()] = value
  end
  return shared_timer
end

--- Returns whether the roots of a shared timer could be kept apart. `ngx.exit` is changed through
--- the upvalue that does its work, which also reaches modules that hold it in a local.
---@return boolean
local function separate_roots()
  for index = 1, debug.getinfo(ngx.exit, "u").nups do
    local name, exit = debug.getupvalue(ngx.exit, index)
    if name == "ngx_lua_ffi_exit" then
      local shared_timer = separate_contexts()
      debug.setupvalue(ngx.exit, index, function(...)
        local timer = shared_timer()
        if not timer then
          return exit(...)
        end
        local job = timer.running[c.branch()]
        if job then
          c.abort(job.executor, "ngx.exit")
        end
        error(engine.error("cancelled", "ngx.exit ended the task"))
      end)
      return true
    end
  end
  return false
end

---@type boolean? nil until a timer first has to be shared
local can_share

---@param job fanout.TimerJob
---@return boolean? started, string? reason
local function share(job)
  local configuration = c.configuration()
  local timer = open[configuration]
  local worn = timer and timer.started >= MOST_ROOTS and shared_count < MOST_SHARED_TIMERS
  if not timer or worn or timer == job.timer then
    timer = {
      configuration = configuration,
      queue = {},
      ended = {},
      running = {},
      contexts = {},
      started = 0,
      wake = assert(semaphore.new()),
    }
    local started, reason = ngx.timer.at(0, run_shared_timer, timer)
    if not started then
      return nil, reason
    end
    open[configuration], shared_count = timer, shared_count + 1
  end
  job.timer = timer
  table.insert(timer.queue, job)
  if timer.wake:count() < 0 then
    timer.wake:post()
  end
  return true
end

---@param job fanout.TimerJob
---@param callerless integer how many roots have no caller
---@return any started, string? reason
local function start(job, callerless)
  if callerless > MOST_OWN_TIMERS and can_share == nil then
    can_share = separate_roots()
  end
  if callerless > MOST_OWN_TIMERS and can_share then
    return share(job)
  end
  return ngx.timer.at(0, run_own_timer, job)
end

---@param opened table the engine's functions, which are made after the host is
function timers.set_engine(opened)
  engine = opened
end

--- For a detached task. If nginx refuses, the executor is the caller's to abandon.
---@param executor lightuserdata
---@param callerless integer
---@return any started, string? reason
function timers.start(executor, callerless)
  local job = { executor = executor }
  local started, reason = start(job, callerless)
  waiting[executor] = started and job or nil
  return started, reason
end

--- Has a root's timer take over the `ngx.ctx` of its request, which has just died.
---@param executor lightuserdata
function timers.keep_context(executor)
  waiting[executor] = { executor = executor, ctx = ngx.ctx }
end

--- For a root that nobody can be told has no timer. If nginx refuses, C comes here again.
---@param executor lightuserdata
---@param callerless integer
function timers.insist(executor, callerless)
  waiting[executor] = waiting[executor] or { executor = executor }
  start(waiting[executor], callerless)
end

return timers

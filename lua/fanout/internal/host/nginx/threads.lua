-- The loops that a root's threads run under nginx. C decides every move.
local c = require("fanout.core").nginx

local RUN_TASK, RETURN = c.RUN_TASK, c.RETURN
local SPAWN, INSPECT, JOIN, FINISH, EXIT = c.SPAWN, c.INSPECT, c.JOIN, c.FINISH, c.EXIT
local next_command, finish = c.drive, c.finish
local enlist, enlist_and_launch = c.enlist, c.enlist_and_launch
local next_task, launch, task_returned = c.next_task, c.launch, c.task_returned
local get_phase, spawn, wait = ngx.get_phase, ngx.thread.spawn, ngx.thread.wait

local threads = {}

--- LuaJIT's own yield, which nginx takes for a wait. It replaces `coroutine.yield` with another.
---@type fun()
local yield = rawget(coroutine, "_yield")
threads.yield = yield

local CLIENT_CLOSED_REQUEST = 499

---@param command integer
local function run_tasks(command)
  while command ~= RETURN do
    if command == RUN_TASK then
      command = task_returned(xpcall(launch()))
    else
      yield()
      command = next_task()
    end
  end
end

local function start_at_once()
  return run_tasks(task_returned(xpcall(enlist_and_launch())))
end

--- nginx has a new thread's driver queued to go on. If a task left the phase by ngx.exit before
--- then, nginx would resume the request's next handler in the driver's place.
local function start_behind_driver()
  enlist()
  coroutine.yield()
  return run_tasks(next_task())
end

---@param parent lightuserdata
local function take_zombies(parent)
  c.take_zombies(parent)
end

--- For a thread that did not return. Light threads that its tasks spawned and never waited for
--- would hang the request.
---@param thread thread
---@param died boolean whether of an error
local function forget(thread, died)
  local parent = c.thread_gone(thread, died)
  if parent then
    wait(spawn(take_zombies, parent))
  end
end

--- Looks at a thread whose task is blocked in nginx's own API.
---@param thread thread
---@param cancelled boolean
---@param stopped boolean whether it is in a wait of ours, which a kill withdraws
local function inspect(thread, cancelled, stopped)
  local status = coroutine.status(thread) --[[@as string]]
  if status == "zombie" then
    wait(thread)
    forget(thread, true)
  elseif cancelled then
    -- A kill leaves a nested coroutine's operation pending, which crashes the worker when it ends.
    if (stopped or status ~= "normal") and ngx.thread.kill(thread) then
      forget(thread, false)
    else
      c.retry_kill()
    end
  end
end

--- Cancels the request's calls, and ends the request once they have unwound. Each call comes here
--- as it ends, so the last one exits without sleeping.
function threads.exit_when_unwound()
  while c.disconnect() do
    ngx.sleep(1)
  end
  return ngx.exit(CLIENT_CLOSED_REQUEST)
end

--- Serves the root whose driver the calling thread is, and returns what its call does.
---@return any ...
function threads.drive()
  local start
  local command, thread, cancelled, stopped = next_command()
  while command ~= FINISH do
    if command == SPAWN then
      if not start then
        local phase = get_phase()
        start = (phase == "content" or phase == "timer") and start_at_once or start_behind_driver
      end
      spawn(start)
    elseif command == JOIN then
      wait(thread)
    elseif command == INSPECT then
      inspect(thread, cancelled, stopped)
    elseif command == EXIT then
      finish()
      return threads.exit_when_unwound()
    else
      yield()
    end
    command, thread, cancelled, stopped = next_command()
  end
  return finish()
end

return threads

-- What the tasks of one run share, and the bookkeeping of tasks and calls.
--
-- A frame stands for a task, a deferred function or a call in progress, and `parent` is the frame
-- that it runs under. `live` counts the tasks directly below it that have started and not ended.
local fanout = require("fanout")
local kit = require("spec.support.kit")

local World = {}
World.__index = World

function World.new(plan, ledger, steps)
  local world = { ledger = ledger, steps = steps, pools = {}, controllers = {}, futures = {} }
  world.spawned = {}
  for index, options in ipairs(plan.pools) do
    world.pools[index] = {
      pool = fanout.pool(options),
      limit = options.limit,
      gap = options.rate and 1000 / options.rate,
      active = 0,
    }
  end
  for index = 1, plan.controllers do
    world.controllers[index] = fanout.controller()
  end
  for index = 1, plan.futures do
    world.futures[index] = fanout.future()
  end
  return setmetatable(world, World)
end

function World.seconds(milliseconds)
  return milliseconds and milliseconds / 1000
end

function World:signal(wanted)
  if not wanted then
    return nil
  end
  local signal = self.controllers[wanted.controller].signal
  if wanted.deadline then
    return fanout.signal.any({ fanout.signal.timeout(wanted.deadline / 1000), signal })
  end
  return wanted.derived and fanout.signal.any({ signal }) or signal
end

function World:frame(prefix, parent)
  local name = self.ledger:name(prefix)
  return {
    name = name,
    serial = self.ledger.serial,
    parent = parent,
    live = 0,
    children = {},
    shields = 0,
  }
end

--- Ends a body as planned.
function World:finish(frame, ending)
  if ending == "raise" then
    self.ledger:raise(frame.name)
  elseif ending == "fail" then
    return nil, self.ledger:token("failure")
  elseif ending == "value" then
    frame.value = self.ledger:token("value")
    return frame.value
  end
end

function World:play(frame, body)
  for _, step in ipairs(body) do
    if step.guarded then
      local ok, err = fanout.pcall(self.steps[step.op], self, frame, step)
      if not ok then
        self.ledger:note(frame.name, "catches " .. self.ledger:receive(frame.name, err))
      end
    else
      self.steps[step.op](self, frame, step)
    end
  end
end

-- A bound is a pool or a combinator's limit. A slot given before a pool shrank may be taken up
-- later in the same instant.
function World:enter(bound, frame)
  local now = self.ledger:now()
  local limit = bound.resized_at == now and bound.highest or bound.limit
  bound.active = bound.active + 1
  self.ledger:check(bound.active <= limit, frame.name, "exceeds a limit")
  if bound.gap then
    self.ledger:check(now >= (bound.next_turn or 0), frame.name, "exceeds a rate")
    bound.next_turn = now + bound.gap
  end
end

--- Plays `body` as the whole of the running task.
function World:task(frame, body, bound)
  local ledger, parent = self.ledger, frame.parent
  ledger:note(frame.name, "starts under " .. parent.name)
  ledger:check(not frame.started, frame.name, "starts twice")
  ledger:check(not parent.over, frame.name, "starts after " .. parent.name .. " is over")
  ledger:check(not frame.aborted, frame.name, "starts although it was aborted")
  frame.started, parent.live = true, parent.live + 1
  if bound then
    self:enter(bound, frame)
  end

  local ended = ledger:once(frame.name, "ends")
  fanout.defer(function(ok)
    ended()
    ledger:check(frame.live == 0, frame.name, "ends before its children")
    ledger:check(ok == false or not frame.cancelled, frame.name, "succeeds although cancelled")
    frame.over, frame.ok, parent.live = true, ok, parent.live - 1
    if bound then
      bound.active = bound.active - 1
    end
  end)
  self:play(frame, body)
  return self:finish(frame, body.ending)
end

--- A frame for a call that has the `timeout` and `signal` of `step`.
function World:call_frame(frame, step)
  local call = self:frame(step.name or step.op, frame)
  call.deadline = step.timeout and self.ledger:now() + step.timeout
  call.signal = step.signal and self.controllers[step.signal.controller].signal
  return call
end

--- Makes a waiting call and returns its results, after checking that it left nothing running.
--- What it raises is accounted for and then raised on, as a new error unless it is the engine's.
function World:call(call, fn, ...)
  local ledger = self.ledger
  local results = kit.pack(pcall(fn, ...))
  call.over = true
  ledger:check(call.live == 0, call.name, "is outlived by its work")
  if not results[1] then
    ledger:note(call.name, "raises " .. ledger:receive(call.name, results[2]))
    if fanout.is_error(results[2]) then
      error(results[2])
    end
    ledger:raise(call.name)
  end
  local err = results[3]
  ledger:note(call.name, err and "fails with " .. ledger:receive(call.name, err) or "returns")
  ledger:check(not fanout.is_error(err, "cancelled"), call.name, "returns a cancellation")
  return results[2], err, results[4]
end

local function cut_short(call, now)
  if not call or call.over then
    return false
  end
  return call.deadline and call.deadline < now or call.signal and call.signal.aborted
end

--- Whether something above has cancelled the frame, as far as can be told from outside.
function World:doomed(frame)
  local now = self.ledger:now()
  while frame and not frame.deferred and frame.shields == 0 do
    if
      frame.aborted
      or frame.cancelled
      or cut_short(frame, now)
      or cut_short(frame.entry_of, now)
    then
      return true
    end
    frame = frame.parent
  end
  return false
end

--- Spawns `body` as a child of the running task.
function World:spawn(frame, body)
  local child = self:frame("task", frame)
  child.handle = fanout.spawn(self.task, self, child, body)
  self.spawned[#self.spawned + 1] = child
  frame.children[#frame.children + 1] = child
  return child
end

--- A task that the frame can wait for without a cycle: its own child, or, where no slot is held,
--- a child that an ancestor spawned before this branch began.
function World:known_task(frame, choice)
  local known, branch = { kit.unpack(frame.children) }, frame
  local above = {}
  while branch.parent and not branch.holds_slot do
    for _, child in ipairs(branch.parent.children) do
      above[#above + 1] = child.serial < branch.serial and child or nil
    end
    branch = branch.parent
  end
  for _, child in ipairs(branch.holds_slot and {} or above) do
    known[#known + 1] = child
  end
  return known[choice % math.max(#known, 1) + 1]
end

return World
